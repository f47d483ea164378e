package cli

import (
	"bufio"
	"io"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASignalStopsASlowTemplate(t *testing.T) {
	t.Parallel()
	p := rendered(t)
	// Few steps, each of which takes seconds.
	p.Write("userdata/files/all/slow.tmpl", `{{ range until 10000 }}{{ $_ := uniq (until 10000) }}{{ end }}`)
	p.Set("tokens.csv", "token-of-alice-0123456789,alice,1\n")
	p.Write("credentials/tokens.csv", "token-of-bob-0123456789,bob,2\n")
	p.Unchanged(func() {
		cmd := p.Command("holdfast", "render", "stack", "--accept-plaintext", "tokens.csv")
		pipe, err := cmd.StderrPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		stderr := bufio.NewReader(pipe)
		_, err = stderr.ReadString('\n') // the note about tokens.csv comes just before the templates are evaluated
		require.NoError(t, err)
		require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		rest, _ := io.ReadAll(stderr)
		assert.EqualError(t, cmd.Wait(), "exit status 1")
		assert.Contains(t, string(rest), "interrupted while evaluating the templates")
	})
}

func TestOneImageServesOneArchitectureUnlessTheTemplateIsEdited(t *testing.T) {
	t.Parallel()
	p := rendered(t)
	p.Append("cluster.yaml", "etcd: {instanceType: m7g.large}\n")
	p.Refuses("render stack", "cluster.yaml:", "etcd.instanceType (m7g.large) is arm64")

	p.Replace("stack-templates/groups/all/launch-template.json.tmpl", `"ImageId": "`,
		`"ImageId": "{{if eq .Group.Role "etcd"}}ami-0123456789abcdef0{{else}}`)
	p.Replace("stack-templates/groups/all/launch-template.json.tmpl", `"ami-00000000000000000"}}`, `"ami-00000000000000000"}}{{end}}`)
	result := p.Run("render", "stack")
	assert.Zero(t, result.Code, result.Stderr)
	assert.Contains(t, result.Stderr, "Warning: cluster.yaml:")
	assert.Contains(t, p.Must("validate", "-o", "json"), "is arm64")
}

func TestACAWithoutItsKeyIsExplained(t *testing.T) {
	t.Parallel()
	p := rendered(t)
	p.Refuses("render credentials --ca-cert-path credentials/ca.pem", "needs --ca-key-path", "sign an intermediate")
	p.Refuses("rotate ca --ca-cert-path credentials/ca.pem", "needs --ca-key-path")
	p.Refuses("render --ca-key-path key.pem", "needs --ca-cert-path")
}
