package project

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-k8s/holdfast/render/plan"
)

// Forecast is what the deploys of a whole rotation will do.
type Forecast struct {
	Cluster string
	// Resumes says that an earlier run began the rotation. Otherwise, Pending says that the checkout has changes of its
	// own, which go out with the first stage.
	Resumes, Pending bool
	// Plans has what the checkout holds now, and then each further stage.
	Plans []*plan.Plan
}

// Replaced returns how many times a node is replaced, at most.
func (f Forecast) Replaced() (total int) {
	for _, p := range f.Plans {
		total += p.Totals.Replaced
	}
	return total
}

// Disrupted returns the names that --allow-replace must cover.
func (f Forecast) Disrupted() []string {
	var names []string
	for _, p := range f.Plans {
		for name := range p.Disruptions() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// forecast takes every step in memory. The project must not be committed afterwards.
func (p *Project) forecast(ctx context.Context, request RotateRequest, deployed plan.Rendering, f *Forecast) error {
	p.Credentials.Rehearse()
	now, err := p.Preview()
	if err != nil {
		return err
	}
	pending, err := now.PlanFrom(deployed)
	if err != nil {
		return err
	}
	f.Cluster, f.Pending, f.Plans = p.Config.ClusterName, pending.Changed && !f.Resumes, []*plan.Plan{pending}
	for first := !f.Resumes; ; first = false {
		next := p.Credentials.FirstRotations
		if !first {
			next, request.OwnCA, request.GenerateCA, request.Now = p.Credentials.FurtherRotations, nil, false, false
		}
		steps, err := next(request.Names, request.RotateOptions)
		if err != nil {
			return err
		}
		if steps == nil && !first {
			p.warnOfLoneServers(*f)
			return nil
		}
		stage, err := p.ChangeCredentials(ctx, func() error { return p.takeFirstSteps(ctx, steps, false) })
		if err != nil {
			return err
		}
		f.Plans = append(f.Plans, stage)
	}
}

// warnOfLoneServers says what a cluster sees that has no second server to take over during a restart.
func (p *Project) warnOfLoneServers(f Forecast) {
	for _, server := range []struct {
		count      int
		unit, role string
	}{{p.Config.Controller.Count, "kube-apiserver.service", "controller"}, {p.Config.Etcd.Count, "etcd.service", "etcd member"}} {
		restarts := 0
		for _, stage := range f.Plans {
			if slices.ContainsFunc(stage.Groups, func(g plan.Group) bool { return slices.Contains(g.Restarts, server.unit) }) {
				restarts++
			}
		}
		if server.count == 1 && restarts > 0 {
			p.notef("Warning: the one %s restarts in %d of the stages. Each time, API requests fail or wait for some seconds; pods keep running.", server.role, restarts)
		}
	}
}

// agreeToRotate returns the request for each stage's deploy, which may harm only what was agreed to here.
func (d Directory) agreeToRotate(request RotateDeployRequest, f Forecast) (DeployRequest, error) {
	each := request.Deploy
	each.Modify, each.Create, each.SkipWait, each.Confirm, each.Server = true, false, false, nil, request.Server
	each.rotating = true
	disrupted := f.Disrupted()
	if each.Gated {
		for _, name := range disrupted {
			covers := func(word string) bool {
				return word == name || word == plan.All || slices.Contains(f.Plans[0].Match(word), name)
			}
			if !slices.ContainsFunc(each.AllowReplace, covers) {
				return each, fmt.Errorf("this rotation would replace %d nodes, which --allow-replace does not allow; if that is meant, pass "+
					"--allow-replace %s", f.Replaced(), strings.Join(disrupted, ","))
			}
		}
		return each, nil
	}
	each.Gated, each.AllowReplace = true, disrupted
	if request.Confirm == nil || disrupted == nil && !f.Pending {
		return each, nil
	}
	return each, request.Confirm(f)
}
