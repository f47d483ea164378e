package migrate_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/test/internal/kubeaws"
)

func TestWhatIsLostOrDamagedIsNeverMadeUp(t *testing.T) {
	t.Parallel()
	lose := func(name string) func(*move) { return func(m *move) { m.old.Lose(name) } }
	write := func(name, content string) func(*move) {
		return func(m *move) { m.old.Write("credentials/"+name, content) }
	}
	for name, c := range map[string]struct {
		layout kubeaws.Layout
		damage func(*move)
		says   string
	}{
		"no CA":                  {kubeaws.Last, lose("ca.pem"), "ca.pem does not exist"},
		"no CA key":              {kubeaws.Last, lose("worker-ca-key.pem"), "ca-key.pem does not exist"},
		"no service-account key": {kubeaws.Last, lose("service-account-key.pem"), "service-account-key.pem does not exist"},
		"no API server key":      {kubeaws.TokenFile, lose("apiserver-key.pem"), "apiserver-key.pem does not exist"},
		"no at-rest key":         {kubeaws.Last, lose("encryption-config.yaml"), "encryption-config.yaml does not exist"},
		"no bootstrap token":     {kubeaws.Last, lose("kubelet-tls-bootstrap-token"), "kubelet-tls-bootstrap-token is missing"},
		"no bootstrap row":       {kubeaws.TokenRow, write("tokens.csv", ""), "has no kubelet-bootstrap row"},
		"only a fingerprint": {kubeaws.Last, func(m *move) { m.old.Remove("credentials/tokens.csv.enc") },
			"tokens.csv does not exist"},
		"an emptied ciphertext": {kubeaws.Last, write("tokens.csv.enc", ""), "tokens.csv.enc is not a whole KMS ciphertext"},
		"a cut ciphertext":      {kubeaws.Last, write("service-account-key.pem.enc", "cut"), "service-account-key.pem.enc is not a whole"},
		"a cut key": {kubeaws.Last, func(m *move) { write("service-account-key.pem", m.old.ServiceAccountKey()[:1200])(m) },
			"service-account-key.pem: the PEM block that starts on line 1 is truncated"},
		"another CA's key": {kubeaws.Last, func(m *move) { write("ca-key.pem", m.old.ServiceAccountKey())(m) }, "is not the key of"},
		"a bad at-rest file": {kubeaws.Last, write("encryption-config.yaml", "kind: Secret\n"),
			"encryption-config.yaml: it must be an EncryptionConfiguration"},
		"a short row": {kubeaws.Last, func(m *move) { write("tokens.csv", "\n"+m.old.AliceToken+",alice\n")(m) },
			"tokens.csv:2: too few columns"},
		"links in a circle": {kubeaws.Last, write("ca-key.pem", "worker-ca-key.pem"), "in a circle"},
		"a pipe": {kubeaws.Last, func(m *move) { require.NoError(m.T, syscall.Mkfifo(m.old.Path("credentials/tokens.csv"), 0o600)) },
			"tokens.csv is not a regular file"},
		"no credentials": {kubeaws.Last, func(m *move) { m.old.Remove("credentials") }, "--settings-only"},
		"no settings":    {kubeaws.Last, func(m *move) { m.old.Remove("cluster.yaml") }, "cluster.yaml does not exist"},
		"broken YAML":    {kubeaws.Last, func(m *move) { m.old.Append("cluster.yaml", "\tx: y\n") }, "cluster.yaml: line 2"},
		"no right to decrypt": {kubeaws.Last, func(m *move) { m.KMS.Fail(kubeaws.KeyARN, "AccessDeniedException") },
			"allow kms:Decrypt"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMove(t, kubeaws.Options{Layout: c.layout})
			m.old.RemovePlaintext()
			c.damage(m)
			m.refuses([]string{"--kms-key-arn", "", "--dir", "new"}, c.says)
			require.False(t, m.Exists("new"))
			require.NoFileExists(t, filepath.Join(m.Home, "key.txt"))
		})
	}
}

func TestAFailureToWrapTheKeyringLeavesNothing(t *testing.T) {
	m := fromLast(t)
	m.KMS.Fail(kubeaws.KeyARN, "DisabledException")
	m.refuses([]string{"--dir", "new"}, "KMS Encrypt", "--kms-key-arn")
	require.False(t, m.Exists("new"))
	m.migrate("--kms-key-arn", "")
	m.requireKept()
}

func TestTheOldProjectIsNeverTheDestination(t *testing.T) {
	m := fromLast(t)
	require.NoError(t, os.Symlink(m.old.Path("userdata"), m.Path("link")))
	for _, dir := range []string{m.old.Dir, m.old.Path("new"), m.old.Path("a/b/c"), "link/new"} {
		m.refuses([]string{"--dir", dir}, "never changes")
	}
	m.old.Refuses("migrate --from .", "never changes", "--dir")
	require.False(t, m.old.Exists("new") || m.old.Exists("a"))
}

func TestTheNewProjectMayHoldTheOld(t *testing.T) {
	m := fromLast(t)
	require.NoError(t, os.Rename(m.old.Dir, m.Path("old")))
	m.old.Dir = m.Path("old")
	m.old.Unchanged(func() { m.Must("migrate", "--from", "old") })
	m.requireKept()
}

func TestNothingIsOverwritten(t *testing.T) {
	m := fromLast(t)
	m.Write("credentials/tokens.csv", "a-token-of-another-project,dave,1\n")
	m.refuses(nil, "credentials exists", "--dir")
	m.Remove("credentials")
	m.migrate()
	m.refuses(nil, "cluster.yaml exists")
	m.At(t.TempDir()).Refuses("migrate --from "+m.Dir, "is a holdfast project already")
	m.Refuses("migrate", "needs --from")
}

func TestFlagsReplaceSettings(t *testing.T) {
	m := fromLast(t)
	m.old.Replace("cluster.yaml", "clusterName: shop", "clusterName: 'shop:eu'")
	m.refuses(nil, "cluster.yaml:1: in holdfast, clusterName must be", "--cluster-name")
	m.refuses([]string{"--cluster-name", "shop-2", "--ami-id", "debian"}, "--ami-id must be an image ID")
	m.migrate("--cluster-name", "shop-2", "--ami-id", "ami-0123456789abcdef0", "--s3-uri", "s3://other/place")
	for _, line := range []string{"clusterName: shop-2\n", "amiId: ami-0123456789abcdef0\n", "s3URI: s3://other/place\n"} {
		require.Contains(t, m.Read("cluster.yaml"), line)
	}
	require.Empty(t, m.warnings("the old one's name"))
	m.requireKept()
}

func TestSettingsOnly(t *testing.T) {
	m := fromLast(t)
	m.old.Remove("credentials")
	m.migrate("--settings-only")
	require.Empty(t, m.KMS.TakeCalls())
	require.False(t, m.Exists("credentials"))
	m.Must("render", "--generate-ca")
}
