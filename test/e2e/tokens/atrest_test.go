//go:build e2e

package tokens

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/credentials/atrest"
)

func TestRewriteSecretsLeavesNothingUnderTheOldKey(t *testing.T) {
	t.Parallel()
	withKeys := func(names ...string) string {
		var keys []string
		for _, name := range names {
			secret := base64.StdEncoding.EncodeToString([]byte(strings.Repeat(name[:1], 32)))
			keys = append(keys, fmt.Sprintf("{name: %s, secret: %s}", name, secret))
		}
		return "--encryption-provider-config=" + write(t, t.TempDir(), "config", fmt.Sprintf(`
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{secretbox: {keys: [%s]}}]}]`, strings.Join(keys, ", ")))
	}
	s := startAPIServer(t, withKeys("old"))
	const count = 120
	var manifests strings.Builder
	for i := range count {
		fmt.Fprintf(&manifests, "---\n{apiVersion: v1, kind: Secret, metadata: {namespace: %s, name: s%d}, immutable: %t}\n",
			[]string{"default", "kube-system"}[i%2], i, i%3 == 0)
	}
	s.create(t, manifests.String(), "--validate=false")
	under := func(key string) int {
		stored := must(t, command(t, "etcdctl", "--endpoints", s.etcdURL, "get", "--prefix", "/registry/secrets/"))
		return strings.Count(stored, "k8s:enc:secretbox:v1:"+key+":")
	}

	s.restart(t, withKeys("new", "old"))
	require.Equal(t, count, under("old"))
	rewritten, err := atrest.RewriteSecrets(t.Context(), s.config(adminToken))
	require.NoError(t, err)
	assert.Equal(t, count, rewritten)
	assert.Equal(t, count, under("new"))
	assert.Zero(t, under("old"))
}
