package view

import (
	"fmt"
	"io/fs"
	"slices"

	"github.com/holdfast-k8s/holdfast/render/config"
	"github.com/holdfast-k8s/holdfast/render/manifest"
)

// These are the methods that version 1 templates can call. Each asks its namesake in render/config.

func (c *Cluster) Format(state fmt.State, verb rune) { formatPointer(state, verb, c) }
func (g *Group) Format(state fmt.State, verb rune)   { formatPointer(state, verb, g) }

func (c *Cluster) APIDNSName() string            { return c.settings().APIDNSName() }
func (c *Cluster) EtcdDNSName(member int) string { return c.settings().EtcdDNSName(member) }
func (c *Cluster) Bucket() string                { return c.settings().Bucket() }
func (c *Cluster) KeyPrefix() string             { return c.settings().KeyPrefix() }
func (c *Cluster) EtcdSubnet(member int) Subnet  { return as[Subnet](c.settings().EtcdSubnet(member)) }
func (c *Cluster) PublicAPISubnets() []Subnet    { return as[[]Subnet](c.settings().PublicAPISubnets()) }

func (c *Cluster) CredentialSpec() Spec {
	return as[Spec](new(as[config.Cluster](*c)).CredentialSpec())
}

// settings has what names and subnets follow from. Templates ask for those in every group, so it leaves out the pools.
func (c *Cluster) settings() *config.Cluster {
	settings := &config.Cluster{
		ClusterName: c.ClusterName, S3URI: c.S3URI, ExternalDNSName: c.ExternalDNSName, InternalDomainName: c.InternalDomainName,
		Network: as[config.Network](c.Network),
	}
	settings.Etcd.Subnets = as[[]config.SubnetRef](c.Etcd.Subnets)
	return settings
}

func (n Network) Zones() []Zone { return as[[]Zone](as[config.Network](n).Zones()) }

func (n Network) InternalAPISubnets() []Subnet {
	return as[[]Subnet](as[config.Network](n).InternalAPISubnets())
}

func (n Network) SubnetsFor(refs []SubnetRef) []Subnet {
	return as[[]Subnet](as[config.Network](n).SubnetsFor(as[[]config.SubnetRef](refs)))
}

func (b TLSBootstrap) Expiring() bool { return as[config.TLSBootstrap](b).Expiring() }

func (f CustomFile) Mode() fs.FileMode { return as[config.CustomFile](f).Mode() }

// Holds reports whether the group's nodes get the named asset.
func (g *Group) Holds(asset string) bool {
	return slices.ContainsFunc(g.credentials, func(e entry) bool { return e.Asset == asset })
}

func (g *Group) hold(held map[string]manifest.Manifest) { g.credentials = as[[]entry](held[g.Name]) }
