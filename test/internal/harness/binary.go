// Package harness runs the built binary, git and the rendered node script on projects in temporary directories.
package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gofrs/flock"

	"github.com/holdfast-k8s/holdfast/test/internal/offline"
)

// Main builds the project's commands and age, and runs a package's tests with no way off this machine. Call it from
// TestMain.
func Main(m *testing.M) { offline.Main(m, Build) }

// Build brings the programs under test up to date. All packages share them, so each is linked once.
func Build() error {
	if err := os.MkdirAll(binDir(), 0o755); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(binDir(), ".lock"))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	build := exec.Command("go", "build", "-o", binDir()+string(filepath.Separator), "./cmd/...", "filippo.io/age/cmd/age")
	build.Dir = Repository()
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building the programs under test: %w\n%s", err, out)
	}
	return nil
}

func binDir() string { return filepath.Join(Repository(), "bin", "test") }

// Binary returns the path of the built holdfast.
func Binary() string { return filepath.Join(binDir(), "holdfast") }

// AgentBinary returns the path of the built holdfast-agent, which is beside holdfast.
func AgentBinary() string { return filepath.Join(binDir(), "holdfast-agent") }

// Environ returns all the environment that a test's commands get: nothing of the developer's but PATH, dummy AWS
// keys, no AWS endpoint but the one given, and a proxy that fails the run if it is used. PATH comes first.
func Environ(home, awsEndpoint string) []string {
	return append([]string{
		"PATH=" + binDir() + string(filepath.ListSeparator) + os.Getenv("PATH"),
		"HOME=" + home, "TMPDIR=" + home, "XDG_RUNTIME_DIR=" + home,
		"HOLDFAST_KEY_FILE=" + filepath.Join(home, "key.txt"),
		"AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test", "AWS_MAX_ATTEMPTS=1",
		"AWS_EC2_METADATA_DISABLED=true", "AWS_ENDPOINT_URL=" + awsEndpoint,
		"GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.com",
		"GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.com",
		// A binary built with the race detector would otherwise wait a second before it exits.
		"GORACE=atexit_sleep_ms=0",
	}, offline.Environ()...)
}
