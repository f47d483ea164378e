package migrate_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/render/config"
	"github.com/holdfast-k8s/holdfast/test/internal/harness"
	"github.com/holdfast-k8s/holdfast/test/internal/kubeaws"
)

var subcommand = regexp.MustCompile(`(?m)^  ([a-z-]+) +\S`)

// commands walks the help, so that a new command is covered as soon as it exists.
func commands(p *harness.Project, parent ...string) []string {
	_, listing, _ := strings.Cut(p.Must(append(slices.Clone(parent), "--help")...), " Commands:")
	listing, _, _ = strings.Cut(listing, "Flags:")
	var all []string
	for _, found := range subcommand.FindAllStringSubmatch(listing, -1) {
		if !slices.Contains([]string{"bootstrap-token", "migrate", "version", "help", "completion"}, found[1]) {
			path := append(slices.Clone(parent), found[1])
			all = append(append(all, strings.Join(path, " ")), commands(p, path...)...)
		}
	}
	return all
}

func TestEveryCommandPointsToMigrate(t *testing.T) {
	m := fromLast(t)
	all := commands(m.Project)
	require.Subset(t, all, []string{"init", "render credentials", "apply", "destroy", "auth-token add", "show certificates"})
	for _, command := range append(all, "render credentials --generate-ca", "apply --force", "init --cluster-name a --region us-west-2") {
		if command == "kubeconfig sync" {
			command += " --auth-token alice" // its other sources need no project
		}
		// A command checks the number of its arguments first.
		result := m.old.Run(strings.Fields(command)...)
		if found := regexp.MustCompile(`(\d) arg\(s\)`).FindStringSubmatch(result.Stderr); found != nil {
			command += strings.Repeat(" x", int(found[1][0]-'0'))
		}
		m.old.Refuses(command, "is a kube-aws project", "holdfast migrate --from .")
	}
	m.Refuses("render --dir "+m.old.Dir, "holdfast migrate --from "+m.old.Dir)
	require.Empty(t, m.KMS.TakeCalls())
	m.old.Must("version")
	m.old.Must("render", "--help")
}

func TestAKubeAWSProjectIsKnownAtEveryStage(t *testing.T) {
	keepOnly := func(m *move, keep func(name string) bool) {
		for name := range m.old.Files(".") {
			if !keep(name) {
				m.old.Remove(name)
			}
		}
	}
	const plainSettings = "clusterName: shop\nregion: us-west-2\nexternalDNSName: api.shop.example\n"
	for name, stage := range map[string]func(*move){
		"after init": func(m *move) { keepOnly(m, func(name string) bool { return name == "cluster.yaml" }) },
		"plaintext, and settings that holdfast could read": func(m *move) {
			keepOnly(m, func(name string) bool { return strings.HasSuffix(name, ".pem") })
			m.old.Write("cluster.yaml", plainSettings)
		},
		"a clone without credentials": func(m *move) {
			m.old.Remove("credentials")
			m.old.Write("cluster.yaml", plainSettings)
		},
		"its credentials, copied into a new project": func(m *move) {
			keepOnly(m, func(name string) bool { return strings.HasPrefix(name, "credentials/") })
			m.old.Write("cluster.yaml", plainSettings)
			m.old.Write(config.SchemaFileName, "{}")
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMove(t, kubeaws.Options{Layout: kubeaws.TokenFile})
			stage(m)
			m.old.Refuses("render --generate-ca", "holdfast migrate")
		})
	}
}

func TestAMigratedProjectIsNotTakenForTheOld(t *testing.T) {
	m := fromLast(t)
	m.migrate()
	m.Remove("credentials/keyring.json")
	m.Refuses("render", "keyring.json is missing", "holdfast recover")
	m.Append("cluster.yaml", "experimental: {}\n")
	m.Refuses("render", "experimental is not a setting")
}

func TestKubeAWSFlags(t *testing.T) {
	m := fromLast(t)
	common := strings.Fields("init --cluster-name shop --region us-west-2 --availability-zone us-west-2c --s3-uri s3://shop-assets/x " +
		"--external-dns-name api.shop.example --key-name ops --ami-id ami-0123456789abcdef0 --kms-key-arn " + kubeaws.KeyARN)
	m.Must(append(common, "--hosted-zone-id", "ZSHOP42")...)
	cluster, err := config.Parse("", []byte(m.Read("cluster.yaml")))
	require.NoError(t, err)
	require.Equal(t,
		[]string{"shop", "us-west-2", "us-west-2c", "s3://shop-assets/x", "api.shop.example", "ops", "ami-0123456789abcdef0", kubeaws.KeyARN, "ZSHOP42"},
		[]string{cluster.ClusterName, cluster.Region, cluster.AvailabilityZone, cluster.S3URI, cluster.ExternalDNSName, cluster.KeyName,
			cluster.AMIID, cluster.KMSKeyARN, cluster.HostedZoneID})

	m.Must("render", "credentials", "--generate-ca", "--cn", "shop-ca")
	require.Equal(t, "shop-ca", m.certificate("ca.pem").Subject.CommonName)
	for _, command := range []string{"render stack", "validate", "show certificates", "version", "apply --export --pretty-print"} {
		m.Must(strings.Fields(command)...)
	}
	m.Refuses("validate --s3-uri s3://shop-assets", "set s3URI in cluster.yaml")
	m.Refuses("up --s3-uri s3://shop-assets", "s3URI")
	m.Refuses("validate --aws-debug", "holdfast diff --aws-debug")
	m.Refuses("validate --targets etcd", "one stack")
	m.Refuses("validate --nonsense", "unknown flag", "holdfast validate --help")

	own := m.At(t.TempDir())
	own.Must(append(common, "--no-record-set")...)
	require.NotContains(t, own.Read("cluster.yaml"), "\nhostedZoneId")
	own.Must("render", "credentials", "--ca-cert-path", m.old.Path("credentials/ca.pem"), "--ca-key-path", m.old.Path("credentials/ca-key.pem"))
	require.Equal(t, m.old.Plaintext["ca.pem"], own.Read("credentials/ca.pem"))

	m.At(t.TempDir()).Refuses("init --cluster-name shop --region us-west-2 --availability-zone eu-west-1a --hosted-zone-id Z1",
		"--availability-zone must be a zone of the region", "--hosted-zone-id needs --external-dns-name")
}
