// Package encryption makes, reads and rotates the API server's configuration for encrypting Secrets in etcd.
package encryption

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"sigs.k8s.io/yaml"

	"github.com/holdfast-k8s/holdfast/credentials/internal/text"
)

// configuration is the API server's EncryptionConfiguration. A rotation only reorders its providers, so they stay
// as they were written.
type configuration struct {
	APIVersion string               `json:"apiVersion"`
	Kind       string               `json:"kind"`
	Resources  []encryptedResources `json:"resources"`
}

type encryptedResources struct {
	Resources []string          `json:"resources"`
	Providers []json.RawMessage `json:"providers"`
}

const (
	encryptionAPIVersion = "apiserver.config.k8s.io/v1"
	encryptionKind       = "EncryptionConfiguration"
)

func newProvider(random io.Reader) (json.RawMessage, error) {
	material := make([]byte, 4+32)
	if _, err := io.ReadFull(random, material); err != nil {
		return nil, err
	}
	return fmt.Appendf(nil, `{"secretbox": {"keys": [{"name": "key-%x", "secret": %q}]}}`,
		material[:4], base64.StdEncoding.EncodeToString(material[4:])), nil
}

// New returns a configuration that encrypts Secrets with a fresh key.
func New(random io.Reader) ([]byte, error) {
	provider, err := newProvider(random)
	if err != nil {
		return nil, err
	}
	return yaml.Marshal(configuration{encryptionAPIVersion, encryptionKind,
		[]encryptedResources{{Resources: []string{"secrets"}, Providers: []json.RawMessage{provider}}}})
}

func parse(data []byte) (configuration, error) {
	// The parser's own message might quote a key.
	invalid := errors.New("it must be an " + encryptionKind + " in YAML, with resources and providers")
	var config configuration
	if yaml.UnmarshalStrict(text.Clean(data), &config) != nil || len(config.Resources) == 0 {
		return config, invalid
	}
	// EncryptionConfig is the name from before Kubernetes 1.13, with the same content.
	if config.Kind != encryptionKind && config.Kind != "EncryptionConfig" {
		return config, invalid
	}
	config.APIVersion, config.Kind = encryptionAPIVersion, encryptionKind
	for _, entry := range config.Resources {
		if len(entry.Resources) == 0 || len(entry.Providers) == 0 {
			return config, invalid
		}
	}
	return config, nil
}

// Canonical returns the form in which a configuration is sealed.
func Canonical(data []byte) ([]byte, error) {
	config, err := parse(data)
	if err != nil {
		return nil, err
	}
	return yaml.Marshal(config)
}
