package config

import "time"

// These defaults reach nodes, so they never change within a template version. A later version that wants another
// value must ask for it by c.TemplateVersion.

// defaulter is a struct with values that stand until cluster.yaml sets others.
type defaulter interface{ setDefaults() }

func (c *Cluster) setDefaults() {
	c.KeyAlgorithm = "ecdsa-p256"
	c.TLSCADurationDays = 3650
	c.TLSCertDurationDays = 365
	c.TLSBootstrap = TLSBootstrap{Enabled: true, Mode: "static", TTL: 15 * time.Minute, MaxWait: 2 * time.Hour}
	c.CredentialDelivery = DeliveryReplace
	c.Infrastructure = InfrastructureStack
	c.ClusterDomain = "cluster.local"
	c.ServiceCIDR = "10.96.0.0/16"
	c.Etcd = Etcd{Count: 1, DataVolume: Volume{Size: 30, Type: "gp3"}, Machine: defaultMachine()}
	c.Controller = Controller{Count: 1, Machine: defaultMachine()}
}

func (p *NodePool) setDefaults() {
	p.Count = 1
	p.Machine = defaultMachine()
}

func defaultMachine() Machine {
	return Machine{InstanceType: "t3.medium", RootVolume: Volume{Size: 30, Type: "gp3"}}
}
