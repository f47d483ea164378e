package deploy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-k8s/holdfast/credentials"
	"github.com/holdfast-k8s/holdfast/render/internal/cfn"
	"github.com/holdfast-k8s/holdfast/render/internal/layout"
	"github.com/holdfast-k8s/holdfast/render/plan"
)

// Options says what an update may do.
type Options struct {
	// Create permits a stack that does not exist yet, and Modify one that does.
	Create, Modify bool
	// AllowRollback permits credentials that do not descend from the deployed ones.
	AllowRollback bool

	// UpgradeAgent deploys the local agent, where otherwise the stack keeps the one it has. That is looked for in
	// AgentBinary, a file or a directory, and then in ProgramDir.
	UpgradeAgent            bool
	AgentBinary, ProgramDir string
	// NodeTimeout limits the wait for running nodes to install a change, once the stack has it. 0 is DefaultNodeTimeout.
	NodeTimeout time.Duration
}

// Update is a checked deploy that has written nothing yet.
type Update struct {
	// Plan is nil if the update is Running.
	Plan *plan.Plan
	// Running says that the stack is already applying this very release, so that there is only Wait left to do.
	Running bool

	stack   *Stack
	release Release
	options Options
	// current and deployed are nil if there is no stack yet.
	current          *state
	local, deployed  *Deployment
	bucket           *bucket
	record, template object
	// changesStack is false if the bucket alone needs mending.
	changesStack bool
	// additions are new to the bucket. overwrites are bundles that the deployed template may point at.
	additions, overwrites []object
	before, after         *cfn.Template
	operation             *operation
	// agents has the SHA-256 of the agents to deploy by architecture, and agentPrograms those that were read from disk.
	agents        map[string]string
	agentPrograms map[string][]byte
	// retried has the ETag of each failed status that predates this run, by instance.
	retried map[string]string
}

// Prepare plans a release and refuses one that is unsafe. It only reads. If the release is what is deployed, that
// takes three calls.
func (s *Stack) Prepare(ctx context.Context, release Release, options Options) (*Update, error) {
	u := &Update{stack: s, release: release, options: options, bucket: s.bucket(release.Bucket, release.KeyPrefix)}
	var err error
	if u.local, err = release.deployment(); err != nil {
		return nil, err
	}
	if u.record, err = u.local.record(release.KeyPrefix); err != nil {
		return nil, fmt.Errorf("packing credentials/: %w", err)
	}
	if u.template, err = release.template(); err != nil {
		return nil, err
	}
	u.current, err = s.existing(ctx)
	switch {
	case errors.Is(err, ErrNoStack) && options.Create:
	case errors.Is(err, ErrNoStack):
		return nil, fmt.Errorf("%w; create it with `holdfast up`", err)
	case err != nil:
		return nil, err
	case u.current.advancing() && u.current.recordURL() == u.bucket.url(u.record.key):
		if err := u.chooseAgents(); err != nil || !u.keepsAgents() {
			return nil, cmp.Or(err, u.current.checkUsable())
		}
		u.Running, u.operation = true, s.attach(u.current)
		return u, nil
	case u.current.checkUsable() != nil:
		return nil, u.current.checkUsable()
	case !options.Modify:
		return nil, fmt.Errorf("the stack %s exists already; change it with `holdfast update`", s.name)
	default:
		if err := u.readDeployed(ctx, options); err != nil {
			return nil, err
		}
	}

	var before plan.Rendering
	if u.deployed != nil {
		before = u.deployed.Rendering
	}
	if u.Plan, err = plan.Compare(before, release.Rendering); err != nil {
		return nil, err
	}
	if err := u.chooseAgents(); err != nil {
		return nil, err
	}
	u.planAgents()
	u.changesStack = u.changesStack || u.Plan.Changed
	if err := u.findUploads(ctx); err != nil {
		return nil, err
	}
	if err := u.findAgentUploads(); err != nil {
		return nil, err
	}
	if u.changesStack {
		if err := u.check(ctx, before); err != nil {
			return nil, err
		}
	}
	return u, nil
}

