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

// takeSlots waits for its turn, and holds the slots until the test ends. They are file locks, which end with the process.
func takeSlots(t testing.TB, count int) {
	t.Helper()
	lock := func(name any) *flock.Flock {
		return flock.New(filepath.Join(filepath.Dir(harness.Binary()), fmt.Sprint(".rig-", name)))
	}
	// Only the head of the queue takes slots, so that two large rigs cannot each hold half.
	queue := lock("queue")
	require.NoError(t, queue.Lock())
	defer queue.Close()
	for slot := 0; count > 0; slot = (slot + 1) % slots() {
		held := lock(slot)
		taken, err := held.TryLock()
		require.NoError(t, err)
		if taken {
			t.Cleanup(func() { held.Close() })
			count--
		} else {
			time.Sleep(100 * time.Millisecond)
		}
	}
}
