package pki

import (
	"crypto/x509"
	"io"
	"time"
)

// CrossSign certifies another CA's name and key, so that whoever trusts a accepts what that CA signs. The certificate
// ends when the first of the two does.
func (a Authority) CrossSign(random io.Reader, now time.Time, other *x509.Certificate) (*x509.Certificate, error) {
	template := &x509.Certificate{
		RawSubject: other.RawSubject, SubjectKeyId: other.SubjectKeyId,
		// Go leaves this out if the two have one name, and clients then cannot tell them apart.
		AuthorityKeyId: a.Certificate.SubjectKeyId,
		NotBefore:      now.Add(-backdate), NotAfter: other.NotAfter,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature, BasicConstraintsValid: true, IsCA: true,
		// Served to every client, it must never make a client certificate acceptable.
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if a.Certificate.NotAfter.Before(template.NotAfter) {
		template.NotAfter = a.Certificate.NotAfter
	}
	return a.sign(random, template, other.PublicKey)
}
