package atrest

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/crypto/nacl/secretbox"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-k8s/holdfast/credentials/snapshot"
)

// provider is one entry of an EncryptionConfiguration's providers, by its kind.
type provider map[string]struct {
	Name string
	Keys []struct {
		Name   string
		Secret []byte
	}
}

// Unreadable names the keys of those samples that an API server with this EncryptionConfiguration could not read. It
// decrypts each, since two keys may have one name. A KMS provider can be told by its name only.
func Unreadable(config []byte, samples []snapshot.Sample) ([]string, error) {
	var parsed struct {
		Resources []struct {
			Resources []string
			Providers []provider
		}
	}
	if yaml.Unmarshal(config, &parsed) != nil {
		// The parser's own message might quote a key.
		return nil, errors.New("it is not an EncryptionConfiguration")
	}
	var forSecrets, forAny []provider
	for _, entry := range parsed.Resources {
		forAny = append(forAny, entry.Providers...)
		if slices.ContainsFunc(entry.Resources, func(r string) bool { return r == "secrets" || r == "*." || r == "*.*" }) {
			forSecrets = append(forSecrets, entry.Providers...)
		}
	}
	if forSecrets == nil {
		forSecrets = []provider{{"identity": {}}}
	}
	var missing []string
	for _, sample := range samples {
		providers := forAny
		if strings.HasPrefix(sample.Path, snapshot.SecretsPath) {
			providers = forSecrets
		}
		stored := parseStored(sample)
		if !slices.ContainsFunc(providers, stored.opensWith) {
			missing = append(missing, strings.TrimSpace(fmt.Sprint(stored.kind, " ", stored.key)))
		}
	}
	slices.Sort(missing)
	return slices.Compact(missing), nil
}

// stored is a value in etcd: k8s:enc:KIND:VERSION:KEY:CIPHERTEXT.
type stored struct {
	path, kind, key string
	ciphertext      []byte
}

func parseStored(sample snapshot.Sample) stored {
	parts := bytes.SplitN(sample.Value, []byte(":"), 6)
	if len(parts) < 6 {
		return stored{kind: "identity"}
	}
	return stored{sample.Path, string(parts[2]), string(parts[4]), parts[5]}
}

func (s stored) opensWith(p provider) bool {
	settings, isKind := p[s.kind]
	if s.kind == "identity" || s.kind == "kms" {
		return isKind && settings.Name == s.key
	}
	for _, key := range settings.Keys {
		if key.Name == s.key && s.decrypts(key.Secret) {
			return true
		}
	}
	return false
}

// decrypts follows the API server's formats, in each of which the nonce comes first.
func (s stored) decrypts(key []byte) bool {
	if s.kind == "secretbox" {
		const nonceSize = 24
		if len(key) != 32 || len(s.ciphertext) < nonceSize {
			return false
		}
		_, ok := secretbox.Open(nil, s.ciphertext[nonceSize:], (*[nonceSize]byte)(s.ciphertext), (*[32]byte)(key))
		return ok
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return false
	}
	if s.kind == "aesgcm" {
		gcm, _ := cipher.NewGCMWithRandomNonce(block) // fails only for another cipher than AES
		_, err := gcm.Open(nil, nil, s.ciphertext, []byte(s.path))
		return err == nil
	}
	if s.kind != "aescbc" || len(s.ciphertext) < 2*aes.BlockSize {
		return false
	}
	// CBC has no tag, but an object starts as a protocol buffer or as JSON.
	start := make([]byte, aes.BlockSize)
	cipher.NewCBCDecrypter(block, s.ciphertext[:aes.BlockSize]).CryptBlocks(start, s.ciphertext[aes.BlockSize:2*aes.BlockSize])
	return bytes.HasPrefix(start, []byte("k8s\x00")) || bytes.HasPrefix(start, []byte(`{"apiV`)) || bytes.HasPrefix(start, []byte(`{"kind`))
}
