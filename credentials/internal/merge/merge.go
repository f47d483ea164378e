// Package merge merges two branches' versions of a sealed file.
//
// The base that git names is not always the last version that both sides had. After a squash merge or a cherry-pick
// it is older, and a side that equals it may have undone something that the other still has. In a revert or a
// cherry-pick it is not an ancestor of both sides at all. So the files' own histories decide how far it is believed.
package merge

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast-k8s/holdfast/credentials/internal/catalog"
	"github.com/holdfast-k8s/holdfast/credentials/internal/history"
	"github.com/holdfast-k8s/holdfast/credentials/internal/sealed"
	"github.com/holdfast-k8s/holdfast/credentials/internal/vault"
	"github.com/holdfast-k8s/holdfast/credentials/tokens"
)

// side is one version of the file. The base has no file if both branches added it.
type side struct {
	label   string
	file    *sealed.File
	history history.History
	// rows are set once tokens.csv is decrypted.
	rows []tokens.Row
}

func (s side) sameContent(other side) bool {
	return s.file != nil && other.file != nil && s.file.Fingerprint == other.file.Fingerprint
}

// descendsFrom reports whether s is the other side, or came from it.
func (s side) descendsFrom(other side) bool {
	return s.history.Covers(other.history) && (s.sameContent(other) || !other.history.Covers(s.history))
}

// sameVersion reports whether the two differ at most in whom they are sealed to.
func (s side) sameVersion(other side) bool { return s.descendsFrom(other) && other.descendsFrom(s) }

type merger struct{ base, ours, theirs side }

// forward reports whether both sides descend from the base, as in a real merge.
func (m merger) forward() bool { return m.ours.descendsFrom(m.base) && m.theirs.descendsFrom(m.base) }

// baseIsLatest reports whether the sides have shared nothing since the base.
func (m merger) baseIsLatest() bool {
	return m.base.history.Covers(history.Shared(m.ours.history, m.theirs.history))
}

// Sealed merges two versions of a sealed file. base is empty if both sides added it. Only tokens.csv is merged by
// content, which needs the vault's key.
func Sealed(ctx context.Context, v *vault.Vault, base, ours, theirs []byte) (merged []byte, notices []string, err error) {
	m, err := parse(base, ours, theirs)
	if err != nil {
		return nil, nil, err
	}
	a, file := v.Catalog.Asset(m.ours.file.Name), m.pick()
	switch {
	case file != nil:
	case a.Kind == catalog.KindTokens:
		file, notices, err = m.mergeTokens(ctx, v, a)
	default:
		err = fmt.Errorf("both sides changed %s, differently; take one with `git checkout --ours` or `--theirs`, "+
			"and if the other is deployed, update with --allow-rollback", a.Name)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot merge %s: %w", a.Path(), err)
	}
	return file.Bytes(), notices, nil
}

func parse(base, ours, theirs []byte) (merger, error) {
	sides := []side{{label: "BASE"}, {label: "OURS"}, {label: "THEIRS"}}
	for i, data := range [][]byte{base, ours, theirs} {
		if i == 0 && len(data) == 0 {
			continue
		}
		file, err := sealed.Parse(data)
		if err != nil {
			return merger{}, fmt.Errorf("%s: %w; give the three versions of one .enc file, as git does", sides[i].label, err)
		}
		sides[i].file, sides[i].history = file, history.Of(file)
	}
	m := merger{sides[0], sides[1], sides[2]}
	if name := m.ours.file.Name; m.theirs.file.Name != name || m.base.file != nil && m.base.file.Name != name {
		return m, errors.New("BASE, OURS and THEIRS are different secrets; give three versions of one")
	}
	return m, nil
}

// pick returns the result if that is one side's content, and otherwise nil.
func (m merger) pick() *sealed.File {
	withBothHistories := func(s side) *sealed.File {
		file := *s.file
		file.Supersedes = history.Union(m.ours.file.Versions(), m.theirs.file.Versions())
		return &file
	}
	switch {
	case m.theirs.sameVersion(m.base) || m.forward() && m.ours.descendsFrom(m.theirs):
		return m.ours.file
	case m.ours.sameVersion(m.base) || m.forward() && m.theirs.descendsFrom(m.ours):
		return m.theirs.file
	case m.ours.sameContent(m.theirs):
		return withBothHistories(m.ours)
	// A tokens.csv that is back at the base's content may still have revoked a token that only the other side has.
	case !m.forward() || !m.baseIsLatest() || m.ours.file.Name == catalog.Tokens:
		return nil
	case m.theirs.sameContent(m.base):
		return withBothHistories(m.ours)
	case m.ours.sameContent(m.base):
		return withBothHistories(m.theirs)
	}
	return nil
}
