package snapshot_test

import (
	"bytes"
	"crypto/rand"
	"io"
	"testing"

	"filippo.io/age"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/credentials/snapshot"
	"github.com/holdfast-k8s/holdfast/fingerprint"
)

func withNew(t *testing.T, keys snapshot.Keys) snapshot.Keys {
	keys, err := keys.WithNew(rand.Reader)
	require.NoError(t, err)
	return keys
}

func seal(t *testing.T, keys snapshot.Keys) (sealed, database []byte) {
	database = make([]byte, 200<<10)
	_, _ = rand.Read(database)
	var out bytes.Buffer
	description := snapshot.Description{Name: "a", Database: snapshot.Database{SHA256: fingerprint.Of(database)}}
	require.NoError(t, keys.Seal(&out, description, bytes.NewReader(database)))
	return out.Bytes(), database
}

func TestASnapshotOpensAfterItsKeyIsRetired(t *testing.T) {
	keys := withNew(t, nil)
	sealed, database := seal(t, keys)
	rotated, err := snapshot.ParseKeys(withNew(t, keys).Bytes())
	require.NoError(t, err)
	for retired, keys := range map[bool]snapshot.Keys{false: keys, true: rotated} {
		reader, err := keys.Open(bytes.NewReader(sealed), "a")
		require.NoError(t, err)
		assert.Equal(t, retired, reader.RetiredKey)
		var extracted bytes.Buffer
		require.NoError(t, reader.Extract(&extracted))
		assert.Equal(t, database, extracted.Bytes())
	}
	sealed, _ = seal(t, rotated)
	_, err = keys.Open(bytes.NewReader(sealed), "a")
	assert.ErrorIs(t, err, snapshot.ErrForeign, "a retired key opens no later snapshot")
}

func TestOnlyAHolderOfTheKeyMakesASnapshot(t *testing.T) {
	keys := withNew(t, nil)
	foreign, _ := seal(t, withNew(t, nil))
	_, err := keys.Open(bytes.NewReader(foreign), "a")
	require.ErrorIs(t, err, snapshot.ErrForeign)

	identity, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	var toPublicKey bytes.Buffer
	writer, err := age.Encrypt(&toPublicKey, identity.Recipient())
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	_, err = keys.Open(&toPublicKey, "a")
	require.ErrorIs(t, err, snapshot.ErrForeign)

	sealed, _ := seal(t, keys)
	_, err = keys.Open(bytes.NewReader(sealed), "b")
	require.ErrorContains(t, err, "a copy of a under another name")

	changed := bytes.Clone(sealed)
	changed[len(changed)-100] ^= 1
	for _, damaged := range [][]byte{changed, sealed[:len(sealed)-1], sealed[:150<<10]} {
		reader, err := keys.Open(bytes.NewReader(damaged), "a")
		require.NoError(t, err)
		assert.Error(t, reader.Extract(io.Discard))
	}
}

func TestAStatementHoldsForItselfAlone(t *testing.T) {
	keys := withNew(t, nil)
	sealed, err := keys.Vouch("yes")
	require.NoError(t, err)
	assert.True(t, keys.Vouches(sealed, "yes"))
	assert.False(t, keys.Vouches(sealed, "no"))
	assert.False(t, withNew(t, nil).Vouches(sealed, "yes"))
}

func TestAWeakKeyIsRefusedUnquoted(t *testing.T) {
	_, err := snapshot.ParseKeys(append(withNew(t, nil).Bytes(), "hunter2"...))
	require.ErrorContains(t, err, "key 2 is not 64 hex digits")
	assert.NotContains(t, err.Error(), "hunter2")
}
