package config

import "fmt"

// The values of infrastructure.
const (
	InfrastructureStack = "stack"
	InfrastructureOwn   = "own"
)

// HasStack reports whether holdfast deploys the cluster with CloudFormation. Otherwise it only exports.
func (c *Cluster) HasStack() bool { return c.Infrastructure != InfrastructureOwn }

// checkInfrastructure refuses the settings that work only through resources of the stack.
func (c *Cluster) checkInfrastructure(check *checker) {
	check.oneOf("infrastructure", c.Infrastructure, InfrastructureStack, InfrastructureOwn)
	if c.HasStack() {
		return
	}
	needStack := []string{"etcd.snapshots", "controller.drain", "serviceAccountIssuerS3URI"}
	for i := range c.Worker.NodePools {
		needStack = append(needStack, fmt.Sprintf("worker.nodePools[%d].drain", i))
	}
	for _, path := range needStack {
		if check.has(path) {
			check.failf(path, "needs holdfast's stack, and infrastructure is own; remove one of the two")
		}
	}
}
