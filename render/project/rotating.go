package project

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast-k8s/holdfast/credentials"
	"github.com/holdfast-k8s/holdfast/credentials/atrest"
	"github.com/holdfast-k8s/holdfast/render/config"
	"github.com/holdfast-k8s/holdfast/render/deploy"
	"github.com/holdfast-k8s/holdfast/render/plan"
)

// RotateRequest asks for the next step of a credential's rotation.
type RotateRequest struct {
	Name string
	credentials.RotateOptions
	// Server is where to reach the API for rewriting Secrets, if not by the cluster's own name.
	Server string
	// NoStack confirms that a project which is set up for AWS is not deployed.
	NoStack bool
}

// Rotate takes the next step of a rotation, once the deployed stack has finished the one before. It returns that step
// and the plan that it causes.
func (d Directory) Rotate(ctx context.Context, request RotateRequest) (rotation credentials.Rotation, changes *plan.Plan, err error) {
	changes, err = d.changeCredentials(ctx, func(p *Project) (_ bool, err error) {
		if rotation, err = p.Credentials.NextRotation(request.Name, request.RotateOptions); err != nil {
			return false, err
		}
		var deployed *plan.Rendering
		if rotation.Continues {
			if deployed, err = d.runningRendering(ctx, p, request.NoStack); err != nil {
				return false, err
			}
		}
		undeployed, err := p.Rotate(ctx, rotation, deployed)
		if err != nil || undeployed {
			return true, err
		}
		return true, p.rewriteSecrets(ctx, rotation, deployed != nil, request.Server)
	})
	return rotation, changes, err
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
	return len(p.Credentials.Keyring().KMSKeyARNs()) > 0 && p.Config.S3URI != ""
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
func (p *Project) rewriteSecrets(ctx context.Context, rotation credentials.Rotation, deployed bool, server string) error {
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
	return nil
}
