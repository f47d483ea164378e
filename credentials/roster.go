package credentials

import (
	"context"
	"fmt"
	"slices"

	"github.com/holdfast-k8s/holdfast/credentials/internal/history"
	"github.com/holdfast-k8s/holdfast/credentials/internal/text"
	"github.com/holdfast-k8s/holdfast/credentials/tokens"
)

// RosterPath is the committed list of the users in tokens.csv.
const RosterPath = Dir + "/tokens.roster"

const rosterRemedy = "delete it and run `holdfast render stack`, which lists the sealed users afresh"

// Roster returns the published roster, or nil. Nothing but VerifyRoster vouches for it.
func (s *Store) Roster() ([]byte, error) {
	if change, changed := s.vault.Changed(RosterPath); changed || !s.spec.PublishRoster || !s.vault.Has(RosterPath) {
		return change.Data, nil
	}
	data, err := s.vault.ReadFile(RosterPath)
	if err != nil {
		return nil, err
	}
	if line := text.ConflictLine(data); line > 0 {
		return nil, fmt.Errorf("%s:%d: %w; %s", RosterPath, line, text.ErrConflict, rosterRemedy)
	}
	return text.Clean(data), nil
}

// KnownUsers returns the users' names from the roster or else from tokens.csv, and none if neither can be read.
func (s *Store) KnownUsers(ctx context.Context) (names []string) {
	roster, _ := s.Roster()
	rows, err := tokens.ParseRoster(roster)
	if roster == nil || err != nil {
		rows, _ = s.Tokens(ctx)
	}
	for _, row := range rows {
		names = append(names, row.User)
	}
	return slices.Compact(names)
}

// VerifyRoster checks that the roster, if one is published, lists exactly what tokens.csv holds.
func (s *Store) VerifyRoster(ctx context.Context) error {
	if !s.spec.PublishRoster {
		return nil
	}
	published, err := s.Roster()
	if err != nil {
		return err
	}
	if published == nil {
		return fmt.Errorf("%s is missing; run `holdfast render stack`", RosterPath)
	}
	actual, err := s.actualRoster(ctx)
	if err != nil {
		return err
	}
	// Entries are compared rather than bytes, because an earlier holdfast wrote some names differently.
	if differences, err := tokens.CompareRosters(published, actual); err != nil || len(differences) > 0 {
		return fmt.Errorf("%s does not match %s, so a review of it proves nothing; %s", RosterPath, s.catalog.Asset(Tokens).Path(), rosterRemedy)
	}
	return nil
}

func (s *Store) actualRoster(ctx context.Context) ([]byte, error) {
	rows, err := s.Tokens(ctx)
	return tokens.Roster(s.vault.FingerprintKey(), rows), err
}

// rosterOutdated tells what it can without a key. A merge can leave a removed row in the roster, because git merges
// that file by itself when one side's has returned to the base's.
func (s *Store) rosterOutdated() bool {
	if !s.spec.PublishRoster || !s.vault.Has(RosterPath) {
		return s.spec.PublishRoster != s.vault.Has(RosterPath)
	}
	roster, _ := s.Roster() // its faults are reported when it is rendered
	return tokens.RosterLists(roster, history.Of(s.vault.Sealed(s.catalog.Asset(Tokens))).Removals())
}

func (s *Store) updateRoster(ctx context.Context) error {
	switch _, resealed := s.vault.Changed(s.catalog.Asset(Tokens).Path()); {
	case !s.spec.PublishRoster && s.vault.Has(RosterPath):
		s.vault.Write(RosterPath, nil)
	case s.spec.PublishRoster && (resealed || s.rosterOutdated()):
		roster, err := s.actualRoster(ctx)
		if err != nil {
			return err
		}
		s.vault.WriteIfDifferent(RosterPath, roster)
	}
	return nil
}
