package credentials

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/holdfast-k8s/holdfast/credentials/internal/catalog"
	"github.com/holdfast-k8s/holdfast/credentials/internal/issue"
	"github.com/holdfast-k8s/holdfast/credentials/internal/kmssigner"
	"github.com/holdfast-k8s/holdfast/credentials/pki"
	"github.com/holdfast-k8s/holdfast/fingerprint"
)

// Roots returns, in PEM, the root above a CA and, during a rotation to another root, that one too.
func (s *Store) Roots(name string) ([]byte, error) {
	ca, err := s.authority(name)
	if err != nil {
		return nil, err
	}
	if !s.vault.Exists(ca.Public()) {
		return nil, s.vault.Unavailable(ca.Public())
	}
	roots := s.rootsAbove(ca)
	if roots == nil {
		return nil, fmt.Errorf("%s names no root above it; `holdfast credentials cat %s` prints what clients must trust", ca.Public().Path(), ca.Public().Name)
	}
	return pki.EncodeCertificates(roots...), nil
}

func (s *Store) rootsAbove(cas ...*catalog.Row) (roots []*x509.Certificate) {
	for _, ca := range cas {
		for _, a := range []catalog.Asset{ca.Public(), ca.Assets(true)[0]} {
			chain := s.vault.Public(a).Certificates
			if top := len(chain) - 1; top > 0 && pki.IsRoot(chain[top]) && !slices.ContainsFunc(roots, chain[top].Equal) {
				roots = append(roots, chain[top])
			}
		}
	}
	return roots
}

// rootedIssuer returns the issuer for work that may make a CA. It calls the root's KMS key only if that happens.
func (s *Store) rootedIssuer(ctx context.Context) issue.Issuer {
	issuer := s.issuer
	if s.spec.Root.KMSKeyARN != "" && !s.rehearsing {
		issuer.Root = sync.OnceValues(func() (pki.Authority, error) {
			root, err := s.openRoot(ctx)
			if err != nil {
				err = fmt.Errorf("rootCA: %w", err)
			}
			return root, err
		})
	}
	return issuer
}

func (s *Store) openRoot(ctx context.Context) (pki.Authority, error) {
	key, err := s.rootKey(ctx)
	if err != nil {
		return pki.Authority{}, err
	}
	known := s.rootsAbove(s.catalog.Authorities()...)
	if s.spec.Root.Certificate != "" {
		if known, err = pki.ParseCertificates([]byte(s.spec.Root.Certificate)); err != nil {
			return pki.Authority{}, err
		}
	}
	switch i := slices.IndexFunc(known, func(c *x509.Certificate) bool { return pki.Certifies(c, key.Public()) }); {
	case i >= 0:
		return pki.Authority{Certificate: known[i], Key: key}, nil
	case s.spec.Root.Certificate != "":
		return pki.Authority{}, fmt.Errorf("the certificate is not that of %s; correct one of the two", s.spec.Root.KMSKeyARN)
	case known != nil:
		s.notef("Warning: the key of rootCA is not that of %q, so clients that trust only that root will need the new one; "+
			"`holdfast ca root` prints both.", known[0].Subject)
	}
	// The name follows from the key, so a client that trusts one project's copy of the root accepts every project's CAs.
	info, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return pki.Authority{}, err
	}
	return pki.NewRoot(s.options.Rand, s.options.Now(), "holdfast root "+fingerprint.Of(info).String()[:16], key)
}

func (s *Store) rootKey(ctx context.Context) (crypto.Signer, error) {
	arn := s.spec.Root.KMSKeyARN
	parts := strings.Split(arn, ":")
	if len(parts) < 6 || s.options.Access.KMS == nil {
		return nil, fmt.Errorf("no KMS client serves %s", arn)
	}
	client, err := s.options.Access.KMS(ctx, parts[3])
	if err != nil {
		return nil, err
	}
	signing, ok := client.(kmssigner.Client)
	if !ok {
		return nil, errors.New("the KMS client lacks GetPublicKey and Sign; use the SDK's")
	}
	return kmssigner.New(ctx, signing, arn)
}
