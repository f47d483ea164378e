// Package drain empties the instances that a lifecycle hook holds, and then lets them go.
//
// Drains may overlap. The API server holds every eviction against its pod's disruption budget, so the budgets hold
// however many there are.
package drain

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/clock"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/programs"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/turn"
	"github.com/holdfast-k8s/holdfast/fingerprint"
	"github.com/holdfast-k8s/holdfast/render/live"
)

const (
	idlePause = 10 * time.Second
	busyPause = 2 * time.Second
	// attempt is how long one kubectl drain runs. Between two, the list of blocking pods is brought up to date, and
	// instances that have begun to terminate are taken on.
	attempt = 20 * time.Second
	// maxAttempts at once bounds the memory that kubectl takes.
	maxAttempts = 8
	maxPods     = 10
)

// noManifest stands in the turn for the change that it is about. Drains have none.
var noManifest fingerprint.Fingerprint

// Instance is one that a lifecycle hook holds.
type Instance struct {
	ID string
	// Group is holdfast's name for the group, and ScalingGroup Auto Scaling's.
	Group, ScalingGroup string
}

// Scaling is Auto Scaling.
type Scaling interface {
	Terminating(ctx context.Context) ([]Instance, error)
	LetGo(ctx context.Context, instance Instance) error
}

// Cluster is Kubernetes.
type Cluster interface {
	Nodes(ctx context.Context) ([]programs.Node, error)
	Cordon(ctx context.Context, names []string) error
	Drain(ctx context.Context, node programs.Node, limit time.Duration) error
	Pods(ctx context.Context, node string) ([]string, error)
}

// Store is the bucket.
type Store interface {
	turn.Store
	Put(ctx context.Context, key string, content []byte) error
}

// Drainer is the loop. Every controller runs one, and the one that has the turn acts.
type Drainer struct {
	// Instance is this controller.
	Instance string
	Prefix   live.Prefix
	Pointer  func() *live.Pointer
	Scaling  Scaling
	Cluster  Cluster
	Store    Store
	Clock    clock.Clock
	Log      *slog.Logger

	// ledger is nil unless this controller is the one that acts.
	ledger *ledger
}

// Run works until ctx ends.
func (d *Drainer) Run(ctx context.Context) {
	for pause := idlePause; d.Clock.Sleep(ctx, pause) == nil; {
		if err := d.pass(ctx); err != nil && ctx.Err() == nil {
			d.Log.Warn("cannot drain", "error", err)
		}
		if pause = idlePause; d.ledger != nil {
			pause = busyPause
		}
	}
	// This controller may itself be going, and the next should not have to wait for the lease to run out.
	farewell, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	d.standDown(farewell)
}

func (d *Drainer) turn() turn.Turn {
	return turn.Turn{Store: d.Store, Key: d.Prefix.DrainTurn(), Instance: d.Instance, Clock: d.Clock}
}

func (d *Drainer) standDown(ctx context.Context) {
	if d.ledger != nil {
		d.ledger = nil
		_ = d.turn().Release(ctx, noManifest, turn.Unknown) // otherwise the lease runs out
	}
}

func (d *Drainer) pass(ctx context.Context) error {
	pointer := d.Pointer()
	if pointer == nil || len(pointer.DrainSeconds) == 0 {
		d.standDown(ctx)
		return nil
	}
	held, err := d.Scaling.Terminating(ctx)
	if err != nil {
		return err
	}
	// Any other group's instances are held by a hook of the user's.
	held = slices.DeleteFunc(held, func(instance Instance) bool { return pointer.DrainSeconds[instance.Group] == 0 })
	if len(held) == 0 {
		if d.ledger != nil {
			d.ledger.track(nil, nil, d.Clock.Now())
			err = d.ledger.save(ctx)
		}
		d.standDown(ctx)
		return err
	}

	// If the bucket is down, every controller acts. That costs requests, where waiting would cost the pods.
	state, turnErr := d.turn().Take(ctx, noManifest, true)
	if errors.Is(turnErr, turn.ErrRace) || turnErr == nil && state.Holder != d.Instance {
		d.ledger = nil
		return nil
	}
	renewing, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() { d.turn().Renew(renewing, noManifest); close(stopped) }()
	defer func() { stop(); <-stopped }()
	if d.ledger == nil {
		d.ledger = &ledger{store: d.Store, key: d.Prefix.Drains()}
	}
	return errors.Join(turnErr, d.drain(ctx, held, pointer.DrainSeconds))
}

