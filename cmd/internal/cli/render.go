package cli

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/holdfast-k8s/holdfast/render/plan"
	"github.com/holdfast-k8s/holdfast/render/project"
)

func (a *app) renderCommand() *cobra.Command {
	var flags generateFlags
	cmd := &cobra.Command{
		Use:     "render",
		Short:   "Render the credentials and then the stack",
		Example: "  holdfast render --generate-ca",
		Args:    cobra.NoArgs,
	}
	output := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.renderStack(cmd.Context(), output, nil, func(p *project.Project) error { return flags.generate(cmd, p) })
	}
	flags.register(cmd)
	a.upgradeTemplatesFlag(cmd)
	cmd.AddCommand(a.renderCredentialsCommand(), a.renderStackCommand())
	return cmd
}

func (a *app) renderStackCommand() *cobra.Command {
	var check, useFixture bool
	var accept []string
	var fixture project.Fixture
	cmd := &cobra.Command{
		Use:   "stack",
		Short: "Seal edits, write rendered/, and say what that changes",
		Long: `Seals plaintext edits, writes each group's cloud-config and the CloudFormation template to rendered/, and prints
the plan from what was there before. It generates no credential, and needs the key only if there is something to seal.`,
		Example: `  holdfast render stack
  holdfast render stack --check
  holdfast render stack --upgrade-templates --check
  holdfast render stack --fixture-credentials --out testdata/golden`,
		Args: cobra.NoArgs,
	}
	output := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		switch {
		case useFixture:
			fixture.Dir = a.dir
			return a.renderFixture(ctx, fixture, check)
		case cmd.Flags().Changed("config") || cmd.Flags().Changed("fixture-tokens"):
			return errors.New("--config and --fixture-tokens go with --fixture-credentials")
		case check:
			return a.checkStack(ctx, output)
		}
		return a.renderStack(ctx, output, accept, func(*project.Project) error { return nil })
	}
	flags := cmd.Flags()
	flags.BoolVar(&check, "check", false, "write nothing, use no key, and exit 2 if anything is stale")
	a.upgradeTemplatesFlag(cmd)
	flags.BoolVar(&useFixture, "fixture-credentials", false, "render golden files with fixed fingerprints and no key")
	flags.StringVar(&fixture.Out, "out", "", "the `directory` of the golden files")
	flags.StringVar(&fixture.ConfigFile, "config", "", "a `file` to render them from instead of cluster.yaml")
	flags.BoolVar(&fixture.WithTokens, "fixture-tokens", true, "render them as if there were custom tokens")
	acceptPlaintextFlag(cmd, &accept)
	cmd.MarkFlagsRequiredTogether("fixture-credentials", "out")
	cmd.MarkFlagsMutuallyExclusive("fixture-credentials", "upgrade-templates")
	cmd.MarkFlagsMutuallyExclusive("accept-plaintext", "check")
	return cmd
}

func (a *app) upgradeTemplatesFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.upgradeTemplates, "upgrade-templates", false, "move to this holdfast's templates, keeping your edits")
}

func (a *app) renderStack(ctx context.Context, output *format, accept []string, prepare func(*project.Project) error) error {
	var result *project.Result
	var changes *plan.Plan
	err := a.editing(ctx, func(p *project.Project) (err error) {
		if err := prepare(p); err != nil {
			return err
		}
		if result, err = p.RenderStack(ctx, accept); err == nil {
			changes = p.PlanFromRendered(result)
		}
		return err
	})
	if err != nil {
		return err
	}
	a.notePending(result)
	return a.showPlan(changes, output)
}

func (a *app) checkStack(ctx context.Context, output *format) error {
	return a.reading(ctx, func(p *project.Project) error {
		result, err := p.Preview()
		if err != nil {
			return err
		}
		stale, err := p.StalePaths(result)
		if err != nil {
			return err
		}
		if err := a.showPlan(p.PlanFromRendered(result), output); err != nil {
			return err
		}
		a.notePending(result)
		if len(stale) > 0 {
			a.noteStale("", stale)
		}
		if len(stale) > 0 || len(result.Pending) > 0 {
			return errFindings
		}
		return nil
	})
}

func (a *app) renderFixture(ctx context.Context, fixture project.Fixture, check bool) error {
	if !check {
		changed, err := fixture.Write(ctx)
		if err == nil {
			a.notef("Changed %d files in %s. They are for comparison only, and cannot be deployed.", len(changed), fixture.Out)
		}
		return err
	}
	stale, err := fixture.Check(ctx)
	if err != nil || len(stale) == 0 {
		return err
	}
	a.noteStale(fixture.Out, stale)
	return errFindings
}

func (a *app) noteStale(dir string, paths []string) {
	const most = 10
	a.notef("These are stale; run the same command without --check:")
	for _, path := range paths[:min(len(paths), most)] {
		a.notef("  %s", filepath.Join(dir, path))
	}
	if len(paths) > most {
		a.notef("  and %d more", len(paths)-most)
	}
}

func (a *app) notePending(result *project.Result) {
	for _, pending := range result.Pending {
		command := "stack"
		if pending.Reissue {
			command = "credentials"
		}
		a.notef("credentials/%s %s; run `holdfast render %s`.", pending.Asset, pending.Reason, command)
	}
}

// showPlan prints a plan, if there is one.
func (a *app) showPlan(changes *plan.Plan, output *format) error {
	switch {
	case changes == nil:
		return nil
	case output.isJSON():
		return a.printJSON(changes)
	}
	return changes.WriteText(a.Stdout)
}
