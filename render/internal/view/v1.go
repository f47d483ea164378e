package view

import (
	"io/fs"
	"time"

	"github.com/holdfast-k8s/holdfast/credentials"
	"github.com/holdfast-k8s/holdfast/credentials/pki"
	"github.com/holdfast-k8s/holdfast/fingerprint"
	"github.com/holdfast-k8s/holdfast/render/manifest"
)

// Version 1 is released. A template can print any of these whole, so no field may be added, renamed, retyped or moved.
// They mean what their namesakes in render, render/config and credentials mean.
type (
	Data struct {
		Cluster     *Cluster
		Group       *Group
		Groups      []*Group
		EtcdMembers []*Group
		TokenFile   bool
		KMSKeyARNs  []string
	}
	Group struct {
		Name    string
		Role    string
		ID      string
		Index   int
		DNSName string
		Machine
		NodeLabels                         map[string]string
		Taints                             []Taint
		MinSize, MaxSize                   int
		RollingUpdateMinInstancesInService int
		Autoscaled                         bool
		BundlePrefix                       string
		ManifestSHA256                     string
		BundleURL                          string
		UserData                           string
		credentials                        []entry
	}
	entry struct {
		Kind        manifest.Kind
		Mode        fs.FileMode
		Fingerprint fingerprint.Fingerprint
		Asset       string
		Path        string
	}
	Cluster struct {
		ClusterName             string
		Region                  string
		S3URI                   string
		AMIID                   string
		KMSKeyARN               string
		AdditionalKMSKeyARNs    []string
		RecoveryRecipients      []string
		KeyAlgorithm            string
		TLSCADurationDays       int
		TLSCertDurationDays     int
		TLSBootstrap            TLSBootstrap
		AuthTokens              AuthTokens
		ExternalDNSName         string
		InternalDomainName      string
		ClusterDomain           string
		ServiceCIDR             string
		DNSServiceIP            string
		CustomAPIServerSettings APIServerSettings
		Network
		Software
		Etcd       Etcd
		Controller Controller
		Worker     Worker
	}
	TLSBootstrap struct {
		Enabled bool
		Mode    string
		TTL     time.Duration
		MaxWait time.Duration
	}
	AuthTokens struct {
		PublishRoster bool
	}
	APIServerSettings struct {
		AdditionalDNSSANs       []string
		AdditionalIPAddressSANs []string
	}
	Machine struct {
		InstanceType     string
		RootVolume       Volume
		Subnets          []SubnetRef
		SecurityGroupIDs []string
		IAM              IAM
		CustomFiles      []CustomFile
	}
	Volume struct {
		Size int
		Type string
	}
	SubnetRef struct {
		Name string
	}
	IAM struct {
		Role IAMRole
	}
	IAMRole struct {
		ManagedPolicies []ManagedPolicy
	}
	ManagedPolicy struct {
		ARN string
	}
	CustomFile struct {
		Path        string
		Content     string
		Credential  string
		Permissions string
	}
	Etcd struct {
		Count      int
		DataVolume Volume
		EtcdSoftware
		Machine
	}
	Controller struct {
		Count      int
		NodeLabels map[string]string
		Machine
	}
	Worker struct {
		NodePools []NodePool
	}
	NodePool struct {
		Name             string
		Count            int
		AutoScalingGroup AutoScalingGroup
		Autoscaling      Autoscaling
		NodeLabels       map[string]string
		Taints           []Taint
		Machine
	}
	AutoScalingGroup struct {
		MinSize                            int
		MaxSize                            int
		RollingUpdateMinInstancesInService int
	}
	Autoscaling struct {
		ClusterAutoscaler Switch
	}
	Switch struct {
		Enabled bool
	}
	Taint struct {
		Key    string
		Value  string
		Effect string
	}
	Network struct {
		AvailabilityZone            string
		AvailabilityZones           []string
		VPCCIDR                     string
		VPC                         VPC
		Subnets                     []Subnet
		APILoadBalancer             APILoadBalancer
		HostedZoneID                string
		APIAccessAllowedSourceCIDRs []string
		SSHAccessAllowedSourceCIDRs []string
		KeyName                     string
		StackTags                   map[string]string
	}
	VPC struct {
		ID string
	}
	Subnet struct {
		Name             string
		ID               string
		AvailabilityZone string
		Private          bool
	}
	APILoadBalancer struct {
		Private bool
	}
	Zone struct {
		Name                    string
		PrivateCIDR, PublicCIDR string
	}
	Software struct {
		KubernetesVersion  string
		PodCIDR            string
		Containerd         Containerd
		Mirrors            Mirrors
		Checksums          map[string]string
		ImageRepository    string
		KubeProxy          KubeProxy
		KubeDNS            KubeDNS
		OIDC               OIDC
		APIServerFlags     map[string]string
		ControllerFlags    map[string]string
		KubeSchedulerFlags map[string]string
		KubeletFlags       map[string]string
	}
	EtcdSoftware struct {
		Version string
		Flags   map[string]string
	}
	Containerd struct {
		Version      string
		SandboxImage string
	}
	Mirrors struct {
		Kubernetes string
		Etcd       string
		Containerd string
	}
	KubeProxy struct {
		Enabled bool
		Flags   map[string]string
	}
	KubeDNS struct {
		Enabled  bool
		Version  string
		Replicas int
	}
	OIDC struct {
		IssuerURL     string
		ClientID      string
		UsernameClaim string
		GroupsClaim   string
	}
	Spec struct {
		Cluster             string
		Wrapping            Wrapping
		Algorithm           pki.Algorithm
		CALifetime          time.Duration
		LeafLifetime        time.Duration
		APIHosts, EtcdHosts []string
		Bootstrap           credentials.BootstrapMode
		PublishRoster       bool
		Custom              map[string][]credentials.Role
	}
	Wrapping struct {
		KMSKeyARNs         []string
		RecoveryRecipients []string
	}
)
