package offline

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) { Main(m, func() error { return nil }) }

// again returns a command that runs one test of this binary as `go test` would, with a variable that tells it so.
func again(binary, test, variable string) *exec.Cmd {
	cmd := exec.Command(binary, "-test.v", "-test.run=^"+test+"$")
	cmd.Env = append(os.Environ(), stageVariable+"=", variable)
	return cmd
}

// The command is aimed at the test's own server, under an address that leads there but is not spelt as loopback. So
// nothing leaves the machine even if both guards are broken.
func TestACommandThatTriesToLeaveFailsTheRun(t *testing.T) {
	if host := os.Getenv("OFFLINE_HOST"); host != "" {
		var reached atomic.Bool
		server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
		defer server.Close()
		git := exec.Command("git", "ls-remote", strings.Replace(server.URL, "127.0.0.1", host, 1))
		git.Dir, git.Env = t.TempDir(), append(Environ(), "GIT_CONFIG_NOSYSTEM=1")
		_ = git.Run() // a test that expects its command to fail must not hide the attempt
		t.Log("reached:", reached.Load())
		return
	}
	self, err := os.Executable()
	require.NoError(t, err)

	out, err := again(self, t.Name(), "OFFLINE_HOST=127.0.0.1").CombinedOutput()
	assert.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "reached: true")

	out, err = again(self, t.Name(), "OFFLINE_HOST=0.0.0.0").CombinedOutput()
	assert.Error(t, err, "%s", out)
	assert.Contains(t, string(out), "reached: false")
	assert.Contains(t, string(out), "tried to leave this machine: GET 0.0.0.0:")
}

func TestTheProxyNotesEachHostOnceButNoneThatCannotExist(t *testing.T) {
	var guard proxy
	for _, host := range []string{"a.example:443", "a.example:443", "nowhere.invalid:443"} {
		answer := httptest.NewRecorder()
		guard.ServeHTTP(answer, httptest.NewRequest(http.MethodConnect, host, nil))
		assert.Equal(t, http.StatusBadGateway, answer.Code)
	}
	assert.Equal(t, []string{"CONNECT a.example:443"}, guard.refused)
}

func TestAFailedTestFailsTheRun(t *testing.T) {
	if os.Getenv("OFFLINE_FAIL") != "" {
		t.Fatal("failing on purpose")
	}
	self, err := os.Executable()
	require.NoError(t, err)
	out, err := again(self, t.Name(), "OFFLINE_FAIL=1").CombinedOutput()
	assert.Error(t, err)
	assert.Equal(t, 1, strings.Count(string(out), "failing on purpose"), "%s", out)
}
