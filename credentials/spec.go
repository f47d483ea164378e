// Package credentials declares a cluster's credentials in one table, and keeps them sealed.
//
// A Store reads a project's credentials/ directory and never writes to it. Its methods stage changes in memory, and
// Changes hands them over to be written all at once, so a failure at any point leaves the project as it was.
package credentials

import (
	"time"

	"github.com/holdfast-k8s/holdfast/credentials/keyring"
	"github.com/holdfast-k8s/holdfast/credentials/pki"
)

// Dir is the directory of a project that holds its credentials.
const Dir = "credentials"

// Role is a kind of node. Each has a key of its own.
type Role string

// The roles.
const (
	Etcd       Role = "etcd"
	Controller Role = "controller"
	Worker     Role = "worker"
)

var roles = []Role{Etcd, Controller, Worker}

// BootstrapMode says how kubelets get their certificates.
type BootstrapMode int

// The modes.
const (
	BootstrapOff BootstrapMode = iota
	BootstrapStatic
	BootstrapExpiring
)

// Spec is the part of cluster.yaml that decides which credentials exist and who holds them.
type Spec struct {
	Cluster      string
	Wrapping     keyring.Wrapping
	Algorithm    pki.Algorithm
	CALifetime   time.Duration
	LeafLifetime time.Duration
	// APIHosts and EtcdHosts are the DNS names and addresses of those services.
	APIHosts, EtcdHosts []string
	Bootstrap           BootstrapMode
	PublishRoster       bool
	// Custom gives the roles that hold each of the user's own secret files.
	Custom map[string][]Role
	// TemplateVersion selects the built-in credentials. 0 means 1.
	TemplateVersion int
	// Live says that running nodes take up changed credentials, as with credentialDelivery: live.
	Live bool
}
