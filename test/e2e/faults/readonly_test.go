//go:build e2e && linux

package faults

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-k8s/holdfast/test/internal/harness"
)

func TestOnAReadOnlyMountOnlyAChangeFails(t *testing.T) {
	p := harness.New(t)
	rendered()(p)
	readOnly := func() harness.Result {
		return p.Exec(p.Command("unshare", "--mount", "sh", "-ec", `mount -o bind,ro "$0" "$0"; cd "$0"; holdfast render`, p.Dir))
	}
	result := readOnly()
	assert.Zero(t, result.Code, result.Stderr)

	p.Append("cluster.yaml", "keyName: other\n")
	result = readOnly()
	assert.Equal(t, 1, result.Code)
	assert.Contains(t, result.Stderr, "the project is on a read-only file system; mount it read-write")
}
