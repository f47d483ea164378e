package credentials

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-k8s/holdfast/credentials/internal/canonical"
	"github.com/holdfast-k8s/holdfast/credentials/internal/catalog"
	"github.com/holdfast-k8s/holdfast/credentials/internal/issue"
	"github.com/holdfast-k8s/holdfast/credentials/pki"
)

// GenerateOptions say where a cluster's first credentials come from.
type GenerateOptions struct {
	// GenerateCA permits making CAs. Giving OwnCA permits it too, for the other two.
	GenerateCA bool
	OwnCA      *OwnCA
	// CommonName, if set, names a cluster CA that is generated.
	CommonName string
	// Import has existing assets to start from, by name. None may exist in the store yet.
	Import map[string][]byte
	// AcceptPlaintext is as for SealEdits.
	AcceptPlaintext []string
}

// Generate creates the assets that never existed, seals edits, and reissues certificates whose settings changed.
// It replaces no key and no token.
func (s *Store) Generate(ctx context.Context, options GenerateOptions) error {
	if err := s.prepare(ctx, options); err != nil {
		return err
	}
	if err := s.importAssets(ctx, options); err != nil {
		return err
	}
	if err := s.SealEdits(ctx, options.AcceptPlaintext); err != nil {
		return err
	}
	if err := s.Check(); err != nil {
		return err
	}
	s.noteOtherAlgorithms()
	var fresh []issue.Order
	var partial []*catalog.Row
	for _, r := range s.catalog.Rows {
		switch hasKey, hasPublic := s.vault.Exists(r.Secret()), s.vault.Exists(r.Public()); {
		case !r.Needed || r.Kind == catalog.TokensRow:
		case !hasKey && !hasPublic && r.Name == CA:
			fresh = append(fresh, issue.Order{Row: r, CAName: options.CommonName})
		case !hasKey && !hasPublic:
			fresh = append(fresh, issue.Order{Row: r})
		case !hasKey:
			return fmt.Errorf("%s has no key; put it in %s, or delete the certificate", r.Public().Path(), r.Secret().PlaintextPath())
		case !hasPublic && r.Kind == catalog.AuthorityRow:
			return fmt.Errorf("%s has no certificate; put it in %s", r.Secret().Path(), r.Public().Path())
		case !hasPublic || r.Kind == catalog.LeafRow && s.issuer.Due(r) != "":
			partial = append(partial, r)
		}
	}
	if len(fresh)+len(partial) == 0 {
		return nil
	}
	if err := s.vault.Unlock(ctx); err != nil {
		return err
	}
	if err := s.rootedIssuer(ctx).Create(fresh...); err != nil {
		return err
	}
	for _, order := range fresh {
		s.notef("Created %s.", order.Row.Name)
	}
	for _, r := range partial {
		if err := s.makePublicHalf(r); err != nil {
			return err
		}
	}
	return nil
}

// makePublicHalf supplies the certificate or public key for a private key that exists.
func (s *Store) makePublicHalf(r *catalog.Row) error {
	switch {
	case r.Kind == catalog.SigningKeyRow:
		return s.vault.DerivePublicKey(r.Secret())
	case s.vault.Exists(r.Public()):
		s.notef("Reissued %s: %s.", r.Public().Name, s.issuer.Due(r))
	default:
		s.notef("Issued %s.", r.Public().Name)
	}
	return s.issuer.Certify(r)
}

// prepare refuses what it can before anything calls KMS or creates a local key.
func (s *Store) prepare(ctx context.Context, options GenerateOptions) error {
	if _, err := s.copies.All(); err != nil {
		return err
	}
	for _, r := range s.catalog.Authorities() {
		if !s.vault.NeverExisted(r.Secret()) {
			continue
		}
		if err := s.checkUnrequested(r); err != nil {
			return err
		}
		if !options.GenerateCA && options.OwnCA == nil {
			return fmt.Errorf("%s does not exist; restore it from git or, for a new cluster, pass --generate-ca, "+
				"or --ca-cert-path and --ca-key-path", r.Secret().Path())
		}
	}
	return s.ensureKeyring(ctx)
}

func (s *Store) ensureKeyring(ctx context.Context) error {
	if s.vault.Ring != nil {
		return s.checkKeyring()
	}
	return s.vault.Create(ctx, s.options.Rand, s.spec.Cluster, s.spec.Wrapping)
}

func (s *Store) importAssets(ctx context.Context, options GenerateOptions) error {
	if options.OwnCA != nil {
		if err := s.importCA(ctx, options.OwnCA.ca); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(options.Import)) {
		if err := s.importAsset(ctx, s.catalog.Asset(name), options.Import[name]); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) importCA(ctx context.Context, own issue.CA) error {
	ca := s.catalog.Row(CA)
	current := s.vault.Public(ca.Public()).Certificates
	if current == nil && s.vault.Listed(ca.Public()) || current != nil && !current[0].Equal(own.Chain[0]) {
		return fmt.Errorf("%s is another CA, and is never overwritten; to move to yours, run `holdfast rotate ca` with the same flags",
			ca.Public().Path())
	}
	if err := s.vault.Unlock(ctx); err != nil {
		return err
	}
	return s.issuer.Import(ca, false, own)
}

func (s *Store) importAsset(ctx context.Context, a catalog.Asset, data []byte) error {
	if s.vault.Exists(a) || s.vault.Listed(a) {
		return fmt.Errorf("%s exists, and is never overwritten", a.Path())
	}
	if a.IsSecret() {
		_, err := s.Set(ctx, a.Name, a.Name, data)
		return err
	}
	file, err := canonical.ParsePublic(a, data)
	if err != nil {
		return fmt.Errorf("%s: %w", a.Name, err)
	}
	s.vault.PutPublic(a, file)
	return nil
}

func (s *Store) noteOtherAlgorithms() {
	var others []string
	for _, leaf := range s.catalog.Leaves() {
		if chain := s.vault.Public(leaf.Public()).Certificates; chain != nil && pki.AlgorithmOf(chain[0].PublicKey) != s.spec.Algorithm {
			others = append(others, leaf.Name)
		}
	}
	if len(others) > 0 {
		s.notef("keyAlgorithm is %s, but applies to new keys only; `holdfast rotate NAME` replaces those of %v.", s.spec.Algorithm, others)
	}
}
