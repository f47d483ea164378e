//go:build e2e

package rig

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast-k8s/holdfast/test/internal/harness"
)

// host is what all rigs share.
type host struct {
	source string // this package's directory
	tools  string
	images string
}

var prepareHost = sync.OnceValues(func() (h host, err error) {
	h.source = filepath.Join(harness.Repository(), "test/e2e/rig")
	if h.tools, err = output(exec.Command(filepath.Join(h.source, "../../tools.sh"))); err != nil {
		return h, err
	}
	if err := os.Setenv("PATH", h.tools+":"+os.Getenv("PATH")); err != nil {
		return h, err
	}
	if h.images, err = output(exec.Command(filepath.Join(h.source, "image.sh"))); err != nil {
		return h, err
	}
	removeAbandonedCgroups()
	return h, nil
})

// Main installs and builds what rigs need, and runs a package's tests with no way off this machine. Call it from
// TestMain.
func Main(m *testing.M) {
	if _, err := prepareHost(); err != nil {
		panic(err)
	}
	harness.Main(m)
}

// output returns a command's standard output, trimmed. Its error holds both streams.
func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", cmd, err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), err
}

func writeFile(path string, content []byte, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, content, mode)
}
