package credentials

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/holdfast-k8s/holdfast/credentials/internal/catalog"
	"github.com/holdfast-k8s/holdfast/credentials/internal/rotation"
	"github.com/holdfast-k8s/holdfast/credentials/keyring"
)

// Rotatable names what `rotate --all` replaces. A CA brings its leaves along.
func (s *Store) Rotatable() []string {
	var names []string
	for _, r := range s.catalog.Rows {
		if r.Needed && r.Kind != catalog.LeafRow && r.Kind != catalog.TokensRow && r.Kind != catalog.InternalRow {
			names = append(names, r.Name)
		}
	}
	return names
}

// Resolve returns credentials' names as the table has them, in its order and each once.
func (s *Store) Resolve(names []string) ([]string, error) {
	chosen := map[*catalog.Row]bool{}
	for _, name := range names {
		r, err := s.catalog.Find(name)
		if err != nil {
			return nil, err
		}
		chosen[r] = true
	}
	var resolved []string
	for _, r := range s.catalog.Rows {
		if chosen[r] {
			resolved = append(resolved, r.Name)
		}
	}
	return resolved, nil
}

// FirstRotations returns the first step for each of the resolved names that is not being rotated yet.
func (s *Store) FirstRotations(names []string, options RotateOptions) ([]Rotation, error) {
	return s.rotationsFrom(rotation.None, names, options)
}

// FurtherRotations returns the next step for those of the resolved names that are being rotated and have come least far,
// or with Back furthest, so that all go through their stages together. It returns none if none is being rotated.
func (s *Store) FurtherRotations(names []string, options RotateOptions) ([]Rotation, error) {
	stages := []int{rotation.TrustBoth, rotation.UseNew}
	if options.Back {
		slices.Reverse(stages)
	}
	for _, stage := range stages {
		if steps, err := s.rotationsFrom(stage, names, options); err != nil || steps != nil {
			return steps, err
		}
	}
	return nil, nil
}

func (s *Store) rotationsFrom(stage int, names []string, options RotateOptions) (steps []Rotation, err error) {
	if s.vault.Ring == nil {
		return nil, ErrNoCredentials
	}
	if len(names) > 1 && options.OwnCA != nil && !slices.Contains(names, CA) {
		return nil, errors.New("with several credentials, --ca-cert-path is the successor of ca; rotate another CA by itself")
	}
	for _, name := range names {
		r, own := s.catalog.Row(name), options
		if s.vault.Stage(r) != stage {
			continue
		}
		if len(names) > 1 {
			if name != CA {
				own.OwnCA = nil
			}
			own.GenerateCA = own.GenerateCA && r.Kind == catalog.AuthorityRow && own.OwnCA == nil
		}
		step, err := s.NextRotation(name, own)
		if err != nil {
			return nil, err
		}
		steps = append(steps, step)
	}
	return steps, nil
}

// SetUnderway records in the keyring what `rotate --deploy` has begun or, given nil, that it is over.
func (s *Store) SetUnderway(ctx context.Context, underway *keyring.Underway) error {
	if err := s.vault.Unlock(ctx); err != nil {
		return err
	}
	s.vault.Keys().SetUnderway(underway)
	return nil
}

// CrossSignedUntil returns when a client that trusts only the cluster's previous CA can no longer connect. It is zero
// if such a client cannot connect now.
func (s *Store) CrossSignedUntil() time.Time {
	if leaf := s.issuer.CrossSignedLeaf(s.catalog.Row(CA)); leaf != nil {
		if chain := s.issuer.CrossCertificates(leaf); chain != nil {
			return chain[0].NotAfter.UTC()
		}
	}
	return time.Time{}
}

// EndCrossSigning stops serving the cluster's CA cross-signed, and reports whether it was. It needs no key.
func (s *Store) EndCrossSigning() bool { return s.issuer.EndCrossSigning(s.catalog.Row(CA)) }

// Trusted returns, in PEM, the certificates or public keys that nodes trust for a CA or a signing key: the one in use,
// and then any standby.
func (s *Store) Trusted(name string) ([]byte, error) {
	r, err := s.catalog.Find(name)
	if err := cmp.Or(err, s.Check()); err != nil {
		return nil, err
	}
	if r.Kind != catalog.AuthorityRow && r.Kind != catalog.SigningKeyRow {
		return nil, errors.New(name + " is neither a CA nor a signing key")
	}
	return s.publicContent(r, catalog.Trusted), nil
}
