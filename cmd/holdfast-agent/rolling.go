package main

import (
	"context"

	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/cloud"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/delivery"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/drain"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/programs"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/vanished"
)

// job works beside the delivery of credentials until ctx ends.
type job func(ctx context.Context)

// rollingJobs are a controller's. They rest until the pointer asks for draining.
func (s settings) rollingJobs(agent *delivery.Agent, aws *cloud.Client) []job {
	if s.Role != "controller" {
		return nil
	}
	kubectl := programs.Kubectl{Run: programs.Run}
	drainer := &drain.Drainer{
		Instance: agent.Instance, Prefix: agent.Prefix, Pointer: agent.Pointer,
		Scaling: aws.Scaling(s.Cluster), Cluster: kubectl, Store: aws, Clock: agent.Clock, Log: agent.Log,
	}
	sweeper := &vanished.Sweeper{
		Region: s.Region, Pointer: agent.Pointer,
		Cluster: kubectl, Instances: programs.EC2{Run: programs.Run, Region: s.Region}, Clock: agent.Clock, Log: agent.Log,
	}
	return []job{drainer.Run, sweeper.Run}
}
