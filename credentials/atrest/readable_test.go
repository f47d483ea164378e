package atrest_test

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/nacl/secretbox"

	"github.com/holdfast-k8s/holdfast/credentials/atrest"
	"github.com/holdfast-k8s/holdfast/credentials/snapshot"
)

func TestASampleIsReadableOnlyWithItsVeryKey(t *testing.T) {
	const path = snapshot.SecretsPath + "default/a"
	key, other := bytes.Repeat([]byte{1}, 32), bytes.Repeat([]byte{2}, 32)
	object, nonce := []byte("k8s\x00an object..\x01"), bytes.Repeat([]byte{':'}, 24)
	block, err := aes.NewCipher(key)
	require.NoError(t, err)
	gcm, err := cipher.NewGCM(block)
	require.NoError(t, err)
	cbc := make([]byte, len(object))
	cipher.NewCBCEncrypter(block, nonce[:16]).CryptBlocks(cbc, object)

	for kind, ciphertext := range map[string][]byte{
		"secretbox": slices.Concat(nonce, secretbox.Seal(nil, object, (*[24]byte)(nonce), (*[32]byte)(key))),
		"aesgcm":    slices.Concat(nonce[:12], gcm.Seal(nil, nonce[:12], object, []byte(path))),
		"aescbc":    slices.Concat(nonce[:16], cbc),
	} {
		unreadable := func(resource, name string, secret []byte) []string {
			config := fmt.Appendf(nil, "resources: [{resources: [%q], providers: [{identity: {}}, {%s: {keys: [{name: %s, secret: %s}]}}]}]",
				resource, kind, name, base64.StdEncoding.EncodeToString(secret))
			missing, err := atrest.Unreadable(config, []snapshot.Sample{{Path: path, Value: append([]byte("k8s:enc:"+kind+":v1:key1:"), ciphertext...)}})
			require.NoError(t, err)
			return missing
		}
		assert.Empty(t, unreadable("secrets", "key1", key), kind)
		assert.Empty(t, unreadable("*.*", "key1", key), kind)
		assert.Equal(t, []string{kind + " key1"}, unreadable("secrets", "key1", other), "another key of that name")
		assert.Equal(t, []string{kind + " key1"}, unreadable("secrets", "key2", key), "the key under another name")
		assert.Equal(t, []string{kind + " key1"}, unreadable("configmaps", "key1", key), "the key for another resource")
	}
}

func TestAPlainSecretNeedsTheIdentityProvider(t *testing.T) {
	for providers, want := range map[string][]string{"{kms: {name: a}}": {"identity"}, "{kms: {name: a}}, {identity: {}}": nil} {
		missing, err := atrest.Unreadable([]byte("resources: [{resources: [secrets], providers: ["+providers+"]}]"), []snapshot.Sample{
			{Path: snapshot.SecretsPath + "default/a"}, {Path: snapshot.SecretsPath + "default/b", Value: []byte("k8s:enc:kms:v2:a:x")},
		})
		require.NoError(t, err)
		assert.Equal(t, want, missing)
	}
}
