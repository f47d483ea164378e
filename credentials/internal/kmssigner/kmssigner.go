// Package kmssigner presents an asymmetric KMS key as a crypto.Signer.
package kmssigner

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/kms/types"
	"github.com/aws/smithy-go"
)

// callTimeout bounds a call with its retries.
const callTimeout = 45 * time.Second

// Client is the part of the KMS API that a signer needs.
type Client interface {
	GetPublicKey(context.Context, *kms.GetPublicKeyInput, ...func(*kms.Options)) (*kms.GetPublicKeyOutput, error)
	Sign(context.Context, *kms.SignInput, ...func(*kms.Options)) (*kms.SignOutput, error)
}

type signer struct {
	// ctx is kept because crypto.Signer takes none.
	ctx    context.Context
	client Client
	arn    string
	public crypto.PublicKey
}

// New fetches the key's public half. Each signature is then one call, which ends with ctx.
func New(ctx context.Context, client Client, arn string) (crypto.Signer, error) {
	calling, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	out, err := client.GetPublicKey(calling, &kms.GetPublicKeyInput{KeyId: &arn})
	if err != nil {
		return nil, failure("GetPublicKey", arn, err)
	}
	public, _ := x509.ParsePKIXPublicKey(out.PublicKey) // a kind that Go does not know is refused below
	_, isECDSA := public.(*ecdsa.PublicKey)
	if _, isRSA := public.(*rsa.PublicKey); out.KeyUsage != types.KeyUsageTypeSignVerify || !isECDSA && !isRSA {
		return nil, fmt.Errorf("%s is a key of spec %s for %s; %s", arn, out.KeySpec, out.KeyUsage, wantKind)
	}
	return signer{ctx, client, arn, public}, nil
}

const wantKind = "use one for SIGN_VERIFY, of an RSA spec or ECC_NIST_P256, P384 or P521"

func (s signer) Public() crypto.PublicKey { return s.public }

func (s signer) Sign(_ io.Reader, digest []byte, options crypto.SignerOpts) ([]byte, error) {
	scheme := "ECDSA"
	if _, isPSS := options.(*rsa.PSSOptions); isPSS {
		scheme = "RSASSA_PSS"
	} else if _, isRSA := s.public.(*rsa.PublicKey); isRSA {
		scheme = "RSASSA_PKCS1_V1_5"
	}
	ctx, cancel := context.WithTimeout(s.ctx, callTimeout)
	defer cancel()
	out, err := s.client.Sign(ctx, &kms.SignInput{
		KeyId: &s.arn, Message: digest, MessageType: types.MessageTypeDigest,
		SigningAlgorithm: types.SigningAlgorithmSpec(fmt.Sprintf("%s_SHA_%d", scheme, 8*options.HashFunc().Size())),
	})
	if err != nil {
		return nil, failure("Sign", s.arn, err)
	}
	return out.Signature, nil
}

func failure(action, arn string, err error) error {
	remedy := "check your AWS credentials, --profile and the network"
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		switch err = refusal; refusal.ErrorCode() {
		case "AccessDeniedException":
			remedy = "use credentials that allow kms:GetPublicKey and kms:Sign on it"
		case "DisabledException", "KMSInvalidStateException":
			remedy = "enable the key, or cancel its deletion"
		case "NotFoundException":
			remedy = "correct the ARN"
		case "UnsupportedOperationException", "InvalidKeyUsageException":
			remedy = wantKind
		}
	}
	return fmt.Errorf("KMS %s with %s failed: %w; %s", action, arn, err, remedy)
}
