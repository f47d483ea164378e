//go:build e2e

package offline

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This is among the end-to-end tests because it needs root to become another user, and a kernel that grants namespaces.
// What lies outside is played by a listener of the test's own.
func TestAChildProcessHasOnlyALoopbackOfItsOwn(t *testing.T) {
	if outside := os.Getenv("OFFLINE_OUTSIDE"); outside != "" {
		requireCutOff(t, outside)
		return
	}
	// t.TempDir is closed to other users.
	dir, err := os.MkdirTemp("", "holdfast-offline-")
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	require.NoError(t, os.Chmod(dir, 0o755))
	program, err := os.ReadFile("/proc/self/exe")
	require.NoError(t, err)
	self := filepath.Join(dir, "test")
	require.NoError(t, os.WriteFile(self, program, 0o755))

	outside := listen(t)
	require.NoError(t, connect(outside))
	const nobody = 65534
	for _, user := range []uint32{0, nobody} {
		cmd := again(self, t.Name(), "OFFLINE_OUTSIDE="+outside)
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
		out, err := cmd.CombinedOutput()
		assert.NoError(t, err, "as user %d: %s", user, out)
		assert.Contains(t, string(out), "--- PASS: "+t.Name())
	}
}

func requireCutOff(t *testing.T, outside string) {
	require.Error(t, connect(outside))
	require.NoError(t, connect(listen(t)))
	for _, listing := range []string{"link show up", "-4 route show table all", "-6 route show table all"} {
		out, err := exec.Command("ip", strings.Fields("-oneline "+listing)...).Output()
		require.NoError(t, err)
		for line := range strings.Lines(string(out)) {
			assert.Regexp(t, `^1: lo: | dev lo `, line)
		}
	}
}

func listen(t *testing.T) (port string) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return strings.TrimPrefix(listener.Addr().String(), "127.0.0.1:")
}

// connect uses a program that knows nothing of proxies.
func connect(port string) error {
	return exec.Command("bash", "-c", `: </dev/tcp/127.0.0.1/"$0"`, port).Run()
}
