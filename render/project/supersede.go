package project

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/holdfast-k8s/holdfast/credentials"
	"github.com/holdfast-k8s/holdfast/credentials/tokens"
	"github.com/holdfast-k8s/holdfast/fingerprint"
	"github.com/holdfast-k8s/holdfast/render/deploy"
	"github.com/holdfast-k8s/holdfast/render/plan"
)

func sealedPath(secret string) string { return credentials.Dir + "/" + secret + ".enc" }

// supersede makes the project, as it is now, a successor of an earlier commit. After `git revert` it is none, because
// the revert also takes back the history by which a deliberate change differs from a stale checkout.
// It is RenderStack otherwise, and its plan starts from that commit.
func (p *Project) supersede(ctx context.Context, ref string) (Rendered, error) {
	commit, err := p.commitOf(ctx, ref)
	if err != nil {
		return Rendered{}, err
	}
	// Otherwise this would also undo whatever the checkout has merely not merged yet.
	if _, err := p.git(ctx, "merge-base", "--is-ancestor", commit, "HEAD"); err != nil {
		return Rendered{}, errors.New("this checkout lacks some of its commits; merge or rebase first")
	}
	base, files, err := p.renderingAt(ctx, commit)
	if err != nil {
		return Rendered{}, err
	}
	lineage := base.Inputs.Lineage
	if lineage == nil {
		return Rendered{}, errors.New("it has no credentials, so there is nothing to supersede")
	}
	users, err := p.sealOver(ctx, files, p.staleSecrets(*lineage))
	if err != nil {
		return Rendered{}, err
	}
	result, err := p.Seal(ctx, nil)
	if err != nil {
		return Rendered{}, err
	}
	if err := p.Credentials.DescendsFrom(*lineage); err != nil {
		return Rendered{}, fmt.Errorf("%w. Keys and certificates cannot be put back; run `git checkout %s -- %s`, "+
			"and go back with `holdfast rotate --back`, `holdfast rekey` or `holdfast renew`", err, ref, credentials.Dir)
	}
	if history := result.Rendering.History; users != nil || plan.Undone(base, result.Rendering, nil) != nil {
		both := plan.History{}
		maps.Copy(both, base.History)
		maps.Copy(both, history)
		result.Rendering.History = both.Extended(base.Inputs, result.Rendering.Inputs, users)
	}
	result.unlisted = false
	changes, err := result.PlanFrom(base)
	return Rendered{Result: result, Plan: changes}, errors.Join(err, p.queueRendered(result))
}

// staleSecrets names the secrets that do not descend from the version in other.
func (p *Project) staleSecrets(other credentials.Lineage) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(other.Secrets)), func(name string) bool {
		one := p.Credentials.Lineage()
		one.Secrets, one.TokenHistory = map[string]credentials.Version{name: other.Secrets[name]}, other.TokenHistory
		return !deploy.IsOnlyStale(p.Credentials.DescendsFrom(one))
	})
}

// sealOver seals the present content of secrets as a change to the versions in base, and returns the users whom
// that changes.
func (p *Project) sealOver(ctx context.Context, base fs.FS, secrets []string) (users []tokens.RosterChange, err error) {
	if len(secrets) == 0 {
		return nil, nil
	}
	files, err := p.Credentials.Committed()
	if err != nil {
		return nil, err
	}
	contents := map[string][]byte{}
	for _, name := range secrets {
		// A secret that the revert removed, such as the first tokens.csv, becomes empty.
		if files[sealedPath(name)] != nil {
			if contents[name], err = p.Credentials.Read(ctx, name); err != nil {
				return nil, err
			}
		}
		if files[sealedPath(name)], err = fs.ReadFile(base, sealedPath(name)); err != nil {
			return nil, err
		}
	}
	store, err := p.storeOf(files)
	if err != nil {
		return nil, err
	}
	if slices.Contains(secrets, credentials.Tokens) {
		if users, err = changedUsers(ctx, store, p.Credentials); err != nil {
			return nil, err
		}
	}
	for _, name := range secrets {
		if _, err := store.SetWith(ctx, name, sealedPath(name), contents[name], credentials.EditOptions{AllowEmpty: true, Revive: true}); err != nil {
			return nil, err
		}
		// Where the content is the same, the store has nothing to write, and base's file is the result.
		p.workspace.queue(sealedPath(name), files[sealedPath(name)])
		p.notef("Sealed %s as a successor of the version that it undoes.", name)
	}
	p.Credentials = store
	return users, nil
}

// storeOf opens credentials that are not on disk.
func (p *Project) storeOf(files map[string][]byte) (*credentials.Store, error) {
	fsys, err := inMemory(files)
	if err != nil {
		return nil, err
	}
	return credentials.Open(fsys, p.Config.CredentialSpec(), credentials.Options{Access: p.options.Access, Now: p.options.Now, Rand: p.options.Rand})
}

// changedUsers decrypts two versions of tokens.csv, and says how their users differ.
func changedUsers(ctx context.Context, before, after *credentials.Store) ([]tokens.RosterChange, error) {
	var rosters [2][]byte
	for i, store := range []*credentials.Store{before, after} {
		rows, err := store.Tokens(ctx)
		if err != nil {
			return nil, err
		}
		rosters[i] = tokens.Roster(nil, rows)
	}
	return tokens.CompareRosters(rosters[0], rosters[1])
}

// nameReturningUsers completes the plan of an update that may give a revoked user their token again. Without a roster
// that takes the key. A rollback is refused without it; any other such change was accepted by name when it was sealed.
func (p *Project) nameReturningUsers(ctx context.Context, update *deploy.Update) error {
	deployed := update.Deployed()
	if deployed == nil || update.Plan.Roster != nil || deployed.Files[sealedPath(credentials.Tokens)] == nil {
		return nil
	}
	earlier, local := deployed.Lineage(), p.Credentials.Lineage()
	if earlier.Secrets[credentials.Tokens].Fingerprint == local.Secrets[credentials.Tokens].Fingerprint {
		return nil
	}
	rollsBack := slices.Contains(p.staleSecrets(earlier), credentials.Tokens)
	if !rollsBack && !rowMayReturn(earlier.TokenHistory, local.TokenHistory) {
		return nil
	}
	store, err := p.storeOf(deployed.Files)
	if err == nil {
		update.Plan.Roster, err = changedUsers(ctx, store, p.Credentials)
	}
	if err == nil {
		return nil
	}
	err = fmt.Errorf("this change to %s may bring back a revoked token, and naming the users takes the key (%w); "+
		"deploy where the key can be used, or set authTokens.publishRoster", credentials.Tokens, err)
	if !rollsBack {
		p.notef("Warning: %v", err)
		return nil
	}
	return err
}

// rowMayReturn reads two histories of tokens.csv. A row's digest is listed when the row comes and when it goes, so a
// third time is a return. Without the key that looks the same as a fingerprint that the file has had three times.
func rowMayReturn(earlier, later []fingerprint.Fingerprint) bool {
	counts, added := map[fingerprint.Fingerprint]int{}, map[fingerprint.Fingerprint]int{}
	for _, digest := range earlier {
		added[digest]--
	}
	for _, digest := range later {
		counts[digest]++
		added[digest]++
	}
	return slices.ContainsFunc(later, func(digest fingerprint.Fingerprint) bool { return counts[digest] >= 3 && added[digest] > 0 })
}
