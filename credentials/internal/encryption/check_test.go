package encryption_test

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/credentials/internal/encryption"
)

// Whether each rule is the API server's is tested against a real one, in test/e2e/tokens.
func TestCheckNamesTheLineAndNeverTheKey(t *testing.T) {
	const key = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="
	const good = `kind: EncryptionConfiguration
resources:
  - resources:
      - secrets
    providers:
      - aescbc:
          keys:
            - name: first
              secret: ` + key + `
      - identity: {}
`
	for _, c := range []struct{ old, new, fault, warning string }{
		{old: key, new: "${KEY}", fault: "f:9: the API server would not start: the secret is a placeholder"},
		{old: key, new: key[:40], fault: "f:9: the API server would not start: the secret must be 16, 24 or 32 bytes"},
		{old: "secret: " + key, new: key + ": secret", fault: "f:6: the API server would not start: this provider has an unknown field"},
		{old: "name: first", new: "name: ''", fault: "f:8: the API server would not start: the key needs a name"},
		{old: "identity: {}", new: "identity:", fault: "f:10: the API server would not start: each provider must be exactly one"},
		{old: "- secrets", new: "- secrets\n      - '*.'", fault: "f:5: the API server would not start: this resource overlaps"},
		{old: "- secrets", new: "- secret", warning: "f:1: no entry lists secrets"},
		{old: "- aescbc", new: "- identity: {}\n      - aescbc", warning: "f:6: identity comes first"},
		{old: "identity: {}", new: "kms: {name: a, endpoint: 'unix:///a'}", warning: "f:10: the API server starts with a KMS v1 plugin only"},
		{old: "- secrets", new: "- '*.*'"},
		{old: "\n", new: "\r\n"},
	} {
		warnings, err := encryption.Check("f", []byte(strings.ReplaceAll(good, c.old, c.new)))
		if c.fault != "" {
			require.ErrorContains(t, err, c.fault)
			assert.NotContains(t, err.Error(), key[:20])
			continue
		}
		require.NoError(t, err, c.new)
		assert.Contains(t, strings.Join(warnings, ""), c.warning)
		assert.Equal(t, c.warning == "", warnings == nil, c.new)
	}

	generated, err := encryption.New(rand.Reader)
	require.NoError(t, err)
	warnings, err := encryption.Check("f", generated)
	assert.NoError(t, err)
	assert.Empty(t, warnings)
}
