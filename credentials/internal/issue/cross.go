package issue

import (
	"bytes"
	"crypto/x509"
	"slices"

	"github.com/holdfast-k8s/holdfast/credentials/internal/canonical"
	"github.com/holdfast-k8s/holdfast/credentials/internal/catalog"
	"github.com/holdfast-k8s/holdfast/credentials/pki"
)

// maxCrossCertificates keeps a served chain within what every TLS library accepts, however often the CA is rotated.
const maxCrossCertificates = 3

// CrossSignedLeaf returns the leaf of a CA that is served with cross certificates, or nil.
func (i Issuer) CrossSignedLeaf(ca *catalog.Row) *catalog.Row {
	rows := i.Vault.Catalog.Rows
	if at := slices.IndexFunc(rows, func(r *catalog.Row) bool { return r.Issuer == ca && r.CrossSigned && i.Vault.Exists(r.Public()) }); at >= 0 {
		return rows[at]
	}
	return nil
}

// CrossCertificates returns those that are stored after a leaf: the CA signed by the one before it, then that one by
// its own predecessor, and so on. It needs no key and no clock.
func (i Issuer) CrossCertificates(leaf *catalog.Row) []*x509.Certificate {
	if !leaf.CrossSigned || !i.Vault.Exists(leaf.Public()) {
		return nil
	}
	return i.linking(leaf, i.Vault.Public(leaf.Public()).Certificates[1:])
}

// linking returns the candidates that lead, each to the next, from a leaf's CA to earlier ones.
func (i Issuer) linking(leaf *catalog.Row, candidates []*x509.Certificate) (chain []*x509.Certificate) {
	own := i.Vault.Public(leaf.Issuer.Public())
	for _, c := range candidates {
		links := len(chain) == 0 && bytes.Equal(c.RawSubjectPublicKeyInfo, own.KeyInfo) ||
			len(chain) > 0 && chain[len(chain)-1].CheckSignatureFrom(c) == nil
		if links && !slices.ContainsFunc(own.Certificates, c.Equal) && len(chain) < maxCrossCertificates {
			chain = append(chain, c)
		}
	}
	return chain
}

// putLeaf stores a leaf with the cross certificates that are still of use.
func (i Issuer) putLeaf(leaf *catalog.Row, certificate *x509.Certificate, candidates []*x509.Certificate) {
	unexpired := slices.DeleteFunc(slices.Clone(candidates), func(c *x509.Certificate) bool { return !i.Now().Before(c.NotAfter) })
	i.Vault.PutPublic(leaf.Public(), canonical.OfChain(append([]*x509.Certificate{certificate}, i.linking(leaf, unexpired)...)...))
}

// KeepCrossCertificates replaces a leaf's cross certificates with those candidates that lead from its CA.
func (i Issuer) KeepCrossCertificates(leaf *catalog.Row, candidates []*x509.Certificate) {
	i.putLeaf(leaf, i.Vault.Public(leaf.Public()).Certificates[0], candidates)
}

// CrossSign has the outgoing CA vouch for a leaf's present one. It adds nothing if a client that trusts the outgoing
// CA would still refuse the leaf, as when that CA has expired or may not have another below it.
func (i Issuer) CrossSign(leaf *catalog.Row, outgoing pki.Authority, earlier []*x509.Certificate) error {
	cross, err := outgoing.CrossSign(i.Rand, i.Now(), i.Vault.Public(leaf.Issuer.Public()).Certificates[0])
	if err != nil {
		return err
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: i.Now()}
	options.Roots.AddCert(outgoing.Certificate)
	options.Intermediates.AddCert(cross)
	if _, err := i.Vault.Public(leaf.Public()).Certificates[0].Verify(options); err == nil {
		i.KeepCrossCertificates(leaf, append([]*x509.Certificate{cross}, earlier...))
	}
	return nil
}

// EndCrossSigning removes a CA's cross certificates, and reports whether there were any.
func (i Issuer) EndCrossSigning(ca *catalog.Row) bool {
	leaf := i.CrossSignedLeaf(ca)
	if leaf == nil || len(i.CrossCertificates(leaf)) == 0 {
		return false
	}
	i.KeepCrossCertificates(leaf, nil)
	return true
}