func (u *Update) readDeployed(ctx context.Context, options Options) (err error) {
	u.deployed = new(*u.local)
	if url := u.current.recordURL(); url != u.bucket.url(u.record.key) {
		u.changesStack = true
		if u.deployed, err = u.predecessor(ctx, url, options.AllowRollback); err != nil {
			return err
		}
	}
	u.deployed.Rendering.Stack, err = u.stack.template(ctx, u.current)
	if bytes.Equal(u.deployed.Rendering.Stack, u.template.content) {
		u.deployed.Rendering.Stack = u.release.Rendering.Stack // equal bytes spare the plan a second evaluation
	}
	return err
}

// predecessor reads the deployed record, and checks that the release may follow it.
func (u *Update) predecessor(ctx context.Context, url string, allowRollback bool) (*Deployment, error) {
	bucket, key := layout.SplitURL(url)
	if home := layout.URL(bucket, string(layout.PrefixOfRecord(key))); bucket != "" && home != u.bucket.url(u.bucket.prefix) {
		// Roles would lose the old prefix while groups that have not rolled yet still boot from it.
		return nil, fmt.Errorf("s3URI cannot change once the cluster is deployed; set it back to %s",
			strings.TrimSuffix(home, "/"+u.stack.name+"/"))
	}
	deployed, err := u.stack.readRecord(ctx, url)
	if errors.Is(err, errNoRecord) && allowRollback {
		return &Deployment{}, nil
	}
	if err != nil {
		return nil, err
	}
	if err = deployed.CheckSuccessor(u.release.Credentials); errors.Is(err, credentials.ErrStale) && allowRollback {
		return deployed, nil
	}
	return deployed, err
}

func (u *Update) findUploads(ctx context.Context) error {
	var bundles []object
	for _, key := range slices.Sorted(maps.Keys(u.release.Bundles)) {
		bundles = append(bundles, object{key, u.release.Bundles[key]})
	}
	// One page is all that an update with nothing to do spends on looking for lost objects.
	if err := u.bucket.listPage(ctx); err != nil {
		return err
	}
	if !u.changesStack && !u.bucket.lacks(u.record) && !slices.ContainsFunc(bundles, u.bucket.lacks) {
		return nil
	}
	if err := u.bucket.listAll(ctx); err != nil {
		return err
	}

	if _, exists := u.bucket.etags[u.record.key]; !exists {
		u.additions = append(u.additions, u.record)
	}
	if u.changesStack && u.bucket.lacks(u.template) {
		u.additions = append(u.additions, u.template)
	}
	for _, bundle := range bundles {
		_, exists := u.bucket.etags[bundle.key]
		switch {
		case !u.bucket.lacks(bundle):
		case exists && u.deployed != nil:
			u.overwrites = append(u.overwrites, bundle)
		default:
			u.additions = append(u.additions, bundle)
		}
	}
	return nil
}

// Pending tells whether Apply has anything to do. It can with an empty plan: ciphertext may have changed, or a
// secret that no node holds.
func (u *Update) Pending() bool { return u.changesStack || u.Uploads() > 0 }

// Uploads returns how many objects Apply will write.
func (u *Update) Uploads() int { return len(u.additions) + len(u.overwrites) }

// Permit fails if the update replaces or deletes a group, or a resource outside the groups, that is not named.
func (u *Update) Permit(names []string) error {
	var refused []string
	for name, action := range u.Plan.Disruptions() {
		if !slices.Contains(names, name) {
			refused = append(refused, string(action)+" "+name)
		}
	}
	if refused == nil {
		return nil
	}
	return fmt.Errorf("this update would %s, which --allow-replace does not allow; if that is meant, pass "+
		"--allow-replace %s", strings.Join(refused, ", "), u.Permission())
}

// Permission returns the narrowest value of --allow-replace that permits the update.
func (u *Update) Permission() string {
	var names []string
	for name := range u.Plan.Disruptions() {
		names = append(names, name)
	}
	return cmp.Or(strings.Join(names, ","), "none")
}
