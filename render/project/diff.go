package project

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/holdfast-k8s/holdfast/render/deploy"
	"github.com/holdfast-k8s/holdfast/render/plan"
)

// DiffRequest says what to compare the project with. By default that is the deployed stack.
type DiffRequest struct {
	// Against is an earlier rendered/ directory.
	Against string
}

// Diff is a plan and the two renderings that it comes from.
type Diff struct {
	Plan   *plan.Plan
	Before plan.Rendering
	After  *Result
}

// Diff says what an update would change. It writes nothing and decrypts nothing.
func (d Directory) Diff(ctx context.Context, request DiffRequest) (diff Diff, err error) {
	err = d.Read(ctx, func(p *Project) (err error) {
		if diff.After, err = p.Preview(); err != nil {
			return err
		}
		if request.Against != "" {
			diff.Before, err = loadRendered(request.Against)
		} else {
			diff.Before, err = d.deployedRendering(ctx, p)
		}
		if err == nil {
			diff.Plan, err = diff.After.PlanFrom(diff.Before)
		}
		return err
	})
	return diff, err
}

func loadRendered(dir string) (plan.Rendering, error) {
	rendering, err := plan.Load(os.DirFS(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return rendering, fmt.Errorf("%s holds no stack.json; give --against an earlier rendered/ directory", dir)
	}
	if err != nil {
		return rendering, fmt.Errorf("--against %s: %w", dir, err)
	}
	return rendering, nil
}

// deployedRendering is empty if there is no stack.
func (d Directory) deployedRendering(ctx context.Context, p *Project) (plan.Rendering, error) {
	stack, err := d.stack(ctx, p.Config)
	if err != nil {
		return plan.Rendering{}, err
	}
	deployed, err := stack.Deployed(ctx)
	if errors.Is(err, deploy.ErrNoStack) {
		p.notef("Note: %v; this is what `holdfast up` would create.", err)
		return plan.Rendering{}, nil
	}
	if err != nil {
		return plan.Rendering{}, fmt.Errorf("%w\nFor a plan without AWS, pass --against with an earlier rendered/ directory", err)
	}
	if err := deployed.CheckSuccessor(p.Credentials); err != nil {
		p.notef("Warning: `holdfast update` will refuse this: %v.", err)
	}
	return deployed.Rendering, nil
}
