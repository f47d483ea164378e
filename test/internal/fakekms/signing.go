package fakekms

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/x509"
	"fmt"
)

// AddSigningKey makes an ARN that of an asymmetric key.
func (s *Server) AddSigningKey(arn string, key crypto.Signer) {
	s.locked(func() { s.signers[arn] = key })
}

// answerForSigning takes a nil key for a symmetric one. It signs only digests, and for RSA only by PKCS #1 v1.5.
func answerForSigning(action string, key crypto.Signer, in message) message {
	if key == nil {
		return message{Error: "UnsupportedOperationException"}
	}
	if action == "GetPublicKey" {
		public, _ := x509.MarshalPKIXPublicKey(key.Public()) // the client refuses an empty one
		return message{PublicKey: public, KeyUsage: "SIGN_VERIFY"}
	}
	algorithm, hash := "RSASSA_PKCS1_V1_5_SHA_256", crypto.SHA256
	if curve, isECDSA := key.Public().(*ecdsa.PublicKey); isECDSA {
		hash = map[int]crypto.Hash{256: crypto.SHA256, 384: crypto.SHA384, 521: crypto.SHA512}[curve.Params().BitSize]
		algorithm = fmt.Sprint("ECDSA_SHA_", 8*hash.Size())
	}
	if in.MessageType != "DIGEST" || in.SigningAlgorithm != algorithm || len(in.Message) != hash.Size() {
		return message{Error: "ValidationException"}
	}
	signature, _ := key.Sign(rand.Reader, in.Message, hash) // the client refuses an empty one
	return message{Signature: signature}
}
