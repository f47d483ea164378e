package etcd

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/holdfast-k8s/holdfast/credentials/snapshot"
)

const (
	// etcdctl has this member's address and certificates set.
	etcdctl = "/opt/holdfast/bin/etcdctl"
	etcdutl = "/usr/local/bin/etcdutl"
)

// Save writes a snapshot of this member to path, checks it, and describes it.
func (c Cluster) Save(ctx context.Context, path string) (database snapshot.Database, err error) {
	if _, err := run(ctx, etcdctl, "snapshot", "save", path); err != nil {
		return database, err
	}
	// This walks the whole database, and fails on a damaged page.
	status, err := run(ctx, etcdutl, "snapshot", "status", "--write-out=json", path)
	if err != nil {
		return database, err
	}
	var found struct{ Revision int64 }
	if err := json.Unmarshal(status, &found); err != nil {
		return database, fmt.Errorf("etcdutl snapshot status: %w", err)
	}
	version, err := run(ctx, etcdutl, "version")
	if err != nil {
		return database, err
	}
	if database, err = describe(path); err != nil {
		return database, err
	}
	database.Revision = found.Revision
	_, err = fmt.Sscanf(string(version), "etcdutl version: %s", &database.Etcd)
	return database, err
}

// Restore makes a data directory for this member from a snapshot, as one of a new cluster with the given token. That
// cluster's revision is bump above the snapshot's, and it has no history, so every watcher must list again.
func (c Cluster) Restore(ctx context.Context, path, dataDir, token string, bump int64) error {
	peerURL := func(member int) string { return "https://" + net.JoinHostPort(c.Hosts[member], "2380") }
	members := make([]string, len(c.Hosts))
	for i := range members {
		members[i] = Name(i) + "=" + peerURL(i)
	}
	_, err := run(ctx, etcdutl, "snapshot", "restore", path, "--data-dir", dataDir,
		"--name", Name(c.Self), "--initial-advertise-peer-urls", peerURL(c.Self),
		"--initial-cluster", strings.Join(members, ","), "--initial-cluster-token", token,
		"--bump-revision", strconv.FormatInt(bump, 10), "--mark-compacted")
	return err
}

// run returns a program's output. Its error has the last line of the program's log, which is where etcd's give the cause.
func run(ctx context.Context, program string, args ...string) ([]byte, error) {
	var log bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &log
	output, err := cmd.Output()
	if err != nil {
		lines := strings.Split(strings.TrimSpace(log.String()), "\n")
		return nil, fmt.Errorf("%s %s: %w: %s", filepath.Base(program), strings.Join(args[:min(2, len(args))], " "), err, lines[len(lines)-1])
	}
	return output, nil
}
