//go:build e2e

package tokens

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/holdfast-k8s/holdfast/test/e2e/moto"
)

func decodeEKSToken(t *testing.T, token string) *url.URL {
	t.Helper()
	encoded, ok := strings.CutPrefix(token, "k8s-aws-v1.")
	require.True(t, ok)
	decoded, err := base64.RawURLEncoding.Strict().DecodeString(encoded)
	require.NoError(t, err)
	signed, err := url.Parse(string(decoded))
	require.NoError(t, err)
	return signed
}

// signature computes Signature Version 4 as STS would for a token that EKS passes on, with no help from an SDK.
func signature(signed *url.URL, cluster, secretKey string) string {
	digest := func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
	query := signed.Query()
	query.Del("X-Amz-Signature")
	canonical := strings.Join([]string{
		"GET", signed.Path, strings.ReplaceAll(query.Encode(), "+", "%20"),
		"host:" + signed.Host, "x-k8s-aws-id:" + cluster, "", "host;x-k8s-aws-id", digest(""),
	}, "\n")
	_, scope, _ := strings.Cut(query.Get("X-Amz-Credential"), "/")
	toSign := strings.Join([]string{"AWS4-HMAC-SHA256", query.Get("X-Amz-Date"), scope, digest(canonical)}, "\n")

	key := []byte("AWS4" + secretKey)
	for _, step := range append(strings.Split(scope, "/"), toSign) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(step))
		key = mac.Sum(nil)
	}
	return hex.EncodeToString(key)
}

func TestEKSToken(t *testing.T) {
	t.Parallel()
	aws := moto.Start(t, moto.Options{})
	const role = "arn:aws:iam::123456789012:role/autoscaler"
	created, err := eks.NewFromConfig(aws.Config()).CreateCluster(t.Context(), &eks.CreateClusterInput{
		Name: new("prod"), RoleArn: new(role), ResourcesVpcConfig: &types.VpcConfigRequest{},
	})
	require.NoError(t, err)
	sync := func(env []string, flags ...string) string {
		dir := t.TempDir()
		cmd := command(t, binary, append([]string{"kubeconfig", "sync", "--eks=prod", "--to-dir", dir}, flags...)...)
		cmd.Env = slices.Concat(aws.Env(), env)
		must(t, cmd)
		config, err := clientcmd.LoadFromFile(filepath.Join(dir, "relative"))
		require.NoError(t, err)
		assert.Equal(t, *created.Cluster.Endpoint, config.Clusters["prod"].Server)
		assert.Equal(t, *created.Cluster.CertificateAuthority.Data,
			base64.StdEncoding.EncodeToString(config.Clusters["prod"].CertificateAuthorityData))
		return read(t, dir, "token-file")
	}

	// The aws command is the nodes' own, with no network.
	image := filepath.Join(must(t, exec.Command(repository+"/test/e2e/rig/image.sh")), "baked")
	for name, env := range map[string][]string{"long-term keys": nil, "a session": {"AWS_SESSION_TOKEN=a+b/c=="}} {
		t.Run(name, func(t *testing.T) {
			cli := exec.Command("unshare", "--net", "--root", image, "/usr/bin/aws", "eks", "get-token", "--cluster-name=prod")
			cli.Env = slices.Concat(aws.Env(), env, []string{"PYTHONDONTWRITEBYTECODE=1"})
			var answer struct{ Status struct{ Token string } }
			require.NoError(t, json.Unmarshal([]byte(must(t, cli)), &answer))

			theirs, ours := decodeEKSToken(t, answer.Status.Token), decodeEKSToken(t, sync(env))
			var forms []string
			for _, signed := range []*url.URL{theirs, ours} {
				query := signed.Query()
				assert.Equal(t, signature(signed, "prod", "testing"), query.Get("X-Amz-Signature"))
				assert.NotEqual(t, signature(signed, "other", "testing"), query.Get("X-Amz-Signature"))
				query.Set("X-Amz-Credential", strings.Replace(query.Get("X-Amz-Credential"), query.Get("X-Amz-Date")[:8], "DAY", 1))
				query.Set("X-Amz-Date", "TIME")
				query.Set("X-Amz-Signature", "SIGNATURE")
				// Ours names moto as its host, and this aws is too old to. Unit tests check the real hosts.
				forms = append(forms, signed.Path+"?"+query.Encode())
			}
			assert.Equal(t, forms[0], forms[1])
		})
	}

	t.Run("a role", func(t *testing.T) {
		query := decodeEKSToken(t, sync(nil, "--role-arn", role)).Query()
		assert.Regexp(t, `^ASIA`, query.Get("X-Amz-Credential"))
		assert.Contains(t, query, "X-Amz-Security-Token")
	})
}
