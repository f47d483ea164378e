// Package turn lets one node at a time act on a change, through conditional writes to one object in the bucket.
package turn

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"time"

	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/clock"
	"github.com/holdfast-k8s/holdfast/fingerprint"
	"github.com/holdfast-k8s/holdfast/render/live"
)

const (
	// lease is how long a node that has died holds the others up.
	lease      = 90 * time.Second
	renewEvery = 20 * time.Second
	maxRaces   = 8
)

// ErrRace is a Store's answer when the object is no longer the version that was read.
var ErrRace = errors.New("another node wrote the turn first")

// Store is the bucket.
type Store interface {
	// Get returns an error that is fs.ErrNotExist for a missing object.
	Get(ctx context.Context, key string, limit int64) (content []byte, version string, err error)
	// Swap writes over the given version or, if that is empty, creates the object.
	Swap(ctx context.Context, key, version string, content []byte) error
}

// Turn is one node's view of the turn that it shares.
type Turn struct {
	Store    Store
	Key      string
	Instance string
	Clock    clock.Clock
}

// Read returns the turn as it concerns a manifest: what was learnt of another one is left out, and so is a holder
// whose time has run out.
func (t Turn) Read(ctx context.Context, manifest fingerprint.Fingerprint) (live.Turn, error) {
	state, _, err := t.read(ctx, manifest)
	return state, err
}

func (t Turn) read(ctx context.Context, manifest fingerprint.Fingerprint) (live.Turn, string, error) {
	text, version, err := t.Store.Get(ctx, t.Key, live.MaxStatusBytes)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return live.Turn{}, "", err
	}
	// A damaged turn counts as a free one, or it would stop every change for good.
	state, _ := live.ParseTurn(text)
	if state.Manifest != manifest {
		state.Proven, state.FailedOn = false, ""
	}
	if left := state.Until.Sub(t.Clock.Now()); state.Holder != t.Instance && (left <= 0 || left > 2*lease) {
		state.Holder, state.Until = "", time.Time{}
	}
	state.Format, state.Manifest = live.Format, manifest
	return state, version, nil
}

// update applies change to the newest version, and returns the result. change reports whether to write.
func (t Turn) update(ctx context.Context, manifest fingerprint.Fingerprint, change func(*live.Turn) bool) (live.Turn, error) {
	for range maxRaces {
		state, version, err := t.read(ctx, manifest)
		if err != nil || !change(&state) {
			return state, err
		}
		text, err := json.Marshal(state)
		if err != nil {
			return state, err
		}
		if err := t.Store.Swap(ctx, t.Key, version, text); !errors.Is(err, ErrRace) {
			return state, err
		}
	}
	return live.Turn{}, ErrRace
}

// Take makes this node the holder, unless another is or the change has failed. Unless the node must act alone, it
// needs no turn for a change that is proven.
func (t Turn) Take(ctx context.Context, manifest fingerprint.Fingerprint, alone bool) (live.Turn, error) {
	return t.update(ctx, manifest, func(state *live.Turn) bool {
		if state.FailedOn != "" || state.Proven && !alone || state.Holder != "" && state.Holder != t.Instance {
			return false
		}
		state.Holder, state.Until = t.Instance, t.Clock.Now().Add(lease)
		return true
	})
}

// Renew keeps the turn until ctx ends.
func (t Turn) Renew(ctx context.Context, manifest fingerprint.Fingerprint) {
	for t.Clock.Sleep(ctx, renewEvery) == nil {
		// The lease outlasts several failures, and no node restarts while a peer is unhealthy.
		_, _ = t.update(ctx, manifest, func(state *live.Turn) bool {
			state.Until = t.Clock.Now().Add(lease)
			return state.Holder == t.Instance
		})
	}
}

// Outcome is what a node has learnt of a change.
type Outcome int

const (
	// Unknown means that the node did not try it, or that a service was down and so could not judge it.
	Unknown Outcome = iota
	// Proven means that every service took it.
	Proven
	// Rejected means that one did not.
	Rejected
)

// Release gives up the turn if this node holds it, and records the outcome.
func (t Turn) Release(ctx context.Context, manifest fingerprint.Fingerprint, outcome Outcome) error {
	_, err := t.update(ctx, manifest, func(state *live.Turn) bool {
		before := *state
		if state.Holder == t.Instance {
			state.Holder, state.Until = "", time.Time{}
			state.Proven = state.Proven || outcome == Proven
		}
		if outcome == Rejected && state.FailedOn == "" {
			state.FailedOn = t.Instance
		}
		return *state != before
	})
	return err
}
