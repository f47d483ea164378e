package project

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast-k8s/holdfast/render/config"
	"github.com/holdfast-k8s/holdfast/render/deploy"
	"github.com/holdfast-k8s/holdfast/render/plan"
)

// DeployRequest says what a deploy may do.
type DeployRequest struct {
	deploy.Options
	// Gated limits what may be replaced or removed to AllowReplace, which may be empty. See deploy.Update.Permit.
	Gated        bool
	AllowReplace []string
	// Show, if set, receives the plan before anything is written.
	Show func(*plan.Plan) error
	// Confirm, if set, is asked about a pending update that is not Gated. Its error stops the deploy.
	Confirm func(*config.Cluster, *deploy.Update) error
	// SkipWait returns once the stack has started to change.
	SkipWait bool
}

// Outcome says how far a deploy or a deletion got.
type Outcome struct {
	Stack string
	// Unchanged says that there was nothing to do. Running says that the stack is still changing.
	Unchanged, Running bool
	// Volumes are the IDs of the etcd volumes that a deletion leaves behind.
	Volumes []string
}

// Deploy renders the project, and creates or updates its stack. It writes the project only once the update is agreed
// to, and unlocks it before the long wait.
func (d Directory) Deploy(ctx context.Context, request DeployRequest) (outcome Outcome, err error) {
	var update *deploy.Update
	err = d.Edit(ctx, func(p *Project) (err error) {
		outcome.Stack = p.Config.ClusterName
		if update, err = d.prepare(ctx, p, request); err != nil {
			return err
		}
		if err := p.agree(update, request); err != nil {
			return err
		}
		if count := len(p.Credentials.Changes()) + len(p.workspace.queued); count > 0 {
			p.notef("Writing %d of the project's files, which were stale; commit them.", count)
		}
		return nil
	})
	switch {
	case err != nil:
		return outcome, err
	case update.Running:
		d.notef("The stack %s is already applying this change.", outcome.Stack)
	case !update.Pending():
		outcome.Unchanged = true
	default:
		if err := update.Apply(ctx, d.Rand); err != nil {
			return outcome, err
		}
	}
	if request.SkipWait {
		outcome.Running = update.Started()
		return outcome, nil
	}
	// Also with nothing to change, nodes may still be installing what an earlier run deployed.
	return outcome, update.Wait(ctx)
}

func (d Directory) prepare(ctx context.Context, p *Project, request DeployRequest) (*deploy.Update, error) {
	stack, err := d.stack(ctx, p.Config)
	if err != nil {
		return nil, err
	}
	if err := p.CheckDeployable(); errors.Is(err, ErrNoImage) {
		return nil, fmt.Errorf("%w; %s", err, stack.SuggestImage(ctx))
	} else if err != nil {
		return nil, err
	}
	result, err := p.RenderStack(ctx, nil)
	if err != nil {
		return nil, err
	}
	release, err := p.Release(result)
	if err != nil {
		return nil, err
	}
	update, err := stack.Prepare(ctx, release, request.Options)
	if err != nil {
		return nil, err
	}
	// This comes last, so that no one is told to reissue certificates for a setting that cannot change.
	return update, result.CheckIssued()
}

// agree shows the plan, and fails unless the gate or the caller lets it go ahead.
func (p *Project) agree(update *deploy.Update, request DeployRequest) error {
	if request.Show != nil && update.Plan != nil {
		if err := request.Show(update.Plan); err != nil {
			return err
		}
	}
	if !update.Pending() {
		return nil
	}
	if !update.Plan.Changed {
		p.notef("No node changes, but the bucket lacks this checkout's sealed files.")
	}
	switch {
	case request.Gated:
		return update.Permit(request.AllowReplace)
	case request.Confirm != nil:
		return request.Confirm(p.Config, update)
	}
	return nil
}

// Export renders the project, and writes to exported/ what Deploy would upload. It refuses the certificates that
// Deploy refuses.
func (d Directory) Export(ctx context.Context) error {
	return d.Edit(ctx, func(p *Project) error {
		result, err := p.RenderStack(ctx, nil)
		if err != nil {
			return err
		}
		if _, err := p.Release(result); err != nil {
			return err
		}
		if err := result.CheckIssued(); err != nil {
			return err
		}
		return p.Export(result)
	})
}

// DestroyRequest says how to delete a stack.
type DestroyRequest struct {
	// Confirm, if set, is asked before the deletion starts. Its error stops it.
	Confirm func(*config.Cluster) error
	// SkipWait returns once the deletion has started.
	SkipWait bool
}

// Destroy deletes the stack, or follows a deletion that is under way. It needs only cluster.yaml.
func (d Directory) Destroy(ctx context.Context, request DestroyRequest) (Outcome, error) {
	stack, cluster, err := d.configuredStack(ctx)
	if err != nil {
		return Outcome{}, err
	}
	deletion, err := stack.PrepareDeletion(ctx)
	if err != nil {
		return Outcome{}, err
	}
	if !deletion.Running && request.Confirm != nil {
		err = request.Confirm(cluster)
	}
	if !deletion.Running && err == nil {
		err = deletion.Apply(ctx)
	}
	if !request.SkipWait && err == nil {
		err = deletion.Wait(ctx)
	}
	return Outcome{Stack: cluster.ClusterName, Running: request.SkipWait, Volumes: deletion.Volumes}, err
}
