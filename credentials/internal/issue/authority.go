package issue

import (
	"cmp"
	"crypto"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/holdfast-k8s/holdfast/credentials/internal/canonical"
	"github.com/holdfast-k8s/holdfast/credentials/internal/catalog"
	"github.com/holdfast-k8s/holdfast/credentials/internal/history"
	"github.com/holdfast-k8s/holdfast/credentials/pki"
	"github.com/holdfast-k8s/holdfast/fingerprint"
)

// CA is a root, or an intermediate followed by its chain, with its key.
type CA struct {
	Chain []*x509.Certificate
	Key   crypto.Signer
}

// Authority returns a CA of the vault, ready to sign.
func (i Issuer) Authority(ca *catalog.Row) (pki.Authority, error) {
	if !i.Vault.Exists(ca.Public()) {
		return pki.Authority{}, i.Vault.Unavailable(ca.Public())
	}
	key, err := i.privateKey(ca.Secret())
	return pki.Authority{Certificate: i.Vault.Public(ca.Public()).Certificates[0], Key: key}, err
}

func (i Issuer) createAuthority(order Order, key crypto.Signer) error {
	name := cmp.Or(order.CAName, order.Row.Profile.CommonName)
	if i.Root != nil {
		return i.createIntermediate(order, name, key)
	}
	authority, err := pki.NewAuthority(i.Rand, i.Now(), name, i.CALifetime, key)
	if err != nil {
		return err
	}
	return i.putAuthority(order.Row.Assets(order.Standby), CA{[]*x509.Certificate{authority.Certificate}, key})
}

// createIntermediate stores the CA as an imported one, so that it is not followed by a self-signed one unasked.
func (i Issuer) createIntermediate(order Order, name string, key crypto.Signer) error {
	root, err := i.Root()
	if err != nil {
		return err
	}
	certificate, err := root.IssueIntermediate(i.Rand, i.Now(), name, i.CALifetime, key.Public())
	if err != nil {
		return fmt.Errorf("the root cannot sign %s: %w", order.Row.Name, err)
	}
	return i.Import(order.Row, order.Standby, CA{[]*x509.Certificate{certificate, root.Certificate}, key})
}

// SuccessorName returns a name that tells a new CA from the present one, for people and for clients that pick a
// certificate by its issuer.
func (i Issuer) SuccessorName(ca *catalog.Row) string {
	return ca.Profile.CommonName + "-" + i.Now().UTC().Format("20060102T150405Z")
}

// Import stores a CA that the user brings, and marks it as such.
func (i Issuer) Import(row *catalog.Row, standby bool, ca CA) error {
	pair := row.Assets(standby)
	if !slices.EqualFunc(ca.Chain, i.Vault.Public(pair[0]).Certificates, (*x509.Certificate).Equal) {
		if err := i.tryOut(row, ca); err != nil {
			return err
		}
	}
	return i.putAuthority(pair, ca, history.Imported(ca.Chain[0].RawSubjectPublicKeyInfo))
}

// tryOut issues each of a CA's leaves and throws it away, so that a CA whose limits exclude the cluster is refused
// before any node trusts it.
func (i Issuer) tryOut(row *catalog.Row, ca CA) error {
	authority := pki.Authority{Certificate: ca.Chain[0], Key: ca.Key}
	for _, leaf := range i.Vault.Catalog.Leaves() {
		if leaf.Issuer != row || !leaf.Needed {
			continue
		}
		certificate, err := authority.Issue(i.Rand, i.Now(), leaf.Profile, ca.Key.Public())
		if err != nil {
			return fmt.Errorf("cannot issue %s: %w; give another CA", leaf.Public().Path(), err)
		}
		// Only the API server has clients that may trust a CA further up.
		if row.Name != catalog.CA || len(leaf.Profile.Hosts) == 0 {
			continue
		}
		if err := pki.VerifyChain(certificate, ca.Chain, i.Now()); err != nil {
			return fmt.Errorf("the CA's chain does not allow %s: %w; give another CA or, if no client is to trust that one, "+
				"leave it and those above it out of the file", leaf.Public().Name, err)
		}
	}
	return nil
}

func (i Issuer) putAuthority(pair []catalog.Asset, ca CA, marks ...fingerprint.Fingerprint) error {
	plaintext, err := pki.EncodeKey(ca.Key)
	if err != nil {
		return err
	}
	i.Vault.PutPublic(pair[0], canonical.OfChain(ca.Chain...))
	return i.Vault.Seal(pair[1], plaintext, marks...)
}

// Imported reports whether a CA, given by its key's asset, came from the user. It needs no key.
func (i Issuer) Imported(key catalog.Asset) bool {
	public := i.Vault.Public(key.PublicHalf())
	if public.Certificates == nil {
		return false
	}
	return history.Of(i.Vault.Sealed(key))[history.Imported(public.KeyInfo)] > 0 || !looksGenerated(public.Certificates[0])
}

// looksGenerated reports whether pki.NewAuthority could have made a certificate. It recognises the imported CAs that
// have no mark, because an earlier holdfast sealed them.
func looksGenerated(c *x509.Certificate) bool {
	const extensions = 3 // key usage, basic constraints, key identifier
	return pki.IsRoot(c) && len(c.Subject.Names) == 1 && len(c.Extensions) == extensions &&
		c.KeyUsage == x509.KeyUsageCertSign|x509.KeyUsageDigitalSignature && c.MaxPathLen < 0
}
