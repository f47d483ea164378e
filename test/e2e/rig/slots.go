//go:build e2e

package rig

import (
	"fmt"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/test/internal/harness"
)

// slots is how many rigs run at once, across all test packages. A cluster waits for much of its time, so one more than
// the cores keeps those busy. Many more would make etcd and the leader elections time out.
func slots() int { return runtime.NumCPU() + 1 }

// takeSlot waits for a free slot, and holds it until the test ends. Slots are file locks, which end with the process.
func takeSlot(t testing.TB) {
	t.Helper()
	for slot := 0; ; slot = (slot + 1) % slots() {
		lock := flock.New(filepath.Join(filepath.Dir(harness.Binary()), fmt.Sprint(".rig-", slot)))
		taken, err := lock.TryLock()
		require.NoError(t, err)
		if taken {
			t.Cleanup(func() { lock.Close() })
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
}
