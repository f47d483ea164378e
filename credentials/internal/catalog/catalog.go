// Package catalog declares the built-in credentials in one table, and says which of them a cluster has, what their
// files are called and which nodes get them. It reads no file.
package catalog

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-k8s/holdfast/credentials/pki"
)

// Newest selects every row, for questions that are asked without a project.
const Newest = math.MaxInt

// Role is a kind of node.
type Role string

// The roles.
const (
	Etcd       Role = "etcd"
	Controller Role = "controller"
	Worker     Role = "worker"
)

// Roles lists them in the order in which they are shown and sealed to.
var Roles = []Role{Etcd, Controller, Worker}

// BootstrapMode says how kubelets get their certificates.
type BootstrapMode int

// The modes.
const (
	BootstrapOff BootstrapMode = iota
	BootstrapStatic
	BootstrapExpiring
)

// Settings are the parts of cluster.yaml that the table depends on.
type Settings struct {
	APIHosts, EtcdHosts []string
	LeafLifetime        time.Duration
	Bootstrap           BootstrapMode
	Live                bool
	// Custom gives the roles that hold each of the user's own secrets.
	Custom map[string][]Role
	// Snapshots says that etcd's members take snapshots.
	Snapshots bool
}

// RowKind says what sort of credential a row is.
type RowKind int

// The kinds of row.
const (
	AuthorityRow RowKind = iota
	LeafRow
	SigningKeyRow
	EncryptionRow
	BootstrapRow
	TokensRow
	InternalRow
	SnapshotKeyRow
)

// Row is one built-in credential of a cluster.
type Row struct {
	Name string
	Kind RowKind
	// Needed says that the cluster's settings call for the credential.
	Needed bool
	// Issuer is a leaf's CA.
	Issuer *Row
	// Profile is what a leaf's certificate must say. For a CA it has only the default name.
	Profile pki.Profile
	// CrossSigned says that a leaf's file also holds the certificates by which earlier CAs vouch for its issuer.
	CrossSigned bool

	declared declaration
}

// Catalog is the table as one cluster sees it.
type Catalog struct {
	Settings
	// Rows has issuers before what they issue.
	Rows []*Row
	// Assets are the files of Rows in the same order, standbys and requests included.
	Assets []Asset

	version int
}

// For returns the rows that a template version has. Version 0 means 1.
func For(version int, settings Settings) *Catalog { return build(table, max(version, 1), settings) }

func build(declarations []declaration, version int, settings Settings) *Catalog {
	c := &Catalog{Settings: settings, version: version}
	for _, d := range declarations {
		if d.since > version {
			continue
		}
		r := &Row{
			Name: d.name, Kind: d.kind, Needed: d.when == nil || d.when(settings), Issuer: c.Row(d.issuer), declared: d,
			Profile: pki.Profile{CommonName: d.commonName, Organizations: d.organizations, Usages: d.usages, Lifetime: settings.LeafLifetime},
		}
		r.CrossSigned = d.crossSince > 0 && version >= d.crossSince
		if d.hosts != nil {
			r.Profile.Hosts = d.hosts(settings)
		}
		c.Rows, c.Assets = append(c.Rows, r), append(c.Assets, r.Assets(false)...)
		// The encryption config keeps both keys of a rotation in its one file.
		if r.Staged() && r.Kind != EncryptionRow {
			c.Assets = append(c.Assets, r.Assets(true)...)
		}
		if r.Kind == AuthorityRow {
			c.Assets = append(c.Assets, r.Request())
		}
	}
	return c
}

// Row returns the row with exactly this name, or nil.
func (c *Catalog) Row(name string) *Row {
	if i := slices.IndexFunc(c.Rows, func(r *Row) bool { return r.Name == name }); i >= 0 {
		return c.Rows[i]
	}
	return nil
}

// Find returns the row that a user means, by its own name or by that of one of its files.
func (c *Catalog) Find(name string) (*Row, error) {
	name = AssetName(name)
	var names []string
	for _, r := range c.Rows {
		spellings := []string{r.Name, r.Public().Name, r.Secret().Name, strings.TrimSuffix(r.Secret().Name, ".pem"),
			strings.TrimSuffix(r.Name, ".yaml")}
		if slices.Contains(spellings, name) || r.Kind == BootstrapRow && name == "bootstrap-token" {
			return r, nil
		}
		if r.Kind != InternalRow {
			names = append(names, r.Name)
		}
	}
	return nil, fmt.Errorf("%q is not a built-in credential; those are %s", name, strings.Join(names, ", "))
}

// Leaves returns the leaves that the cluster needs.
func (c *Catalog) Leaves() []*Row {
	return slices.DeleteFunc(slices.Clone(c.Rows), func(r *Row) bool { return r.Kind != LeafRow || !r.Needed })
}

// Authorities returns the CAs.
func (c *Catalog) Authorities() []*Row {
	return slices.DeleteFunc(slices.Clone(c.Rows), func(r *Row) bool { return r.Kind != AuthorityRow })
}

// Staged reports whether a running cluster survives a change of the credential only if it is made in stages.
func (r *Row) Staged() bool {
	return r.Kind == AuthorityRow || r.Kind == SigningKeyRow || r.Kind == EncryptionRow || r.Kind == BootstrapRow
}