// drain makes one attempt at each instance.
func (d *Drainer) drain(ctx context.Context, held []Instance, timeouts map[string]int) error {
	loadErr := d.ledger.load(ctx)
	nodes, nodesErr := d.nodesByName(ctx)
	fresh := d.ledger.track(held, timeouts, d.Clock.Now())
	// The deadlines are written first, so that a controller which takes over keeps to them.
	failures := []error{loadErr, nodesErr, d.ledger.save(ctx)}
	// All are cordoned before any pod moves, so that none moves to a node that is about to go.
	if fresh = slices.DeleteFunc(fresh, func(id string) bool { return nodes[id].Name == "" }); len(fresh) > 0 {
		d.Log.Info("draining", "nodes", fresh)
		failures = append(failures, d.Cluster.Cordon(ctx, fresh))
	}

	// A search reads every record, so all are found before an attempt writes to one.
	records := make([]*live.Drain, len(held))
	for i, instance := range held {
		records[i] = d.ledger.find(instance.ID)
	}
	empty, releaseErrs := make([]bool, len(held)), make([]error, len(held))
	var attempts errgroup.Group
	attempts.SetLimit(maxAttempts)
	for i, instance := range held {
		record := records[i]
		attempts.Go(func() error {
			switch node, joined := nodes[instance.ID]; {
			case nodesErr != nil:
				record.Message = live.Printable(nodesErr.Error())
			case !joined || d.attempt(ctx, node, record):
				empty[i] = true
			}
			if late := !d.Clock.Now().Before(record.Deadline); (empty[i] || late) && ctx.Err() == nil {
				d.Log.Info("letting an instance go", "instance", instance.ID, "drained", empty[i])
				releaseErrs[i] = d.Scaling.LetGo(ctx, instance)
			}
			return nil
		})
	}
	_ = attempts.Wait() // none returns an error
	for i, instance := range held {
		if empty[i] {
			d.ledger.forget(instance.ID)
		}
	}
	// A controller that has let itself go is told to stop about now.
	saving, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	return errors.Join(append(slices.Concat(failures, releaseErrs), d.ledger.save(saving))...)
}

// attempt reports whether the node is now empty. If not, it notes what is left.
func (d *Drainer) attempt(ctx context.Context, node programs.Node, record *live.Drain) bool {
	// To kubectl, a limit of zero is no limit.
	if left := record.Deadline.Sub(d.Clock.Now()); left > 0 && d.Cluster.Drain(ctx, node, min(left, attempt)) == nil {
		return true
	}
	pods, err := d.Cluster.Pods(ctx, node.Name)
	if err != nil {
		record.Message = live.Printable(err.Error())
		return false
	}
	shown := min(len(pods), maxPods)
	record.Pods, record.MorePods, record.Message = pods[:shown], len(pods)-shown, ""
	// Before the deadline, only kubectl's word counts: it may have failed to cordon the node.
	return len(pods) == 0 && !d.Clock.Now().Before(record.Deadline)
}

// nodesByName also finds a Node by its instance, after which it is named.
func (d *Drainer) nodesByName(ctx context.Context) (map[string]programs.Node, error) {
	list, err := d.Cluster.Nodes(ctx)
	nodes := make(map[string]programs.Node, len(list))
	for _, node := range list {
		nodes[node.Name] = node
	}
	return nodes, err
}
