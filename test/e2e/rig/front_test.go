//go:build e2e

package rig

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/render/live"
)

func errorCode(err error) string {
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		return refusal.ErrorCode()
	}
	return ""
}

// The test's own client plays a worker, so that nothing has to boot.
func TestAWSAnswersANodeAsItsRoleAllows(t *testing.T) {
	t.Parallel()
	r := New(t)
	r.Init("credentialDelivery: live")
	r.Holdfast("up", "--force", "--skip-wait")
	worker := &Node{ID: "i-1", Group: Pool, Address: "127.0.0.1", rig: r, group: r.group(Pool)}
	r.nodes = append(r.nodes, worker)
	defer worker.remove()
	front := httptest.NewTLSServer(http.HandlerFunc(r.serve))
	defer front.Close()
	config := r.AWS()
	config.BaseEndpoint, config.HTTPClient, config.RetryMaxAttempts = &front.URL, front.Client(), 1
	objects, prefix := s3.NewFromConfig(config), live.Prefix(r.Config().KeyPrefix())

	pointer := func(group string) error {
		_, err := ssm.NewFromConfig(config).GetParameter(t.Context(), &ssm.GetParameterInput{Name: new(live.ParameterName("rig", group))})
		return err
	}
	put := func(key, content string, input s3.PutObjectInput) (*s3.PutObjectOutput, error) {
		input.Bucket, input.Key, input.Body = aws.String(Bucket), &key, strings.NewReader(content)
		return objects.PutObject(t.Context(), &input)
	}
	report := func(instance string) error {
		_, err := put(prefix.Status(Pool, worker.group.roleID, instance), "{}", s3.PutObjectInput{})
		return err
	}

	assert.NoError(t, pointer(Pool))
	assert.NoError(t, report(worker.ID))
	assert.Equal(t, "AccessDeniedException", errorCode(pointer("controller")))
	assert.Equal(t, "AccessDenied", errorCode(report("i-2")))
	assert.Len(t, worker.Activity().Denied, 2)

	t.Log("a missing object is hidden from a role that may not list, and writes are conditional")
	turn := prefix.Turn("worker", Pool)
	_, err := objects.GetObject(t.Context(), &s3.GetObjectInput{Bucket: aws.String(Bucket), Key: &turn})
	assert.Equal(t, "AccessDenied", errorCode(err))
	first, err := put(turn, "first", s3.PutObjectInput{IfNoneMatch: new("*")})
	require.NoError(t, err)
	_, err = put(turn, "second", s3.PutObjectInput{IfMatch: first.ETag})
	require.NoError(t, err)
	for _, stale := range []s3.PutObjectInput{{IfNoneMatch: new("*")}, {IfMatch: first.ETag}} {
		_, err = put(turn, "third", stale)
		assert.Equal(t, "PreconditionFailed", errorCode(err))
	}

	t.Log("each service fails by itself, and in its own words")
	r.SetOutage("ssm")
	r.SetThrottling("s3:PutObject")
	assert.Equal(t, "ServiceUnavailable", errorCode(pointer(Pool)))
	assert.Equal(t, "SlowDown", errorCode(report(worker.ID)))
	r.SetOutage()
	r.SetThrottling("ssm")
	assert.Equal(t, "ThrottlingException", errorCode(pointer(Pool)))
	assert.NoError(t, report(worker.ID))
	assert.Equal(t, 4, worker.Activity().Count("ssm:GetParameter"))
}
