// Package pki makes and reads the keys and certificates of a cluster.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
)

// Algorithm is a kind and size of key.
type Algorithm string

// The algorithms of new keys.
const (
	ECDSAP256 Algorithm = "ecdsa-p256"
	RSA2048   Algorithm = "rsa-2048"
	RSA4096   Algorithm = "rsa-4096"
)

// NewKey generates a private key.
func NewKey(random io.Reader, algorithm Algorithm) (crypto.Signer, error) {
	switch algorithm {
	case ECDSAP256:
		return ecdsa.GenerateKey(elliptic.P256(), random)
	case RSA2048:
		return rsa.GenerateKey(random, 2048)
	case RSA4096:
		return rsa.GenerateKey(random, 4096)
	}
	return nil, fmt.Errorf("unknown key algorithm %q", algorithm)
}

// AlgorithmOf names a key's algorithm, which may be one that NewKey does not make.
func AlgorithmOf(key crypto.PublicKey) Algorithm {
	switch key := key.(type) {
	case *ecdsa.PublicKey:
		return Algorithm(fmt.Sprintf("ecdsa-p%d", key.Params().BitSize))
	case *rsa.PublicKey:
		return Algorithm(fmt.Sprintf("rsa-%d", key.N.BitLen()))
	}
	return "other"
}

// ParseKey reads the one RSA or ECDSA private key in PEM data: PKCS#1, PKCS#8 or SEC1.
func ParseKey(data []byte) (crypto.Signer, error) {
	blocks, err := pemBlocks(data, "PRIVATE KEY")
	if err != nil {
		return nil, err
	}
	if len(blocks) > 1 {
		return nil, errors.New("it holds several private keys; keep one")
	}
	var key any
	switch block := blocks[0]; {
	case block.Type == "ENCRYPTED PRIVATE KEY" || block.Headers["DEK-Info"] != "":
		return nil, errors.New("the key has a passphrase; pass it through `openssl pkey` first")
	case block.Type == "RSA PRIVATE KEY":
		key, err = x509.ParsePKCS1PrivateKey(block.Bytes)
	case block.Type == "EC PRIVATE KEY":
		key, err = x509.ParseECPrivateKey(block.Bytes)
	default:
		key, err = x509.ParsePKCS8PrivateKey(block.Bytes)
	}
	if err != nil {
		return nil, errors.New("the key is not valid PKCS#1, PKCS#8 or SEC1; export it again")
	}
	switch key := key.(type) {
	case *ecdsa.PrivateKey:
		return key, nil
	case *rsa.PrivateKey:
		if key.N.BitLen() >= 2048 {
			return key, nil
		}
	}
	return nil, errors.New("the key must be ECDSA, or RSA of at least 2048 bits")
}

// EncodeKey returns a key's canonical form, PKCS#8 in PEM.
func EncodeKey(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// ParsePublicKey reads a PEM public key and returns its SubjectPublicKeyInfo.
func ParsePublicKey(data []byte) ([]byte, error) {
	blocks, err := pemBlocks(data, "PUBLIC KEY")
	if err != nil {
		return nil, err
	}
	if _, err := x509.ParsePKIXPublicKey(blocks[0].Bytes); err != nil || len(blocks) > 1 {
		return nil, errors.New("it must hold exactly one valid public key")
	}
	return blocks[0].Bytes, nil
}

// EncodePublicKey returns a SubjectPublicKeyInfo in PEM.
func EncodePublicKey(info []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: info})
}

// CheckUsable reports a key that Kubernetes and etcd can use neither for TLS nor to sign tokens, although it parses.
func CheckUsable(key crypto.PublicKey) error {
	const maxRSABits = 8192 // crypto/tls refuses a peer whose key is larger
	if key, ok := key.(*rsa.PublicKey); ok && key.N.BitLen() > maxRSABits {
		return fmt.Errorf("TLS peers refuse an RSA key of over %d bits; use a smaller one", maxRSABits)
	}
	if key, ok := key.(*ecdsa.PublicKey); ok && key.Curve == elliptic.P224() {
		return errors.New("TLS and service-account tokens do not support P-224; use P-256, P-384, P-521 or RSA")
	}
	return nil
}
