package etcd

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/holdfast-k8s/holdfast/credentials/snapshot"
	"github.com/holdfast-k8s/holdfast/fingerprint"
)

func TestOnlyThePresentIsSampled(t *testing.T) {
	const secrets = snapshot.SecretsPath
	path := filepath.Join(t.TempDir(), "db")
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true})
	require.NoError(t, err)
	require.NoError(t, db.Update(func(tx *bbolt.Tx) error {
		revisions, err := tx.CreateBucket([]byte("key"))
		for i, write := range [][2]string{
			{secrets + "rewritten", "k8s:enc:secretbox:v1:old:1"}, {secrets + "deleted", "k8s:enc:secretbox:v1:older:1"},
			{secrets + "rewritten", "k8s:enc:secretbox:v1:new:long"}, {secrets + "deleted", ""},
			{secrets + "small", "k8s:enc:secretbox:v1:new:1"}, {secrets + "plain", "k8s\x00password"}, {"/registry/pods/a", "k8s\x00pod"},
		} {
			record := fmt.Appendf(nil, "\x0a%c%s\x10\x85\x01\x2a%c%s", len(write[0]), write[0], len(write[1]), write[1])
			require.NoError(t, revisions.Put([]byte{byte(i)}, record))
		}
		return err
	}))
	require.NoError(t, db.Close())
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	_, err = describe(path)
	require.ErrorContains(t, err, "checksum")

	sum := sha256.Sum256(content)
	content = append(content, sum[:]...)
	require.NoError(t, os.WriteFile(path, content, 0o600))
	database, err := describe(path)
	require.NoError(t, err)
	assert.Equal(t, snapshot.Database{Size: int64(len(content)), SHA256: fingerprint.Of(content), Samples: []snapshot.Sample{
		{Path: secrets + "plain"}, {Path: secrets + "small", Value: []byte("k8s:enc:secretbox:v1:new:1")},
	}}, database)
}
