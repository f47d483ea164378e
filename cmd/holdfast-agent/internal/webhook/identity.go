package webhook

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
)

// Identity returns the webhook's TLS settings. Pods on the host's network share its loopback address, so the agent and
// the API server each accept just one certificate: the other's, in dir. Those are made on first use and never leave
// the node, so they owe nothing to the cluster's CA, and no rotation touches them.
func Identity(dir string, random io.Reader) (*tls.Config, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	agent, err := keyPair(filepath.Join(dir, "agent.pem"), x509.ExtKeyUsageServerAuth, random)
	if err != nil {
		return nil, err
	}
	apiServer, err := keyPair(filepath.Join(dir, "apiserver.pem"), x509.ExtKeyUsageClientAuth, random)
	if err != nil {
		return nil, err
	}
	clients := x509.NewCertPool()
	clients.AddCert(apiServer.Leaf)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{agent},
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clients,
	}, nil
}

// keyPair keeps a certificate and its key in one file, so that a crash cannot part them.
func keyPair(path string, usage x509.ExtKeyUsage, random io.Reader) (tls.Certificate, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if text, err = selfSigned("holdfast webhook "+filepath.Base(path), usage, random); err == nil {
			err = renameio.WriteFile(path, text, 0o600, renameio.WithTempDir(filepath.Dir(path)))
		}
	}
	if err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair(text, text)
	if err != nil {
		return pair, fmt.Errorf("%s: %w; delete it, then restart holdfast-agent and kube-apiserver", path, err)
	}
	return pair, nil
}

func selfSigned(name string, usage x509.ExtKeyUsage, random io.Reader) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), random)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{usage},
		// It lasts as long as the node. RFC 5280 sets this last date aside for "no expiry".
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
	}
	certificate, err := x509.CreateCertificate(random, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
	), err
}
