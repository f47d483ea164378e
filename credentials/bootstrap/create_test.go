package bootstrap_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-k8s/holdfast/credentials/bootstrap"
	"github.com/holdfast-k8s/holdfast/credentials/internal/kube"
)

// createTogether has every caller find that the machine has no valid token before any of them creates one.
func (w *world) createTogether(node string) bootstrap.Issued {
	const callers = 8
	var arrived, finished sync.WaitGroup
	arrived.Add(callers)
	w.server.Before = func(call string) *apierrors.StatusError {
		if call == "create secrets" {
			arrived.Done()
			arrived.Wait()
		}
		return nil
	}
	results := make([]bootstrap.Issued, callers)
	for i := range results {
		finished.Go(func() {
			var err error
			results[i], err = w.Create(w.Context(), bootstrap.Request{Node: node, TTL: ttl, MaxWait: maxWait})
			assert.NoError(w, err)
		})
	}
	finished.Wait()
	fresh := 0
	for _, issued := range results {
		assert.Equal(w, results[0].Value, issued.Value)
		if !issued.Reused {
			fresh++
		}
	}
	assert.Equal(w, 1, fresh)
	assert.Equal(w, results[0].ID, w.only().ID)
	return results[0]
}

func TestConcurrentCreatesForOneMachineGiveOneToken(t *testing.T) {
	w := newWorld(t)
	first := w.createTogether("same")
	_, err := w.Revoke(t.Context(), "same")
	require.NoError(t, err)

	second := w.createTogether("same")
	assert.NotEqual(t, first.ID, second.ID)
	assert.False(t, w.works(first))
	assert.True(t, w.works(second))
}

func TestCreatePassesOverAnIDThatAnotherToolUses(t *testing.T) {
	elsewhere := newWorld(t).create("metal-1")
	w := newWorld(t)
	foreign := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "bootstrap-token-" + elsewhere.ID}}
	require.NoError(t, w.api.Create(t.Context(), kube.Secrets, foreign))

	issued := w.create("metal-1")
	assert.True(t, w.works(issued))
	assert.NotEqual(t, elsewhere.Value[7:], issued.Value[7:], "the secret half is random")
	assert.Empty(t, w.secret(elsewhere.ID).Data)
}
