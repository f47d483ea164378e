package deploy

import (
	"context"

	"github.com/holdfast-k8s/holdfast/fingerprint"
	"github.com/holdfast-k8s/holdfast/render/internal/layout"
	"github.com/holdfast-k8s/holdfast/render/manifest"
	"github.com/holdfast-k8s/holdfast/render/plan"
)

const maxBundleBytes = 256 << 20

// stragglers asks the nodes which of them lack a rendering's live manifests, and finds out what they hold instead.
func (s *Stack) stragglers(ctx context.Context, current *state, deployed plan.Rendering) ([]plan.Straggler, error) {
	if len(deployed.LiveManifests) == 0 {
		return nil, nil
	}
	f, err := s.fleet(ctx, current, deployed.LiveManifests, current.agents())
	if err != nil {
		return nil, err
	}
	nodes, err := f.survey(ctx)
	if err != nil {
		return nil, err
	}
	var stragglers []plan.Straggler
	manifests := map[string]manifest.Manifest{}
	for _, n := range nodes {
		wanted, target := f.pointers[n.group].Manifest, n.report.Target
		straggler := plan.Straggler{Group: n.group, Instance: n.id}
		switch {
		case target != fingerprint.Fingerprint{} && target != wanted && n.report.FailedAt.IsZero():
			// It is at work on an earlier pointer, and could hold either manifest.
		case n.report.Manifest == wanted:
			continue
		default:
			key := f.prefix.Bundle(n.group, n.report.Manifest)
			if _, fetched := manifests[key]; !fetched {
				bundle, _, err := f.read(ctx, key, maxBundleBytes)
				if err != nil {
					return nil, err
				}
				manifests[key] = manifestIn(bundle, n.report.Manifest)
			}
			straggler.Holds = manifests[key]
		}
		stragglers = append(stragglers, straggler)
	}
	return stragglers, f.checkFound()
}

// manifestIn returns a bundle's manifest if that has the given SHA-256, and otherwise nil.
func manifestIn(bundle []byte, sum fingerprint.Fingerprint) manifest.Manifest {
	members, _ := unpack(bundle) // a damaged bundle has no manifest
	if fingerprint.Of(members[layout.Manifest]) != sum {
		return nil
	}
	entries, _ := manifest.Parse(members[layout.Manifest]) // one that cannot be read stays unknown
	return entries
}
