package main

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"

	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/backup"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/clock"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/cloud"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/delivery"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/etcd"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/member"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/programs"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/restore"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/services"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/stepdown"
	"github.com/holdfast-k8s/holdfast/credentials/snapshot"
	"github.com/holdfast-k8s/holdfast/render/live"
)

const (
	etcdVolume      = restore.Volume("/var/lib/etcd")
	snapshotKeyPath = "/etc/kubernetes/pki/etcd/snapshot.key"
	// Snapshots pass through the root volume, where they neither fill etcd's nor slow its log.
	backupDir  = "/var/lib/holdfast/backup"
	restoreDir = "/var/lib/holdfast/restore"
)

// etcdJobs returns the jobs of an etcd member. Without etcd.snapshots the pointer gives two of them nothing to do.
func (s settings) etcdJobs(agent *delivery.Agent, aws *cloud.Client) []job {
	if s.Role != "etcd" {
		return nil
	}
	cluster := etcd.Cluster{Hosts: s.EtcdMembers}
	for i := range cluster.Hosts {
		if etcd.Name(i) == s.Group {
			cluster.Self = i
		}
	}
	orders := func() *live.Etcd {
		if pointer := agent.Pointer(); pointer != nil {
			return pointer.Etcd
		}
		return nil
	}
	reporter := &member.Reporter{
		Instance: agent.Instance, Key: agent.Prefix.Member(s.Group), Health: cluster.Health, Put: aws.Put, Clock: agent.Clock, Log: agent.Log,
	}
	backups := &backup.Job{
		Cluster: s.Cluster, Member: s.Group, Instance: agent.Instance, Self: cluster.Self, Prefix: agent.Prefix, WorkDir: backupDir,
		Orders: orders, Keys: snapshotKeys, Report: reporter.Update, Etcd: cluster, Bucket: aws, Clock: agent.Clock, Log: agent.Log,
	}
	restores := &restore.Job{
		Self: cluster.Self, Prefix: agent.Prefix, Volume: etcdVolume, Mounted: etcdVolume.IsMounted, WorkDir: restoreDir,
		Orders: orders, Keys: snapshotKeys, Report: reporter.Update, Etcd: cluster, Bucket: aws, Systemctl: services.Systemctl,
		Rand: rand.Reader, Clock: agent.Clock, Log: agent.Log,
	}
	jobs := []job{reporter.Run, backups.Run, restores.Run}
	if s.Live && len(cluster.Hosts) > 1 {
		jobs = append(jobs, s.etcdMember(agent.Clock, agent.Log).Follow)
	}
	return jobs
}

func (s settings) etcdMember(clock clock.Clock, log *slog.Logger) stepdown.Member {
	return stepdown.Member{
		Count: len(s.EtcdMembers), Etcd: etcd.Gateway{}, Clients: stepdown.Firewall{Run: programs.Run}, Clock: clock, Log: log,
	}
}

// snapshotKeys reads the file each time, since a delivery may have added a key.
func snapshotKeys() (snapshot.Keys, error) {
	text, err := os.ReadFile(snapshotKeyPath)
	if err != nil {
		return nil, err
	}
	keys, err := snapshot.ParseKeys(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", snapshotKeyPath, err)
	}
	return keys, nil
}
