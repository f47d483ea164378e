package services_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/clock"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/services"
	"github.com/holdfast-k8s/holdfast/fingerprint"
	"github.com/holdfast-k8s/holdfast/render/manifest"
)

// worker is a node whose kubelet is a loopback server, and whose clock jumps instead of waiting.
type worker struct {
	services.Node
	kubeletDown atomic.Bool
	commands    []string
	shown       string
}

func newWorker(t *testing.T) *worker {
	w, now := &worker{shown: "Result=success\nNRestarts=0\n"}, time.Unix(0, 0)
	kubelet := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, _ *http.Request) {
		if w.kubeletDown.Load() {
			response.WriteHeader(http.StatusInternalServerError)
		}
	}))
	t.Cleanup(kubelet.Close)
	w.Node = services.Node{
		Role: "worker", Log: slog.New(slog.DiscardHandler),
		Root: t.TempDir(),
		Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, kubelet.Listener.Addr().String())
		},
		Systemctl: func(_ context.Context, args ...string) (string, error) {
			if strings.HasSuffix(args[0], "restart") {
				w.commands = append(w.commands, args[0]+" "+args[2])
			}
			if args[2] == "missing.service" {
				return "", errors.New("not found")
			}
			return w.shown, nil
		},
		Clock: clock.Clock{
			Now:   func() time.Time { return now },
			After: func(d time.Duration) <-chan time.Time { now = now.Add(d); return time.After(0) },
		},
	}
	return w
}

func changing(path, restart string) services.Change {
	return services.Change{After: manifest.Manifest{{Path: path, Fingerprint: fingerprint.Of(nil), Restart: restart}}}
}

func TestOnlyWhatAServiceOfThisRoleReadsIsRisky(t *testing.T) {
	for _, c := range []struct {
		role, path, restart string
		risky               bool
	}{
		{"controller", "/etc/kubernetes/auth/tokens.csv", "", false},
		{"controller", "/etc/app/key", "", false},
		{"controller", "/etc/app/key", "app.service", true},
		{"controller", "/etc/kubernetes/pki/apiserver.key", "", true},
		{"controller", "/etc/kubernetes/encryption-config.yaml", "", true},
		{"etcd", "/etc/kubernetes/pki/etcd/peer.crt", "", true},
		{"worker", "/etc/kubernetes/bootstrap/token", "", false},
	} {
		assert.Equal(t, c.risky, (&services.Node{Role: c.role}).IsRisky(changing(c.path, c.restart)), "%+v", c)
	}
}

func TestAServiceThatWorkedMustStillWork(t *testing.T) {
	w, change := newWorker(t), changing("/etc/kubernetes/pki/ca.crt", "kubelet.service")
	healthy := w.Survey(t.Context(), change)
	require.Equal(t, []string{"kubelet.service"}, healthy)
	w.kubeletDown.Store(true)
	_, err := w.Reload(t.Context(), change, healthy)
	assert.EqualError(t, err, "kubelet.service: http://127.0.0.1:10248/healthz answers 500 Internal Server Error")
	assert.Equal(t, []string{"try-restart kubelet.service"}, w.commands)
}

func TestAServiceThatWasDownNeitherRejectsNorProvesAChange(t *testing.T) {
	w, change := newWorker(t), changing("/etc/kubernetes/pki/ca.crt", "kubelet.service")
	w.kubeletDown.Store(true)
	proven, err := w.Reload(t.Context(), change, w.Survey(t.Context(), change))
	require.NoError(t, err)
	assert.False(t, proven)
}

func TestEtcdStepsDownFirstAndRestartsEvenIfItCannot(t *testing.T) {
	w := newWorker(t)
	w.StepDown = func(context.Context) error {
		w.commands = append(w.commands, "step down")
		return errors.New("2 of 3 members paused")
	}
	_, err := w.Reload(t.Context(), changing("/etc/kubernetes/pki/etcd/ca.crt", "etcd.service"), nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"step down", "try-restart etcd.service"}, w.commands)
}

func TestAUsersUnitMustStayUp(t *testing.T) {
	w := newWorker(t)
	proven, err := w.Reload(t.Context(), changing("/etc/app/key", "app.service"), nil)
	require.NoError(t, err)
	assert.True(t, proven)

	w.shown = "Result=success\nNRestarts=2\n"
	_, err = w.Reload(t.Context(), changing("/etc/app/key", "app.service"), nil)
	assert.ErrorContains(t, err, "app.service does not stay up")
}

func TestRestoringGoesOnAfterAFailure(t *testing.T) {
	w := newWorker(t)
	require.ErrorContains(t, w.Restore(t.Context(), changing("/etc/app/key", "missing.service,web.service"), nil), "not found")
	assert.Equal(t, []string{"restart missing.service", "restart web.service"}, w.commands)
}
