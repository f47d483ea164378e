package delivery

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/bundle"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/disk"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/turn"
	"github.com/holdfast-k8s/holdfast/fingerprint"
)

// waitError means that nothing is wrong here, and that another node has to act first.
type waitError struct{ error }

// verdict is what this node has learnt of a manifest.
type verdict struct {
	manifest fingerprint.Fingerprint
	outcome  turn.Outcome
}

func (a *Agent) turn() turn.Turn {
	return turn.Turn{Store: a.Cloud, Key: a.Prefix.Turn(a.pointer.Role, a.Group), Instance: a.Instance, Clock: a.Clock}
}

// converge takes the node as far towards the pointer as it can go now.
func (a *Agent) converge(ctx context.Context) error {
	target := a.pointer.Manifest
	// A failure here must not hold up a change that needs no turn.
	releaseErr := a.releaseTurn(ctx)
	if a.state.Current != nil && a.state.Current.ID == target {
		// The pointer has come back from a change that was waiting for its turn.
		a.unsettled = a.staged != nil
		return releaseErr
	}
	if rejection := a.state.Rejection; rejection != nil && rejection.Manifest == target {
		if releaseErr != nil || !a.mayTryAgain(ctx) {
			return rejection
		}
	}
	if a.staged == nil || a.staged.ID != target {
		a.staged = nil
		archive, _, err := a.Cloud.Get(ctx, a.Prefix.Bundle(a.Group, target), bundle.MaxBytes)
		if err != nil {
			return err
		}
		if a.staged, err = a.stage(ctx, *a.pointer, a.state.Current, archive); err != nil {
			return err
		}
		a.state.Rejection = nil
	}
	// Nothing runs before the first install, and nothing can refuse a user's token. So no object in the bucket stands
	// between a revocation and the node.
	if a.state.Current == nil || !a.Services.IsRisky(between(a.state.Current, a.staged)) {
		_, err := a.switchOver(ctx, nil)
		return err
	}
	return errors.Join(a.installInTurn(ctx), a.releaseTurn(ctx))
}

// mayTryAgain reports whether an operator has cleared this node's failure from the turn.
func (a *Agent) mayTryAgain(ctx context.Context) bool {
	state, err := a.turn().Read(ctx, a.pointer.Manifest)
	if err == nil && state.FailedOn == "" && state.Holder == a.Instance {
		// An earlier process ended before it could record the failure.
		a.owed = &verdict{a.pointer.Manifest, turn.Rejected}
		return false
	}
	return err == nil && state.FailedOn == ""
}

func (a *Agent) installInTurn(ctx context.Context) error {
	target, change := a.pointer.Manifest, between(a.state.Current, a.staged)
	alone := a.pointer.Peers > 0 && len(change.Restarts()) > 0
	state, err := a.turn().Take(ctx, target, alone)
	switch {
	case errors.Is(err, turn.ErrRace):
		return waitError{errors.New("waiting for its turn")}
	case err != nil:
		return err
	case state.FailedOn != "":
		return fmt.Errorf("not trying this change, since %s rejected it", state.FailedOn)
	case state.Holder != a.Instance && (alone || !state.Proven):
		return waitError{errors.New("waiting for its turn")}
	}
	a.owed = &verdict{target, turn.Unknown}
	if state.Holder == a.Instance {
		renewing, stop := context.WithCancel(ctx)
		stopped := make(chan struct{})
		go func(held turn.Turn) { held.Renew(renewing, target); close(stopped) }(a.turn())
		defer func() { stop(); <-stopped }()
	}
	healthy := a.Services.Survey(ctx, change)
	// The turn is given up meanwhile, since the unhealthy peer may need this very change.
	if err := a.Services.AwaitsPeers(ctx, change, healthy, a.pointer.Peers); err != nil {
		return err
	}
	a.owed.outcome, err = a.switchOver(ctx, healthy)
	return err
}

// switchOver installs the staged generation.
func (a *Agent) switchOver(ctx context.Context, healthy []string) (turn.Outcome, error) {
	doing := "installing"
	if restarts := between(a.state.Current, a.staged).Restarts(); a.state.Current != nil && len(restarts) > 0 {
		doing = "restarting " + strings.Join(restarts, ", ")
	}
	// Should the pointer come back meanwhile, the last status must not still say that the node holds the old files.
	if a.state.Current != nil {
		a.report(ctx, waitError{errors.New(doing)})
	}
	outcome, err := a.install(ctx, a.state.Current, a.staged, healthy)
	a.unsettled = true
	if ctx.Err() != nil {
		return outcome, err
	}
	recoverErr := a.recover(ctx)
	if rejection, ok := errors.AsType[*disk.Rejection](err); ok {
		// A full disk may have kept the rejection from being written.
		a.state.Rejection = rejection
	}
	return outcome, errors.Join(err, recoverErr)
}

func (a *Agent) releaseTurn(ctx context.Context) error {
	// A process that is stopped in the middle of a change leaves the turn to its successor.
	if a.owed == nil || a.unsettled {
		return nil
	}
	if err := a.turn().Release(ctx, a.owed.manifest, a.owed.outcome); err != nil {
		return err
	}
	a.owed = nil
	return nil
}
