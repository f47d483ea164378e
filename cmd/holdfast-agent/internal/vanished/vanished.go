// Package vanished deletes the Nodes of instances that are gone. Left to pile up, they make Kubernetes take the zone for
// broken and stop evicting, and each keeps a range of the pod network.
package vanished

import (
	"context"
	"errors"
	"log/slog"
	"regexp"
	"strings"
	"time"

	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/clock"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/programs"
	"github.com/holdfast-k8s/holdfast/render/live"
)

const (
	interval = 30 * time.Second
	// settling is how long EC2's answers may lack an instance that has just been launched.
	settling = 10 * time.Minute
)

var providerID = regexp.MustCompile(`^aws:///([a-z0-9-]+)/(i-[0-9a-f]+)$`)

// Cluster is Kubernetes.
type Cluster interface {
	Nodes(ctx context.Context) ([]programs.Node, error)
	DeleteNode(ctx context.Context, name string) error
}

// Instances is EC2.
type Instances interface {
	// States leaves out the instances that it does not know.
	States(ctx context.Context, instances []string) (map[string]string, error)
}

// Sweeper is the loop. Every controller runs one: they need no turn, since deleting a Node twice does no harm.
type Sweeper struct {
	Region    string
	Pointer   func() *live.Pointer
	Cluster   Cluster
	Instances Instances
	Clock     clock.Clock
	Log       *slog.Logger
}

// Run works until ctx ends, whenever the pointer asks for draining.
func (s *Sweeper) Run(ctx context.Context) {
	for s.Clock.Sleep(ctx, interval) == nil {
		if pointer := s.Pointer(); pointer == nil || len(pointer.DrainSeconds) == 0 {
			continue
		}
		if err := s.sweep(ctx); err != nil && ctx.Err() == nil {
			s.Log.Warn("cannot delete the Nodes of instances that are gone", "error", err)
		}
	}
}

func (s *Sweeper) sweep(ctx context.Context) error {
	nodes, err := s.Cluster.Nodes(ctx)
	if err != nil {
		return err
	}
	var suspects []string
	created := map[string]time.Time{}
	for _, node := range nodes {
		if !node.Ready && s.isOurs(node) {
			suspects, created[node.Name] = append(suspects, node.Name), node.Created
		}
	}
	if suspects == nil {
		return nil
	}
	states, err := s.Instances.States(ctx, suspects)
	if err != nil {
		return err
	}
	var failures []error
	for _, name := range suspects {
		// EC2 forgets an instance about an hour after its end.
		state, known := states[name]
		if state == "terminated" || !known && s.Clock.Now().Sub(created[name]) > settling {
			s.Log.Info("deleting the Node of an instance that is gone", "node", name)
			failures = append(failures, s.Cluster.DeleteNode(ctx, name))
		}
	}
	return errors.Join(failures...)
}

// isOurs reports whether a Node is named as holdfast names them, after an instance of this region. Of any other machine,
// EC2's silence says nothing.
func (s *Sweeper) isOurs(node programs.Node) bool {
	parts := providerID.FindStringSubmatch(node.ProviderID)
	return parts != nil && strings.HasPrefix(parts[1], s.Region) && parts[2] == node.Name
}
