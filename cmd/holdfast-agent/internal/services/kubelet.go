package services

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
)

const (
	// kubeletCertificates matches the files among which kubeletCertificate, a link, chooses.
	kubeletCertificates = "/var/lib/kubelet/pki/kubelet-client-2*.pem"
	requestsPath        = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
	signingTimeout      = 30 * time.Second
)

var errOtherIssuer = errors.New("its kubelet has a certificate from it")

// pemBlocks returns the content of each block of a file. A file that is missing has none.
func (n *Node) pemBlocks(path string) (blocks [][]byte) {
	text, _ := n.read(path)
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block.Bytes)
	}
	return blocks
}

// kubeletIssuer returns the CA in use, and an error unless the kubelet is known to need no other. An earlier
// certificate counts for as long as it is on disk, since it is removed only once the kubelet has restarted.
func (n *Node) kubeletIssuer() (*x509.Certificate, error) {
	trusted := n.pemBlocks(pki + "ca.crt")
	if len(trusted) < 2 || n.kubeletPair() != kubeletCertificate {
		return nil, nil
	}
	ca, err := x509.ParseCertificate(trusted[0])
	if err != nil {
		return nil, err
	}
	paths, _ := filepath.Glob(n.Root + kubeletCertificates)
	if len(paths) == 0 {
		return ca, errors.New("its kubelet has yet to get a certificate")
	}
	for _, path := range paths {
		if pair, err := tls.LoadX509KeyPair(path, path); err != nil || pair.Leaf.CheckSignatureFrom(ca) != nil {
			return ca, errOtherIssuer
		}
	}
	return ca, nil
}

// signingRequest is the part of a CertificateSigningRequest that is used.
type signingRequest struct {
	Metadata struct {
		GenerateName string `json:"generateName,omitempty"`
		Name         string `json:"name,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Request    []byte   `json:"request"`
		SignerName string   `json:"signerName"`
		Usages     []string `json:"usages"`
	} `json:"spec"`
	Status struct {
		Certificate []byte `json:"certificate"`
	} `json:"status,omitzero"`
}

// certifyKubelet renews the kubelet's certificate as the kubelet itself would, with a new key, and stores it where the
// kubelet looks when it starts.
func (n *Node) certifyKubelet(ctx context.Context, ca *x509.Certificate) error {
	old, err := n.keyPair(kubeletCertificate)
	if err != nil {
		return err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), n.Rand)
	if err != nil {
		return err
	}
	csr, csrErr := x509.CreateCertificateRequest(n.Rand, &x509.CertificateRequest{RawSubject: old.Leaf.RawSubject}, key)
	private, keyErr := x509.MarshalECPrivateKey(key)
	if err := errors.Join(csrErr, keyErr); err != nil {
		return err
	}
	certificate, err := n.sign(ctx, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csr}))
	if err != nil {
		return fmt.Errorf("asking for a new one: %w", err)
	}
	text := slices.Concat(certificate, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: private}))
	if pair, err := tls.X509KeyPair(text, text); err != nil || pair.Leaf.CheckSignatureFrom(ca) != nil {
		return errors.New("the controller manager does not sign with the CA in use yet")
	}
	link := n.Root + kubeletCertificate
	path := filepath.Join(filepath.Dir(link), n.Clock.Now().Format("kubelet-client-2006-01-02-15-04-05.pem"))
	if err := renameio.WriteFile(path, text, 0o600, renameio.WithTempDir(filepath.Dir(path))); err != nil {
		return err
	}
	return renameio.Symlink(path, link)
}

func (n *Node) sign(ctx context.Context, csr []byte) (certificate []byte, err error) {
	var object signingRequest
	object.Metadata.GenerateName = "holdfast-agent-"
	object.Spec.Request, object.Spec.SignerName = csr, "kubernetes.io/kube-apiserver-client-kubelet"
	object.Spec.Usages = []string{"digital signature", "client auth"}
	body, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	call := request{url: n.APIServer + requestsPath, ca: "ca", as: kubeletCertificate, post: body}
	if err := n.fetchJSON(ctx, call, &object); err != nil {
		return nil, err
	}
	call.url, call.post = call.url+"/"+object.Metadata.Name, nil
	err = n.Clock.Retry(ctx, signingTimeout, func(ctx context.Context) error {
		if err := n.fetchJSON(ctx, call, &object); err != nil || object.Status.Certificate != nil {
			return err
		}
		return errors.New("the request was not signed; see kubectl get csr")
	})
	return object.Status.Certificate, err
}

func (n *Node) removeEarlierKubeletCertificates() error {
	current, err := os.Stat(n.Root + kubeletCertificate)
	if err != nil {
		return err
	}
	paths, _ := filepath.Glob(n.Root + kubeletCertificates)
	for _, path := range paths {
		if info, statErr := os.Stat(path); statErr == nil && !os.SameFile(info, current) {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}
