package cli

import (
	"github.com/spf13/cobra"

	"github.com/holdfast-k8s/holdfast/render/project"
)

func (a *app) rotateCommand() *cobra.Command {
	var request project.RotateRequest
	var ca caFlags
	cmd := &cobra.Command{
		Use:   "rotate NAME",
		Short: "Replace a key or token, in stages that keep the cluster working",
		Long: `Replaces a credential, and prints the plan that this causes. Run "holdfast update" after each run.

  a leaf, such as apiserver               one run: a new key and certificate
  kubelet-tls-bootstrap-token             two runs: accept both and move the pools; drop the old
  ca, etcd-ca, front-proxy-ca,
  service-account, encryption-config      three runs: trust both; use the new; drop the old

A run refuses to go on until the deployed stack has finished the stage before. Before an at-rest key is dropped, every
Secret is rewritten through the API server. A CA that was imported needs its successor, or --generate-ca.`,
		Example: `  holdfast rotate ca && holdfast update
  holdfast rotate ca --back
  holdfast rotate kubelet-tls-bootstrap-token --now`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeAssets,
	}
	output := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		request.Name = args[0]
		if request.OwnCA, err = ca.load(cmd); err != nil {
			return err
		}
		rotation, changes, err := a.project().Rotate(cmd.Context(), request)
		if err == nil {
			err = a.showPlan(changes, output)
		}
		if err == nil {
			a.adviseAfterRotation(rotation)
		}
		return err
	}
	ca.register(cmd)
	cmd.Flags().BoolVar(&request.GenerateCA, "generate-ca", false, "let a self-signed CA succeed one that was imported")
	cmd.Flags().BoolVar(&request.Back, "back", false, "undo the last stage")
	cmd.Flags().BoolVar(&request.Now, "now", false, "replace the bootstrap token with no overlap, after a leak")
	cmd.Flags().StringVar(&request.Server, "server", "", "the API server's `URL` for rewriting Secrets (default the cluster's own name)")
	cmd.Flags().BoolVar(&request.NoStack, "no-stack", false, "confirm that the cluster has no stack to wait for")
	return cmd
}
