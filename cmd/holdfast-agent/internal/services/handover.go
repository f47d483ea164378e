package services

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-k8s/holdfast/render/live"
)

const (
	// samples is how many new connections must all reach an API server that has switched. A wrong guess costs only a
	// needless restart, since what is reported is read from the node's own files.
	samples     = 12
	sampleEvery = 5 * time.Second
	firstRetry  = 30 * time.Second
	lastRetry   = time.Hour
	// rereadGrace outlasts the minute for which Kubernetes' clients keep a token that they have read.
	rereadGrace = 75 * time.Second
)

// During a rotation, ca.crt and sa.pub hold the key in use and then a standby. The kubelet's certificate and the pods'
// tokens are not in any bundle, and the kubelet replaces them only by age. So the agent moves them off the standby,
// and until then reports that the standby is still needed.
type handover struct {
	looked bool
	// staleTokensAt is when a pod was last seen with a token from the standby key.
	staleTokensAt time.Time
	nextTry       time.Time
	retry         time.Duration
	failure       error
}

// explain adds to a need why the last attempt to end it failed, if one did.
func (h *handover) explain(need string) string {
	if h.failure == nil {
		return need
	}
	return need + "; " + h.failure.Error()
}

// Needs returns what on this node would break if a standby were dropped now.
func (n *Node) Needs() (needs live.Needs) {
	if n.Role == "etcd" {
		return needs
	}
	h, now := &n.handover, n.Clock.Now()
	if _, err := n.kubeletIssuer(); err != nil {
		needs.CA = h.explain(err.Error())
	}
	stale, fresh, err := n.podTokens()
	// An earlier process may have seen stale tokens a moment ago.
	if len(stale) > 0 || !h.looked && fresh > 0 {
		h.staleTokensAt = now
	}
	h.looked = true
	switch until := h.staleTokensAt.Add(rereadGrace); {
	case err != nil:
		needs.ServiceAccountKey = err.Error()
	case len(stale) > 0:
		needs.ServiceAccountKey = h.explain(fmt.Sprintf("the pod %s has a token from it", slices.Min(stale)))
	case now.Before(until):
		needs.ServiceAccountKey, needs.Until = "its pods may not have read their new tokens yet", until.UTC().Truncate(time.Second)
	}
	needs.CA, needs.ServiceAccountKey = live.Printable(needs.CA), live.Printable(needs.ServiceAccountKey)
	return needs
}

// HandOver gets the kubelet a certificate from the CA in use, and restarts it, which also has it fetch every pod's
// token again. It does nothing until the API servers have switched too.
func (n *Node) HandOver(ctx context.Context) {
	h := &n.handover
	if n.Clock.Now().Before(h.nextTry) {
		return
	}
	ca, err := n.kubeletIssuer()
	recertify := errors.Is(err, errOtherIssuer)
	stale, _, _ := n.podTokens()
	if !recertify && len(stale) == 0 {
		h.retry, h.failure = 0, nil
		return
	}
	h.nextTry = n.Clock.Now().Add(sampleEvery)
	for range samples {
		if recertify {
			h.failure = n.ask(ctx, request{url: n.APIServer + "/api", ca: "ca", as: kubeletCertificate, issuer: ca})
		}
		if len(stale) > 0 && (!recertify || h.failure == nil) {
			h.failure = n.signsWithKeyInUse(ctx)
		}
		if h.failure != nil {
			return
		}
	}
	if recertify {
		h.failure = n.certifyKubelet(ctx, ca)
	}
	if h.failure == nil {
		h.failure = n.restart(ctx, kubeletUnit)
	}
	if h.failure == nil && recertify {
		h.failure = n.removeEarlierKubeletCertificates()
	}
	h.retry = min(max(2*h.retry, firstRetry), lastRetry)
	h.nextTry = n.Clock.Now().Add(h.retry)
}
