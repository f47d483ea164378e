package plan

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/holdfast-k8s/holdfast/render/internal/cfn"
	"github.com/holdfast-k8s/holdfast/render/internal/layout"
)

// ErrBreaking marks a change of settings that a running cluster does not survive.
var ErrBreaking = errors.New("this would break a running cluster")

// fixedSettings says why each of these cannot change under a running cluster.
var fixedSettings = map[string]string{
	"podCIDR":       "Nodes and the pod network keep the addresses that they have",
	"serviceCIDR":   "Services keep the addresses that they have",
	"dnsServiceIP":  "the DNS Service keeps its address, and running pods keep asking it",
	"clusterDomain": "running pods, and whatever names a Service in full, keep the old domain",
}

// Breaking fails, with ErrBreaking, if going from before to after downgrades Kubernetes or etcd, skips a minor version
// of either, or changes the cluster's own addresses or domain.
func Breaking(before, after Rendering) error {
	var faults []string
	for _, group := range cfn.Keys(before.Manifests, nil) {
		if after.Manifests[group] == nil {
			continue
		}
		note := func(key, from, to, why string) {
			if fault := fmt.Sprintf("%s %s → %s: %s", key, from, to, why); why != "" && !slices.Contains(faults, fault) {
				faults = append(faults, fault)
			}
		}
		role, release := roleOf(group), "etcd.version"
		if role != layout.Etcd {
			release = "kubernetesVersion"
			earlier, later := before.InputsOf(group), after.InputsOf(group)
			for _, key := range cfn.Keys(fixedSettings, nil) {
				if differs(key, earlier, later) {
					note(key, earlier.Settings[key], later.Settings[key], fixedSettings[key])
				}
			}
		}
		if from, to := before.Release(group), after.Release(group); from != "" && to != "" && from != to {
			note(release, from, to, whyBreaking(from, to, role))
		}
	}
	if faults == nil {
		return nil
	}
	return fmt.Errorf("%w:\n  %s\nSet it back in cluster.yaml or, if no cluster runs the earlier value or you accept the harm, "+
		"pass --allow-breaking", ErrBreaking, strings.Join(faults, "\n  "))
}

var etcdGroup = regexp.MustCompile(`^etcd-\d+$`)

// roleOf returns the role of a group that cluster.yaml describes, where no pool may take these names.
func roleOf(group string) string {
	switch {
	case etcdGroup.MatchString(group):
		return layout.Etcd
	case group == layout.Controller:
		return layout.Controller
	}
	return layout.Worker
}

func whyBreaking(from, to, role string) string {
	switch older, minors := compareVersions(from, to); {
	case older:
		return "it is a downgrade, and the older release may not read what the newer one has stored"
	// A pool's nodes are new and store nothing, so a pool that was held back may catch up in one step.
	case role != layout.Worker && minors > 1:
		return "it skips a minor version; deploy each one in turn"
	}
	return ""
}

// compareVersions tells whether to is older than from, and how many minor versions it is ahead. A major version counts
// as a thousand. What cannot be parsed counts as older.
func compareVersions(from, to string) (older bool, minors int) {
	a, errA := version.ParseSemantic(from)
	b, errB := version.ParseSemantic(to)
	if errA != nil || errB != nil {
		return true, 0
	}
	return b.LessThan(a), (int(b.Major())-int(a.Major()))*1000 + int(b.Minor()) - int(a.Minor())
}
