package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-k8s/holdfast/render/project"
)

func (a *app) recoverCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Restore credentials/ as it was deployed",
		Long: `Restores credentials/ from the sealed copy that the last deploy left in the bucket, and lists the files that change.
It needs only cluster.yaml, and decrypts nothing. It asks before it overwrites or removes a file, since that may hold a
change that was never deployed. Plaintext files are left alone.`,
		Example: "  holdfast recover && holdfast diff",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.recover(cmd, force) },
	}
	cmd.Flags().BoolVar(&force, "force", false, "do not ask")
	return cmd
}

func (a *app) recover(cmd *cobra.Command, force bool) error {
	ctx := cmd.Context()
	changed, err := a.deployment(cmd).Recover(ctx, project.RecoverRequest{Confirm: func(lost []string) error {
		if force {
			return nil
		}
		a.notef("These differ from what is deployed, and would be overwritten or removed:\n  %s", strings.Join(lost, "\n  "))
		return a.confirm(ctx, "Go on? [y/N]", "--force", "y", "yes")
	}})
	switch {
	case err != nil:
		return err
	case len(changed) == 0:
		a.notef("credentials/ is already as it was deployed.")
	default:
		fmt.Fprintln(a.Stdout, strings.Join(changed, "\n"))
		a.notef("Restored credentials/ as it was deployed. Next: holdfast diff")
	}
	return nil
}
