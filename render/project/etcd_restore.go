package project

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/holdfast-k8s/holdfast/credentials"
	"github.com/holdfast-k8s/holdfast/credentials/snapshot"
	"github.com/holdfast-k8s/holdfast/render/config"
	"github.com/holdfast-k8s/holdfast/render/deploy"
	"github.com/holdfast-k8s/holdfast/render/live"
)

// RestoreEtcdRequest asks for etcd to be taken back to a snapshot.
type RestoreEtcdRequest struct {
	// Snapshot is its name, or its object's.
	Snapshot string
	// Confirm, if set, is asked before anything changes. Its error stops the restore.
	Confirm func(*config.Cluster, snapshot.Description) error
	// Timeout is how long the members get to prepare. 0 is deploy.DefaultNodeTimeout.
	Timeout time.Duration
}

// RestoreEtcd restores a snapshot, or follows a restore of it that is under way. It writes nothing to the project, and
// deploys none of its pending changes.
func (d Directory) RestoreEtcd(ctx context.Context, request RestoreEtcdRequest) error {
	name := strings.TrimSuffix(path.Base(request.Snapshot), ".age")
	if _, _, ok := live.ParseSnapshotName(name); !ok {
		return fmt.Errorf("%q is not the name of a snapshot; `holdfast etcd snapshots` lists them", request.Snapshot)
	}
	var restore *deploy.Restore
	var cluster *config.Cluster
	var description snapshot.Description
	err := d.Read(ctx, func(p *Project) error {
		etcd, err := d.etcd(ctx, p.Config)
		if err != nil {
			return err
		}
		cluster = p.Config
		if description, err = p.checkSnapshot(ctx, etcd, name); err != nil {
			return err
		}
		if restore, err = etcd.PrepareRestore(ctx, description); errors.Is(err, deploy.ErrNoStack) {
			return fmt.Errorf("%w; create it with `holdfast up`, and then restore", err)
		} else if err != nil {
			return err
		}
		return d.checkDeployedFor(ctx, p, description)
	})
	switch {
	case err != nil:
		return err
	case restore.Running:
		d.notef("%s is being restored already.", name)
		return restore.Wait(ctx)
	case request.Confirm != nil:
		if err := request.Confirm(cluster, description); err != nil {
			return err
		}
	}
	if err := restore.Apply(ctx, request.Timeout); err != nil {
		return err
	}
	return restore.Wait(ctx)
}

// checkSnapshot returns the authentic description of a snapshot whose Secrets the project can decrypt. It reads no
// further: each member checks all of it before any is stopped.
func (p *Project) checkSnapshot(ctx context.Context, etcd *deploy.Etcd, name string) (description snapshot.Description, err error) {
	keys, err := p.snapshotKeys(ctx)
	if err != nil {
		return description, err
	}
	err = keys.open(ctx, etcd, name, func(r *snapshot.Reader) error {
		if description = r.Description; r.RetiredKey {
			p.notef("Warning: %s was sealed with a snapshot key that has since been replaced. If that key leaked, "+
				"whoever can write to the bucket could have made it.", name)
		}
		if r.NoQuorum {
			p.notef("Warning: %s took it while etcd had no quorum, so it may lack the last writes.", r.Member)
		}
		return nil
	})
	if err != nil {
		return description, err
	}
	err = checkReadable(keys.atRest, description)
	if _, lacksKeys := errors.AsType[unreadableError](err); lacksKeys {
		return description, fmt.Errorf("%s cannot be restored: %w. %s", name, err, p.whereKeysAre(ctx, etcd, description))
	}
	return description, err
}

// whereKeysAre names the deployment whose at-rest keys decrypt a snapshot's Secrets.
func (p *Project) whereKeysAre(ctx context.Context, etcd *deploy.Etcd, description snapshot.Description) string {
	const remedy = "add them after the present ones with `holdfast credentials edit " + credentials.EncryptionConfig +
		"`, as docs/etcd.md shows, and restore again"
	taken, _, _ := live.ParseSnapshotName(description.Name)
	url, at, err := etcd.FindDeployment(ctx, taken, func(deployment *deploy.Deployment) bool {
		return p.readsSecrets(ctx, deployment, description)
	})
	switch {
	case err != nil:
		return fmt.Sprintf("The deployments could not be searched for them (%v); find them in git's history, %s", err, remedy)
	case url == "":
		return fmt.Sprintf("No deployment in the bucket has them; find them in git's history from before %s, %s", taken.Format(time.RFC3339), remedy)
	}
	return fmt.Sprintf("The deployment of %s has them, in %s; %s", at.Format(time.RFC3339), url, remedy)
}

// readsSecrets opens a deployment's at-rest config with this project's keys, which include those that `rekey` replaced.
func (p *Project) readsSecrets(ctx context.Context, deployment *deploy.Deployment, description snapshot.Description) bool {
	sealed := deployment.Files[credentials.Dir+"/"+credentials.EncryptionConfig+".enc"]
	config, err := p.Credentials.ReadCopy(ctx, credentials.EncryptionConfig, sealed)
	return err == nil && checkReadable(config, description) == nil
}

// checkDeployedFor holds a snapshot against what runs. Keys that are not deployed yet draw only a warning: controllers
// that must be replaced to get them cannot come up before etcd does.
func (d Directory) checkDeployedFor(ctx context.Context, p *Project, description snapshot.Description) error {
	stack, err := d.stack(ctx, p.Config)
	if err != nil {
		return err
	}
	version := p.Config.Etcd.Version
	if deployed, err := stack.Deployed(ctx); err != nil {
		p.notef("Warning: what is deployed is not known, so this checkout stands for it: %v", err)
	} else {
		if known := deployed.Rendering.InputsOf("etcd-0").Settings["etcd.version"]; known != "" {
			version = known
		}
		if !p.readsSecrets(ctx, deployed, description) {
			p.notef("Warning: the deployed API servers lack keys that its Secrets need. Run `holdfast update` first or, " +
				"if etcd is down, right after the restore.")
		}
	}
	if gap := minorOf(version) - minorOf(description.Etcd); gap < 0 || gap > 1 {
		return fmt.Errorf("%s was taken by etcd v%s, whose data the deployed %s cannot start on; "+
			"restore it on a new stack with that etcd.version, and upgrade from there", description.Name, description.Etcd, version)
	}
	return nil
}

// minorOf returns the 6 of v3.6.5 or 3.6.5.
func minorOf(version string) (minor int) {
	var major int
	_, _ = fmt.Sscanf(strings.TrimPrefix(version, "v"), "%d.%d", &major, &minor) // both sources give full versions
	return minor
}
