package canonical

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/holdfast-k8s/holdfast/credentials/internal/catalog"
	"github.com/holdfast-k8s/holdfast/credentials/internal/text"
	"github.com/holdfast-k8s/holdfast/credentials/pki"
	"github.com/holdfast-k8s/holdfast/fingerprint"
)

// Public is a certificate with its chain, or a bare public key.
type Public struct {
	Certificates []*x509.Certificate
	KeyInfo      []byte
}

// OfChain returns the file of a certificate and the chain above it.
func OfChain(chain ...*x509.Certificate) Public {
	return Public{chain, chain[0].RawSubjectPublicKeyInfo}
}

// PublicKeyOf returns the public half of a private key.
func PublicKeyOf(privateKey []byte) (Public, error) {
	key, err := pki.ParseKey(privateKey)
	if err != nil {
		return Public{}, err
	}
	info, err := x509.MarshalPKIXPublicKey(key.Public())
	return Public{KeyInfo: info}, err
}

// ParsePublic reads a public asset as a person may have saved it.
func ParsePublic(a catalog.Asset, data []byte) (Public, error) {
	if line := text.ConflictLine(text.Clean(data)); line > 0 {
		return Public{}, fmt.Errorf("line %d: %w", line, text.ErrConflict)
	}
	if bytes.Contains(data, []byte("PRIVATE KEY")) {
		return Public{}, errors.New("it holds a private key, but is committed in the clear")
	}
	if a.Kind == catalog.KindPublicKey {
		info, err := pki.ParsePublicKey(data)
		return Public{KeyInfo: info}, err
	}
	chain, err := pki.ParseCertificates(data)
	if err != nil {
		return Public{}, err
	}
	if a.Row.Kind == catalog.AuthorityRow {
		if chain, err = pki.Chain(chain, chain[0].PublicKey); err != nil {
			return Public{}, err
		}
	}
	return OfChain(chain...), nil
}

// KeySummary is the summary that the matching private key has in its header.
func (f Public) KeySummary() string { return "public-key " + fingerprint.Of(f.KeyInfo).String() }

// Bytes returns the file as it is stored.
func (f Public) Bytes() []byte {
	if f.Certificates == nil {
		return pki.EncodePublicKey(f.KeyInfo)
	}
	return pki.EncodeCertificates(f.Certificates...)
}

// First returns the file without the chain.
func (f Public) First() []byte {
	if f.Certificates == nil {
		return f.Bytes()
	}
	return pki.EncodeCertificates(f.Certificates[0])
}

// Intermediates returns a CA's chain without its root.
func (f Public) Intermediates() []byte {
	var chain []byte
	for _, certificate := range f.Certificates {
		if !pki.IsRoot(certificate) {
			chain = append(chain, pki.EncodeCertificates(certificate)...)
		}
	}
	return chain
}
