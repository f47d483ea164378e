package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/holdfast-k8s/holdfast/credentials/kubeconfig"
	"github.com/holdfast-k8s/holdfast/render/project"
)

// adminRequest asks for a client certificate.
type adminRequest struct {
	user, server string
	groups       []string
	ttl          time.Duration
}

func defaultAdmin() adminRequest {
	// The controllers bind this group to cluster-admin. Unlike system:masters, it can be unbound.
	return adminRequest{user: "kubernetes-admin", groups: []string{"holdfast:cluster-admins"}, ttl: time.Hour}
}

func (a *app) kubeconfigAdminCommand() *cobra.Command {
	var (
		request = defaultAdmin()
		merge   bool
		path    string
	)
	cmd := &cobra.Command{
		Use:   "admin",
		Short: "Print a kubeconfig with a short-lived administrator's certificate",
		Long: `Issue a short-lived client certificate from the project's CA, and print a kubeconfig that holds it.
The cluster is not contacted, and no file is written without --merge.`,
		Example: `  holdfast kubeconfig admin --merge
  holdfast kubeconfig admin --merge --kubeconfig admin.kubeconfig --user alice --ttl 8h
  kubectl --kubeconfig <(holdfast kubeconfig admin) get nodes`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	durationVar(flags, &request.ttl, "ttl", request.ttl, "the certificate's life; Kubernetes cannot revoke it")
	flags.StringVar(&request.user, "user", request.user, "the user's name, as audit logs will show it")
	flags.StringSliceVar(&request.groups, "groups", request.groups, "the user's groups")
	flags.StringVar(&request.server, "server", "", "the API's `URL` (default externalDNSName, or the private name)")
	flags.BoolVar(&merge, "merge", false, "merge into a kubeconfig, which is made if it is missing, instead of printing")
	flags.StringVar(&path, "kubeconfig", "", "the file for --merge (default $KUBECONFIG or ~/.kube/config)")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case path != "" && !merge:
			return errors.New("--kubeconfig has an effect only with --merge")
		case request.ttl < time.Second:
			return fmt.Errorf("--ttl is %s: it must be at least 1s", request.ttl)
		case request.user == "":
			return errors.New("--user must not be empty")
		}
		var certificate kubeconfig.Certificate
		err := a.reading(cmd.Context(), func(p *project.Project) (err error) {
			certificate, err = request.issue(cmd.Context(), p)
			return err
		})
		if err != nil {
			return err
		}
		if merge {
			path = cmp.Or(path, clientcmd.NewDefaultPathOptions().GetDefaultFilename())
			if err := certificate.MergeInto(cmd.Context(), path); err != nil {
				return err
			}
			a.notef("Merged context %s into %s. It lasts for %s.", certificate.Context(), path, request.ttl)
			return nil
		}
		content, err := certificate.Kubeconfig()
		if err == nil {
			_, err = a.Stdout.Write(content)
		}
		return err
	}
	return cmd
}

func (r adminRequest) issue(ctx context.Context, p *project.Project) (kubeconfig.Certificate, error) {
	endpoint, err := projectEndpoint(p, r.server)
	if err != nil {
		return kubeconfig.Certificate{}, err
	}
	certificate, key, err := p.Credentials.IssueClient(ctx, r.user, r.groups, r.ttl)
	return kubeconfig.Certificate{Endpoint: endpoint, User: r.user, Certificate: certificate, Key: key}, err
}

// adminConfig returns an administrator's access to the project's cluster. server is as for projectEndpoint.
func adminConfig(ctx context.Context, p *project.Project, server string) (*rest.Config, error) {
	request := defaultAdmin()
	request.server = server
	certificate, err := request.issue(ctx, p)
	if err != nil {
		return nil, err
	}
	content, err := certificate.Kubeconfig()
	if err != nil {
		return nil, err
	}
	return clientcmd.RESTConfigFromKubeConfig(content)
}

// projectEndpoint returns the project's API, at server if that is not empty.
func projectEndpoint(p *project.Project, server string) (kubeconfig.Endpoint, error) {
	cluster := p.Config
	endpoint := kubeconfig.Endpoint{
		Name:   cluster.ClusterName,
		Server: cmp.Or(server, "https://"+cmp.Or(cluster.ExternalDNSName, cluster.APIDNSName())),
	}
	address, err := url.Parse(endpoint.Server)
	if err := cmp.Or(endpoint.Validate(), err); err != nil {
		return endpoint, fmt.Errorf("--server: %w", err)
	}
	// Such as the near end of a tunnel. The server is still verified, by a name that its certificate has.
	if !slices.Contains(cluster.CredentialSpec().APIHosts, address.Hostname()) {
		endpoint.TLSServerName = cluster.APIDNSName()
	}
	endpoint.CA, err = p.Credentials.TrustBundle()
	return endpoint, err
}
