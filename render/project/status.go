package project

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast-k8s/holdfast/render/deploy"
)

// StatusRequest varies a status.
type StatusRequest struct {
	// Wait first follows an operation that is under way.
	Wait bool
	// ExpiresWithin, if set, asks which deployed certificates end that soon.
	ExpiresWithin time.Duration
}

// Status is a report on the stack, and on how the project differs from it.
type Status struct {
	*deploy.Status
	// Expiring answers StatusRequest.ExpiresWithin.
	Expiring []deploy.Expiry `json:"expiring,omitzero"`
	// Checkout is nil if what is deployed is not known.
	Checkout *Checkout `json:"checkout,omitempty"`
	// Etcd is nil unless the members run the agent.
	Etcd *deploy.EtcdStatus `json:"etcd,omitempty"`
}

// Checkout compares the project with what is deployed.
type Checkout struct {
	Differs bool `json:"differs"`
	// Pending names the groups, resources and settings that an update would change.
	Pending []string `json:"pending"`
	// Problem says why the project cannot be compared, or why an update would refuse it as stale or unrelated.
	Problem string `json:"problem,omitempty"`
}

// Status reports on the stack. It needs only cluster.yaml, writes nothing and decrypts nothing.
func (d Directory) Status(ctx context.Context, request StatusRequest) (*Status, error) {
	stack, cluster, err := d.configuredStack(ctx)
	if err != nil {
		return nil, err
	}
	status := &Status{}
	if status.Status, err = stack.Status(ctx, request.Wait); err != nil {
		return nil, err
	}
	if status.Etcd, err = d.etcdStatus(ctx, cluster, status.Status); err != nil {
		return nil, err
	}
	if status.Deployed == nil {
		if request.ExpiresWithin > 0 {
			return nil, errors.New("the deployed certificates could not be read, so their expiry is not known")
		}
		return status, nil
	}
	if request.ExpiresWithin > 0 {
		status.Expiring = []deploy.Expiry{}
		for _, certificate := range status.Deployed.Certificates {
			if certificate.NotAfter.Before(d.Now().Add(request.ExpiresWithin)) {
				status.Expiring = append(status.Expiring, certificate)
			}
		}
	}
	status.Checkout = &Checkout{Pending: []string{}}
	if err := d.Read(ctx, func(p *Project) error { return p.compare(ctx, status.Deployment, status.Checkout) }); err != nil {
		status.Checkout.Differs, status.Checkout.Problem = true, err.Error()
	}
	return status, nil
}

func (p *Project) compare(ctx context.Context, deployed *deploy.Deployment, checkout *Checkout) error {
	result, err := p.Preview()
	if err != nil {
		return err
	}
	changes, err := result.PlanFrom(deployed.Rendering)
	if err != nil {
		return err
	}
	checkout.Pending = changes.Changing()
	checkout.Differs = changes.Changed || len(checkout.Pending) > 0
	return p.checkFollows(ctx, deployed, result)
}

// checkFollows fails if an update would refuse the project as stale or unrelated.
func (p *Project) checkFollows(ctx context.Context, deployed *deploy.Deployment, result *Result) error {
	return deployed.CheckRelease(deploy.Release{Credentials: p.Credentials, Rendering: result.Rendering, EverHad: p.everHad(ctx)})
}
