package deploy

import (
	"context"

	"github.com/holdfast-k8s/holdfast/render/live"
)

// Holdout is an instance in service that still needs the standby of a rotation.
type Holdout struct {
	Group, Instance string
	live.Needs
}

// Holdouts asks the nodes of a cluster with live delivery. Without that it returns none.
func (s *Stack) Holdouts(ctx context.Context, liveManifests map[string][]byte) ([]Holdout, error) {
	if len(liveManifests) == 0 {
		return nil, nil
	}
	current, err := s.existing(ctx)
	if err != nil {
		return nil, err
	}
	f, err := s.fleet(ctx, current, liveManifests, current.agents())
	if err != nil {
		return nil, err
	}
	nodes, err := f.survey(ctx)
	var holdouts []Holdout
	for _, n := range nodes {
		if n.report.Needs != (live.Needs{}) {
			holdouts = append(holdouts, Holdout{n.group, n.id, n.report.Needs})
		}
	}
	return holdouts, err
}
