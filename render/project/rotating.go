package project

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-k8s/holdfast/credentials"
	"github.com/holdfast-k8s/holdfast/credentials/atrest"
	"github.com/holdfast-k8s/holdfast/render/config"
	"github.com/holdfast-k8s/holdfast/render/deploy"
	"github.com/holdfast-k8s/holdfast/render/plan"
)

// RotateRequest asks for the next step of the rotation of some credentials.
type RotateRequest struct {
	// Names are the credentials. All stands for every one that holdfast makes, and for new operator and role keys.
	Names []string
	All   bool
	credentials.RotateOptions
	// Server is where to reach the API, if not by the cluster's own name.
	Server string
	// NoStack confirms that a project which is set up for AWS is not deployed.
	NoStack bool
}

// Stepped is one stage of a rotation.
type Stepped struct {
	Steps []credentials.Rotation
	Plan  *plan.Plan
	// CrossSignedUntil is as credentials.Store.CrossSignedUntil returns it.
	CrossSignedUntil time.Time
}

// Rotate takes the next step of a rotation, once the deployed stack has finished the one before. Of several
// credentials it starts all, if none is being rotated, and otherwise moves those that are furthest behind.
func (d Directory) Rotate(ctx context.Context, request RotateRequest) (result Stepped, err error) {
	result.Plan, err = d.changeCredentials(ctx, func(p *Project) (bool, error) {
		names, err := p.rotationNames(request)
		if err != nil {
			return false, err
		}
		if result.Steps, err = p.Credentials.FurtherRotations(names, request.RotateOptions); result.Steps != nil {
			err = d.takeFurtherSteps(ctx, p, result.Steps, request, false)
		} else if err == nil {
			if result.Steps, err = p.Credentials.FirstRotations(names, request.RotateOptions); err == nil {
				err = p.takeFirstSteps(ctx, result.Steps, request.All)
			}
		}
		if err != nil {
			return false, err
		}
		result.CrossSignedUntil = p.Credentials.CrossSignedUntil()
		// Whoever takes a step by hand has taken over from `rotate --deploy`.
		return true, p.Credentials.SetUnderway(ctx, nil)
	})
	return result, err
}

// EndCrossSigning stops serving the cluster's CA cross-signed by the one before it, and returns the plan.
func (d Directory) EndCrossSigning(ctx context.Context) (*plan.Plan, error) {
	return d.changeCredentials(ctx, func(p *Project) (bool, error) { return p.Credentials.EndCrossSigning(), nil })
}

func (p *Project) rotationNames(request RotateRequest) ([]string, error) {
	switch {
	case p.Credentials.Keyring() == nil:
		return nil, credentials.ErrNoCredentials
	case request.All == (len(request.Names) > 0):
		return nil, errors.New("name the credentials to rotate, or pass --all alone")
	case request.All:
		return p.Credentials.Rotatable(), nil
	}
	return p.Credentials.Resolve(request.Names)
}

// takeFirstSteps asks nothing of the cluster. New keys come first, so that no new secret is ever sealed to the old ones.
func (p *Project) takeFirstSteps(ctx context.Context, steps []credentials.Rotation, newKeys bool) error {
	if newKeys {
		if _, err := p.Credentials.Rekey(ctx, true); err != nil {
			return err
		}
	}
	for _, step := range steps {
		if err := p.Credentials.Rotate(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

// takeFurtherSteps passes every gate between two stages. strict is as for checkUnneeded.
func (d Directory) takeFurtherSteps(ctx context.Context, p *Project, steps []credentials.Rotation, request RotateRequest, strict bool) (err error) {
	var deployed *plan.Rendering
	if slices.ContainsFunc(steps, func(r credentials.Rotation) bool { return r.Continues }) {
		if deployed, err = d.runningRendering(ctx, p, request.NoStack); err != nil {
			return err
		}
	}
	var reached []credentials.Rotation
	for _, step := range steps {
		undeployed, err := p.Rotate(ctx, step, deployed)
		if err != nil {
			return err
		}
		if !undeployed {
			reached = append(reached, step)
		}
	}
	if deployed != nil {
		if err := d.checkUnneeded(ctx, p, reached, *deployed, request, strict); err != nil {
			return err
		}
	}
	// This comes after every refusal, since it is the only part that writes to the cluster.
	for _, step := range reached {
		if err := d.rewriteSecrets(ctx, p, step, deployed != nil, request.Server); err != nil {
			return err
		}
	}
	return nil
}

// runningRendering returns what the cluster's nodes run, or nil if it has no stack.
func (d Directory) runningRendering(ctx context.Context, p *Project, noStack bool) (*plan.Rendering, error) {
	if p.mayBeDeployed() {
		stack, err := d.stack(ctx, p.Config)
		if err != nil {
			return nil, err
		}
		switch rendering, err := stack.Settled(ctx); {
		case !errors.Is(err, deploy.ErrNoStack):
			return &rendering, err
		// Credentials for the wrong account look the same, and skipping a stage takes the cluster down.
		case !noStack:
			return nil, fmt.Errorf("this AWS account has no stack %s in %s; check --profile or, if the cluster is not deployed, "+
				"pass --no-stack", p.Config.ClusterName, p.Config.Region)
		}
	}
	p.notef("There is no stack to check: make sure that any machines of your own have the previous stage.")
	return nil, nil
}

// mayBeDeployed is false for a project that lacks what every deploy needs.
func (p *Project) mayBeDeployed() bool {
	return p.Config.HasStack() && len(p.Credentials.Keyring().KMSKeyARNs()) > 0 && p.Config.S3URI != ""
}

// deployed reports whether the cluster is known to have a stack. If it has one all the same, as in another account,
// the deploy refuses what this answer lets through.
func (p *Project) deployed(ctx context.Context) (bool, error) {
	if p.options.hasStack == nil || !p.mayBeDeployed() {
		return false, nil
	}
	return p.options.hasStack(ctx, p.Config)
}

func (d Directory) stackExists(ctx context.Context, cluster *config.Cluster) (bool, error) {
	stack, err := d.stack(ctx, cluster)
	if err == nil {
		_, err = stack.Deployed(ctx)
	}
	if errors.Is(err, deploy.ErrNoStack) {
		return false, nil
	}
	return err == nil, err
}

// rewriteSecrets moves every Secret to the at-rest key that stays, if this step drops the other one.
func (d Directory) rewriteSecrets(ctx context.Context, p *Project, rotation credentials.Rotation, deployed bool, server string) error {
	dropsKey := rotation.Step == credentials.StepDropOld || rotation.Step == credentials.StepDropNew
	if !dropsKey || rotation.Name != credentials.EncryptionConfig {
		return nil
	}
	if !deployed && server == "" {
		p.notef("Warning: no Secret was rewritten. If a cluster uses this key, undo this with git and pass --server.")
		return nil
	}
	// A certificate of this project's CA, rather than a kubeconfig, cannot reach another cluster by mistake.
	config, err := p.adminAccess(ctx, server)
	if err != nil {
		return err
	}
	count, err := atrest.RewriteSecrets(ctx, config)
	if err != nil {
		return fmt.Errorf("%w; no key was dropped, so run this again where the API server is reachable, or pass --server", err)
	}
	p.notef("Rewrote %d Secrets under the key that stays.", count)
	if !deployed {
		return nil
	}
	return d.snapshotBeforeDrop(ctx, p)
}
