//go:build e2e

package moto_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-k8s/holdfast/test/e2e/moto"
	"github.com/holdfast-k8s/holdfast/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// Tests that find no write, or few calls, mean something only if calls are seen.
func TestCallsAreRecorded(t *testing.T) {
	server := moto.Start(t, moto.Options{Prefix: []string{"env"}})
	server.CreateKey(t)
	server.CreateBucket(t, "assets")
	calls := server.Calls(t)
	assert.Equal(t, []moto.Call{
		{Service: "kms", Action: "CreateKey", Path: "/"}, {Service: "s3", Action: "PUT", Path: "/assets"},
	}, calls)
	for _, call := range calls {
		assert.True(t, call.Writes(), call)
	}
}
