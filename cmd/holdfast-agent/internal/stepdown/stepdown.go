// Package stepdown moves etcd's leadership to another member without losing a write.
//
// A leader that is handing over drops the writes that reach it, and API servers do not send them again. So every member
// first discards its clients' packets, which TCP does send again. The agents agree on the moment through a key in etcd.
package stepdown

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/clock"
)

const (
	// The leader puts request into key, each member puts answerPrefix and its ID, and the key's deletion ends the pause.
	key          = "/holdfast/step-down"
	request      = "pause"
	answerPrefix = "paused "

	// pauseLimit ends before TCP's third retransmission at 1.4 s, so that an API server's 2 s check of etcd passes.
	pauseLimit = 1300 * time.Millisecond
	// answerLimit leaves the rest of the pause for the election.
	answerLimit = 600 * time.Millisecond
	// catchUp is the time in which the clients' packets come again, and a restarted member's agent finds it again.
	catchUp  = 2 * time.Second
	attempts = 3
)

// Etcd is this node's member.
type Etcd interface {
	// Status returns the IDs of this member and of its leader.
	Status(ctx context.Context) (self, leader string, err error)
	MoveLeader(ctx context.Context, to string) error
	Put(ctx context.Context, key, value string) error
	Delete(ctx context.Context, key string) error
	// Watch sends the key's values from now on, and "" for its deletion, until ctx or the connection ends.
	Watch(ctx context.Context, key string) (<-chan string, error)
}

// Clients are the connections that other machines have to this member.
type Clients interface {
	// Pause ends by itself after limit, even if the agent has died.
	Pause(ctx context.Context, limit time.Duration) error
	Resume(ctx context.Context) error
}

// Member is one of the cluster's Count members.
type Member struct {
	Count   int
	Etcd    Etcd
	Clients Clients
	Clock   clock.Clock
	Log     *slog.Logger
}

// Follow pauses this member's clients whenever a leader asks, until ctx ends.
func (m Member) Follow(ctx context.Context) {
	for {
		m.followWhileConnected(ctx)
		if m.Clock.Sleep(ctx, time.Second) != nil {
			return
		}
	}
}

// followWhileConnected says nothing of a member that is down, since the member's status does.
func (m Member) followWhileConnected(ctx context.Context) {
	self, _, err := m.Etcd.Status(ctx)
	if err != nil {
		return
	}
	values, err := m.Etcd.Watch(ctx, key)
	if err != nil {
		return
	}
	for value := range values {
		if err := m.obey(ctx, self, value); err != nil {
			m.Log.Warn("cannot help etcd's leader to step down", "error", err)
		}
	}
}

func (m Member) obey(ctx context.Context, self, value string) error {
	switch value {
	case request:
		if err := m.Clients.Pause(ctx, pauseLimit); err != nil {
			return err
		}
		// The answer reaches the leader behind the writes that this member has already taken.
		return m.Etcd.Put(ctx, key, answerPrefix+self)
	case "":
		return m.Clients.Resume(ctx)
	}
	return nil
}

// StepDown hands over if this member leads. Unless all members pause it does not, since the hand-over that etcd makes
// when it stops then loses fewer writes.
func (m Member) StepDown(ctx context.Context) error {
	var failure error
	for range attempts {
		self, leader, err := m.Etcd.Status(ctx)
		if err != nil || self != leader || m.Count == 1 {
			return err
		}
		failure = m.handOver(ctx, self)
		if err := m.Clock.Sleep(ctx, catchUp); err != nil || failure == nil {
			return err
		}
	}
	return failure
}

func (m Member) handOver(ctx context.Context, self string) error {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	values, err := m.Etcd.Watch(watching, key)
	if err != nil {
		return err
	}
	start, tooLate := m.Clock.Now(), m.Clock.After(answerLimit)
	// If this fails, the pause runs out.
	defer func() { _ = m.Etcd.Delete(ctx, key) }()
	if err := m.Etcd.Put(ctx, key, request); err != nil {
		return err
	}
	successor, err := m.awaitAnswers(self, values, tooLate)
	if err != nil {
		return err
	}
	if err := m.Etcd.MoveLeader(ctx, successor); err != nil {
		return err
	}
	if took := m.Clock.Now().Sub(start).Round(time.Millisecond); took < pauseLimit {
		m.Log.Info("stepped down while etcd's clients were paused", "took", took)
	} else {
		m.Log.Warn("stepping down outlasted the pause, and may have lost writes", "took", took)
	}
	return nil
}

// awaitAnswers returns the other member that answered first.
func (m Member) awaitAnswers(self string, values <-chan string, tooLate <-chan time.Time) (successor string, err error) {
	for paused := map[string]bool{}; len(paused) < m.Count; {
		select {
		case <-tooLate:
			return "", fmt.Errorf("%d of %d members paused their clients in time; see the others' journals", len(paused), m.Count)
		case value, open := <-values:
			if !open {
				return "", errors.New("etcd ended the watch")
			}
			if id, ok := strings.CutPrefix(value, answerPrefix); ok {
				paused[id] = true
				if successor == "" && id != self {
					successor = id
				}
			}
		}
	}
	return successor, nil
}
