// Package canonical gives each asset the one form in which it is stored, so that differences which do not change its
// meaning do not change its fingerprint.
package canonical

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/holdfast-k8s/holdfast/credentials/internal/catalog"
	"github.com/holdfast-k8s/holdfast/credentials/internal/encryption"
	"github.com/holdfast-k8s/holdfast/credentials/internal/text"
	"github.com/holdfast-k8s/holdfast/credentials/pki"
	"github.com/holdfast-k8s/holdfast/credentials/snapshot"
	"github.com/holdfast-k8s/holdfast/credentials/tokens"
)

// MaxSecretBytes is the size of the largest secret.
const MaxSecretBytes = 32 << 20

const minTokenLength = 16

// What a sealed file's header tells about its content.
const (
	SummaryEmpty    = "empty"
	SummaryFreeForm = "free-form token"
	SummaryExpiring = "expiring tokens"
)

var (
	kubernetesTokenPattern = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}\n$`)
	// A node puts the token into a CSV row as it is.
	anyTokenPattern = regexp.MustCompile(`^[A-Za-z0-9._~+/=:-]+$`)
)

// Secret is a secret in canonical form.
type Secret struct {
	Plaintext []byte
	// Tokens is set for tokens.csv.
	Tokens tokens.File
	// Warnings are about content that works, but will hurt.
	Warnings []string
}

// OfRows returns the tokens.csv that has these rows.
func OfRows(rows []tokens.Row) Secret {
	return Secret{Plaintext: tokens.Format(rows), Tokens: tokens.File{Rows: rows}}
}

// ParseSecret reads a secret as a person may have saved it. Errors name source, never its content.
func ParseSecret(kind catalog.Kind, source string, data []byte) (c Secret, err error) {
	if len(data) > MaxSecretBytes {
		return c, fmt.Errorf("%s is over the limit of %d MiB for a secret", source, MaxSecretBytes>>20)
	}
	if line := text.ConflictLine(text.Clean(data)); line > 0 && kind != catalog.KindCustom {
		return c, fmt.Errorf("%s:%d: %w; keep one side's lines", source, line, text.ErrConflict)
	}
	switch kind {
	case catalog.KindTokens:
		c.Tokens, err = tokens.Parse(source, data)
		c.Plaintext, c.Warnings = tokens.Format(c.Tokens.Rows), c.Tokens.Warnings
		return c, err
	case catalog.KindPrivateKey:
		c.Plaintext, err = privateKey(data)
	case catalog.KindBootstrapToken:
		if c.Plaintext, err = bootstrapToken(data); len(c.Plaintext) <= minTokenLength {
			c.Warnings = []string{fmt.Sprintf("%s: a token of under %d characters can be guessed, and lets a stranger's machine join", source, minTokenLength)}
		}
	case catalog.KindSnapshotKeys:
		var keys snapshot.Keys
		keys, err = snapshot.ParseKeys(text.Clean(data))
		c.Plaintext = keys.Bytes()
	case catalog.KindEncryptionConfig:
		if c.Warnings, err = encryption.Check(source, data); err != nil {
			return c, err
		}
		c.Plaintext, err = encryption.Canonical(data)
	default:
		c.Plaintext = data
	}
	if err != nil {
		return c, fmt.Errorf("%s: %w", source, err)
	}
	return c, nil
}

func privateKey(data []byte) ([]byte, error) {
	key, err := pki.ParseKey(data)
	if err != nil {
		return nil, err
	}
	return pki.EncodeKey(key)
}

func bootstrapToken(data []byte) ([]byte, error) {
	token := bytes.TrimSpace(text.Clean(data))
	if !anyTokenPattern.Match(token) {
		return nil, errors.New("it must hold one token of letters, digits and . _ ~ + / = : -")
	}
	return append(slices.Clip(token), '\n'), nil
}

// Summarize returns the little that a sealed file's header tells about its canonical plaintext. It may be empty.
func Summarize(kind catalog.Kind, plaintext []byte) (string, error) {
	switch {
	case kind == catalog.KindTokens && len(plaintext) == 0:
		return SummaryEmpty, nil
	case kind == catalog.KindTokens && bytes.Contains(plaintext, []byte("Z\n")): // only an expiry, or a name, ends a line with Z
		rows, err := tokens.ParseCanonical(plaintext)
		if !slices.ContainsFunc(rows, tokens.Row.Expiring) {
			return "", err
		}
		return SummaryExpiring, nil
	case kind == catalog.KindBootstrapToken && !kubernetesTokenPattern.Match(plaintext):
		return SummaryFreeForm, nil
	case kind == catalog.KindPrivateKey:
		public, err := PublicKeyOf(plaintext)
		return public.KeySummary(), err
	}
	return "", nil
}
