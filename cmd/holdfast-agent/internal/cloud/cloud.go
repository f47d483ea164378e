// Package cloud makes the agent's calls to AWS.
package cloud

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/smithy-go"

	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/turn"
)

const (
	callTimeout     = 15 * time.Second
	downloadTimeout = 2 * time.Minute
)

// Client reaches Parameter Store, KMS and one bucket.
type Client struct {
	config aws.Config
	bucket string
	ssm    *ssm.Client
	s3     *s3.Client
	kms    *kms.Client
}

// New returns a client for a bucket.
func New(config aws.Config, bucket string) *Client {
	return &Client{
		config: config, bucket: bucket,
		// The next poll is the retry. More would spend the account's quota just when it is short.
		ssm: ssm.NewFromConfig(config, func(o *ssm.Options) { o.Retryer = aws.NopRetryer{} }),
		// Every download is checked against a SHA-256 of our own.
		s3:  s3.NewFromConfig(config, func(o *s3.Options) { o.DisableLogOutputChecksumValidationSkipped = true }),
		kms: kms.NewFromConfig(config),
	}
}

// Parameter returns a parameter's value, and when it was written.
func (c *Client) Parameter(ctx context.Context, name string) ([]byte, time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	out, err := c.ssm.GetParameter(ctx, &ssm.GetParameterInput{Name: &name})
	if err == nil && out.Parameter == nil {
		err = errors.New("the answer has no value")
	}
	if err != nil {
		return nil, time.Time{}, fmt.Errorf("reading the SSM parameter %s: %w", name, cause(err))
	}
	return []byte(aws.ToString(out.Parameter.Value)), aws.ToTime(out.Parameter.LastModifiedDate), nil
}

// Get returns at most limit bytes of an object, and its version.
func (c *Client) Get(ctx context.Context, key string, limit int64) ([]byte, string, error) {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	out, err := c.s3.GetObject(ctx, &s3.GetObjectInput{Bucket: &c.bucket, Key: &key})
	if code := codeOf(err); code == "NoSuchKey" || code == "AccessDenied" {
		// S3 tells only those who may list the bucket which of the two it is.
		return nil, "", missingError(c.url(key))
	}
	if err != nil {
		return nil, "", fmt.Errorf("reading %s: %w", c.url(key), cause(err))
	}
	defer out.Body.Close()
	content, err := io.ReadAll(io.LimitReader(out.Body, limit))
	if err != nil {
		return nil, "", fmt.Errorf("reading %s: %w", c.url(key), cause(err))
	}
	return content, aws.ToString(out.ETag), nil
}

// Put writes an object.
func (c *Client) Put(ctx context.Context, key string, content []byte) error {
	return c.put(ctx, &s3.PutObjectInput{Key: &key}, content)
}

// Swap writes over one version of an object or, given none, creates it.
func (c *Client) Swap(ctx context.Context, key, version string, content []byte) error {
	input := &s3.PutObjectInput{Key: &key, IfMatch: &version}
	if version == "" {
		input.IfMatch, input.IfNoneMatch = nil, aws.String("*")
	}
	err := c.put(ctx, input, content)
	if code := codeOf(err); code == "PreconditionFailed" || code == "ConditionalRequestConflict" || code == "NoSuchKey" {
		return turn.ErrRace
	}
	return err
}

func (c *Client) put(ctx context.Context, input *s3.PutObjectInput, content []byte) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// Under a bucket's default KMS key, the node would need rights to that key, and equal statuses would get different ETags.
	input.Bucket, input.Body, input.ServerSideEncryption = &c.bucket, bytes.NewReader(content), types.ServerSideEncryptionAes256
	if _, err := c.s3.PutObject(ctx, input); err != nil {
		return fmt.Errorf("writing %s: %w", c.url(*input.Key), cause(err))
	}
	return nil
}

// Decrypt opens a wrapped key.
func (c *Client) Decrypt(ctx context.Context, region, keyARN string, blob []byte, encryptionContext map[string]string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	input := &kms.DecryptInput{KeyId: &keyARN, CiphertextBlob: blob, EncryptionContext: encryptionContext}
	out, err := c.kms.Decrypt(ctx, input, func(o *kms.Options) { o.Region = region })
	if err != nil {
		return nil, fmt.Errorf("%s: %w", keyARN, cause(err))
	}
	return out.Plaintext, nil
}

func (c *Client) url(key string) string { return "s3://" + c.bucket + "/" + key }

type missingError string

func (e missingError) Error() string      { return string(e) + " is missing, or this node may not read it" }
func (missingError) Is(target error) bool { return target == fs.ErrNotExist }

func codeOf(err error) string {
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		return refusal.ErrorCode()
	}
	return ""
}

// cause leaves out request IDs and port numbers, so that a status stays the same while an outage lasts.
func cause(err error) error {
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		return refusal
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network.Err
	}
	return err
}
