package credentials

import (
	"context"
	"io/fs"
	"slices"

	"github.com/holdfast-k8s/holdfast/credentials/keyring"
)

// Change is one file to write or, if Data is nil, to remove.
type Change struct {
	// Path is relative to the project.
	Path string
	Data []byte
	Mode fs.FileMode
	// Plaintext says that Data is a secret, which must never pass through another file.
	Plaintext bool
}

// Changes returns the files to write, by path. Call Settle first.
func (s *Store) Changes() []Change {
	var changes []Change
	for _, change := range s.vault.Changes() {
		changes = append(changes, Change(change))
	}
	return changes
}

// Settle checks the store and adds what follows from its changes: resealing for new holders, the roster, the list
// of assets, and git's allow-list. It needs the key only if there is something to reseal or list.
func (s *Store) Settle(ctx context.Context) error {
	if err := s.Check(); err != nil {
		return err
	}
	for _, a := range s.vault.Existing() {
		if !s.vault.Stale(a) {
			continue
		}
		plaintext, err := s.Read(ctx, a.Name)
		if err == nil {
			err = s.vault.Seal(a, plaintext)
		}
		if err != nil {
			return err
		}
	}
	if err := s.updateRoster(ctx); err != nil {
		return err
	}
	s.vault.Ring.Assets = s.assetList()
	s.vault.WriteIfDifferent(keyring.Path, s.vault.Ring.Bytes())
	s.vault.WriteIfDifferent(gitignorePath, s.wantedGitignore())
	if !s.vault.Has(gitattributesPath) {
		s.vault.Write(gitattributesPath, []byte(gitattributes))
	}
	return s.vault.CheckWritable()
}

// Unsettled says, without a key, which secrets Settle would reseal, and whether it would write the roster or git's files.
func (s *Store) Unsettled() []string {
	var paths []string
	for _, a := range s.vault.Existing() {
		if s.vault.Stale(a) {
			paths = append(paths, a.Path())
		}
	}
	if s.rosterOutdated() {
		paths = append(paths, RosterPath)
	}
	if !s.vault.Holds(gitignorePath, s.wantedGitignore()) {
		paths = append(paths, gitignorePath)
	}
	if !s.vault.Has(gitattributesPath) {
		paths = append(paths, gitattributesPath)
	}
	return paths
}

// assetList keeps an asset that has only its plaintext, since that may not be sealed yet.
func (s *Store) assetList() []string {
	names := slices.DeleteFunc(slices.Clone(s.vault.Ring.Assets), func(name string) bool { return s.vault.Absent(s.catalog.Asset(name)) })
	for _, a := range s.vault.Existing() {
		names = append(names, a.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Committed returns the files of credentials/ that belong in git, changes included, by path in the project. They are
// in canonical form, so every checkout gives the same bytes.
func (s *Store) Committed() (map[string][]byte, error) {
	if err := s.Check(); err != nil {
		return nil, err
	}
	files := map[string][]byte{
		keyring.Path: s.vault.Ring.Bytes(), gitignorePath: s.allowList(), gitattributesPath: []byte(gitattributes),
	}
	for _, a := range s.vault.Existing() {
		if a.IsSecret() {
			files[a.Path()] = s.vault.Sealed(a).Bytes()
		} else {
			files[a.Path()] = s.vault.Public(a).Bytes()
		}
	}
	roster, err := s.Roster()
	if roster != nil {
		files[RosterPath] = roster
	}
	return files, err
}
