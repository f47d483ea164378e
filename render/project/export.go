package project

import (
	"cmp"
	"context"

	"github.com/holdfast-k8s/holdfast/render/deploy"
	"github.com/holdfast-k8s/holdfast/render/export"
	"github.com/holdfast-k8s/holdfast/render/internal/layout"
)

// Export renders the project, and writes to exported/ what Deploy would upload. It refuses whatever Deploy refuses
// without looking at AWS, with rendered/ in the place of the stack. Only CheckDeployable does not apply, since an export
// also serves machines outside EC2.
func (d Directory) Export(ctx context.Context, options deploy.Options) (index *export.Index, err error) {
	err = d.Edit(ctx, func(p *Project) error {
		result, err := p.RenderStack(ctx, nil)
		if err != nil {
			return err
		}
		release, err := p.Release(result)
		if err != nil {
			return err
		}
		// Checking the stack takes as long as laying the files out, and touches nothing that they do.
		checked := make(chan error, 1)
		go func() { checked <- release.Check() }()
		if !options.AllowBreaking {
			err = p.checkBreaking(result)
		}
		if err == nil {
			index, err = p.queueExport(result, release.Bundles)
		}
		if err := cmp.Or(err, <-checked, result.CheckIssued()); err != nil {
			return err
		}
		if roster := result.Rendering.Roster; roster != nil && !p.workspace.holds(RenderedDir+"/"+layout.Roster, roster) {
			return p.Credentials.VerifyRoster(ctx)
		}
		return nil
	})
	return index, err
}

// Export queues exported/: the stack, each group's user data and bundles, and their index.
func (p *Project) Export(result *Result) error {
	bundles, err := p.bundles(result)
	if err == nil {
		_, err = p.queueExport(result, bundles)
	}
	return err
}

func (p *Project) queueExport(result *Result, bundles map[string][]byte) (*export.Index, error) {
	index, files, err := export.Build(p.Config, result.Output, bundles)
	if err == nil {
		err = p.workspace.queueTree(ExportedDir, files)
	}
	if err != nil {
		return nil, err
	}
	for _, group := range index.Groups {
		if change, queued := p.workspace.queued[ExportedDir+"/"+group.Installer]; queued {
			change.Mode = 0o755
			p.workspace.queued[change.Path] = change
		}
	}
	return index, nil
}
