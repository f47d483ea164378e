package view

import "fmt"

// Version 2 is version 1 and the fields below, each filled from its namesake in render.Data, render.Group or
// config.Cluster. To add to a nested type, declare the field that leads to it again, with a type that embeds the old one.
type (
	DataV2 struct {
		Cluster     *ClusterV2
		Group       *GroupV2
		Groups      []*GroupV2
		EtcdMembers []*GroupV2
		TokenFile   bool
		KMSKeyARNs  []string
		Live        bool
	}
	ClusterV2 struct {
		Cluster
		CredentialDelivery string
		EBSKMSKeyARN       string
		Infrastructure     string
		PodNetwork         PodNetwork

		ServiceAccountIssuer          string
		AcceptedServiceAccountIssuers []string
		Proxy                         Proxy
		SessionManager                SessionManager
		AuditLog                      AuditLog
	}
	GroupV2 struct {
		Group
		AMIID, KubernetesVersion           string
		Roll                               Roll
		InstanceTypes                      []string
		Spot                               Spot
		Agent, Snapshots                   bool
		PointerName, Pointer               string
		AgentPrefix, StatusPrefix, TurnKey string
	}
	PodNetwork struct {
		Enabled bool
		Image   string
	}
	Proxy struct {
		URL    string
		Direct []string
	}
	SessionManager struct {
		Enabled         bool
		Version, Mirror string
		Checksums       map[string]string
	}
	AuditLog struct {
		Enabled                    bool
		LogPath                    string
		MaxAge, MaxBackup, MaxSize int
	}
	Spot struct {
		Enabled                          bool
		MaxPrice                         string
		OnDemandBase, OnDemandPercentage int
	}
	Roll struct {
		MaxSize                                  int
		Fixed                                    bool
		MinInService                             int
		Parameter                                string
		MaxBatchSize, PauseSeconds, DrainSeconds int
	}
)

func (c *ClusterV2) Format(state fmt.State, verb rune) { formatPointer(state, verb, c) }
func (g *GroupV2) Format(state fmt.State, verb rune)   { formatPointer(state, verb, g) }
