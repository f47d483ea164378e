// Package issue makes new credentials and signs certificates, and puts them in an unlocked vault.
package issue

import (
	"crypto"
	"crypto/rand"
	"fmt"
	"io"
	"math/big"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-k8s/holdfast/credentials/internal/catalog"
	"github.com/holdfast-k8s/holdfast/credentials/internal/encryption"
	"github.com/holdfast-k8s/holdfast/credentials/internal/vault"
	"github.com/holdfast-k8s/holdfast/credentials/pki"
	"github.com/holdfast-k8s/holdfast/credentials/snapshot"
)

// Issuer makes credentials.
type Issuer struct {
	Vault      *vault.Vault
	Algorithm  pki.Algorithm
	CALifetime time.Duration
	Now        func() time.Time
	// Rand must be safe for concurrent use.
	Rand io.Reader
	// Root, if set, returns the root that signs new CAs. It is called once for each.
	Root func() (pki.Authority, error)
}

// Order asks for a row to be made anew.
type Order struct {
	Row     *catalog.Row
	Standby bool
	// CAName, if set, replaces a CA's default name.
	CAName string
}

// Create fills the orders in turn, so a CA must come before its leaves. It first makes their keys on all cores, since
// RSA keys take long.
func (i Issuer) Create(orders ...Order) error {
	keys := make([]crypto.Signer, len(orders))
	var work errgroup.Group
	work.SetLimit(runtime.GOMAXPROCS(0))
	for n, order := range orders {
		if order.Row.Secret().Kind == catalog.KindPrivateKey {
			work.Go(func() (err error) {
				keys[n], err = pki.NewKey(i.Rand, i.Algorithm)
				return err
			})
		}
	}
	err := work.Wait()
	for n := 0; err == nil && n < len(orders); n++ {
		err = i.create(orders[n], keys[n])
	}
	return err
}

func (i Issuer) create(order Order, key crypto.Signer) (err error) {
	var plaintext []byte
	switch order.Row.Kind {
	case catalog.AuthorityRow:
		return i.createAuthority(order, key)
	case catalog.EncryptionRow:
		plaintext, err = encryption.New(i.Rand)
	case catalog.SnapshotKeyRow:
		plaintext, err = i.addSnapshotKey(order.Row.Secret())
	case catalog.BootstrapRow:
		plaintext, err = newBootstrapToken(i.Rand)
	default:
		plaintext, err = pki.EncodeKey(key)
	}
	if assets := order.Row.Assets(order.Standby); err == nil {
		err = i.Vault.Seal(assets[len(assets)-1], plaintext)
	}
	if err == nil && order.Row.Kind == catalog.LeafRow {
		err = i.Certify(order.Row)
	}
	return err
}

// addSnapshotKey keeps the keys that there are, since the snapshots that they sealed stay in the bucket.
func (i Issuer) addSnapshotKey(a catalog.Asset) ([]byte, error) {
	var keys snapshot.Keys
	if i.Vault.Exists(a) {
		plaintext, err := i.Vault.Open(a)
		if err != nil {
			return nil, err
		}
		if keys, err = snapshot.ParseKeys(plaintext); err != nil {
			return nil, fmt.Errorf("%s: %w", a.Path(), err)
		}
	}
	keys, err := keys.WithNew(i.Rand)
	return keys.Bytes(), err
}

// newBootstrapToken returns a token in Kubernetes' format, [a-z0-9]{6}\.[a-z0-9]{16}.
func newBootstrapToken(random io.Reader) ([]byte, error) {
	const alphabet = "0123456789abcdefghijklmnopqrstuvwxyz"
	chars := make([]byte, 6+16)
	for n := range chars {
		pick, err := rand.Int(random, big.NewInt(int64(len(alphabet))))
		if err != nil {
			return nil, err
		}
		chars[n] = alphabet[pick.Int64()]
	}
	return fmt.Appendf(nil, "%s.%s\n", chars[:6], chars[6:]), nil
}

// Certify issues a certificate for the key that a leaf already has.
func (i Issuer) Certify(leaf *catalog.Row) error {
	authority, err := i.Authority(leaf.Issuer)
	if err != nil {
		return err
	}
	key, err := i.privateKey(leaf.Secret())
	if err != nil {
		return err
	}
	certificate, err := authority.Issue(i.Rand, i.Now(), leaf.Profile, key.Public())
	if err != nil {
		return fmt.Errorf("cannot issue %s: %w; it needs another CA (`holdfast rotate %s`)", leaf.Public().Path(), err, leaf.Issuer.Name)
	}
	i.putLeaf(leaf, certificate, i.CrossCertificates(leaf))
	return nil
}

// Due says why a leaf's certificate is no longer what the settings ask for, or is empty. It needs no key.
func (i Issuer) Due(leaf *catalog.Row) string {
	certificate, issuer := i.Vault.Public(leaf.Public()).Certificates, i.Vault.Public(leaf.Issuer.Public()).Certificates
	if certificate == nil || issuer == nil {
		return ""
	}
	return leaf.Profile.Difference(certificate[0], issuer[0])
}

func (i Issuer) privateKey(a catalog.Asset) (crypto.Signer, error) {
	plaintext, err := i.Vault.Open(a)
	if err != nil {
		return nil, err
	}
	return pki.ParseKey(plaintext)
}
