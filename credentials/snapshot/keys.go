// Package snapshot is the sealed form of an etcd snapshot, and the keys that seal it.
//
// A snapshot is an age file whose one recipient is a passphrase of 256 random bits. There is no public key, so whoever
// cannot read snapshots cannot make one either: a file that opens was written by a holder of the key.
package snapshot

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"
)

const (
	keyBytes = 32
	// workFactor is scrypt's. A random key needs no stretching, and a forged file must not be able to ask for much.
	workFactor = 4
)

// ErrForeign means that none of the keys sealed a file.
var ErrForeign = errors.New("none of the snapshot keys opens it")

// Keys are passphrases, newest first. The first seals, and all open.
type Keys []string

// ParseKeys reads a key on each line.
func ParseKeys(text []byte) (Keys, error) {
	keys := Keys(strings.Fields(string(text)))
	for i, key := range keys {
		if raw, err := hex.DecodeString(key); err != nil || len(raw) != keyBytes {
			return nil, fmt.Errorf("key %d is not %d hex digits, as `openssl rand -hex %d` prints them", i+1, 2*keyBytes, keyBytes)
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("it holds no key")
	}
	return keys, nil
}

// Bytes returns what ParseKeys reads.
func (k Keys) Bytes() []byte { return []byte(strings.Join(k, "\n") + "\n") }

// WithNew returns the keys with a new one in front.
func (k Keys) WithNew(random io.Reader) (Keys, error) {
	key := make([]byte, keyBytes)
	if _, err := io.ReadFull(random, key); err != nil {
		return nil, err
	}
	return append(Keys{hex.EncodeToString(key)}, k...), nil
}

func (k Keys) encrypt(to io.Writer) (io.WriteCloser, error) {
	recipient, err := age.NewScryptRecipient(k[0])
	if err != nil {
		return nil, err
	}
	recipient.SetWorkFactor(workFactor)
	return age.Encrypt(to, recipient)
}

// decrypt also tells whether it took another key than the newest.
func (k Keys) decrypt(from io.Reader) (plaintext io.Reader, retired bool, err error) {
	identity := &trial{keys: k}
	plaintext, err = age.Decrypt(from, identity)
	if _, unmatched := errors.AsType[*age.NoIdentityMatchError](err); unmatched {
		err = ErrForeign
	}
	return plaintext, identity.matched > 0, err
}

// trial is an age.Identity that tries each key, and remembers which one fitted.
type trial struct {
	keys    Keys
	matched int
}

func (t *trial) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	for i, key := range t.keys {
		identity, err := age.NewScryptIdentity(key)
		if err != nil {
			return nil, err
		}
		identity.SetMaxWorkFactor(workFactor)
		if fileKey, err := identity.Unwrap(stanzas); err == nil {
			t.matched = i
			return fileKey, nil
		}
	}
	return nil, age.ErrIncorrectIdentity
}

// Vouch seals a short statement, so that another holder of the keys can tell that one of them made it.
func (k Keys) Vouch(statement string) ([]byte, error) {
	var sealed bytes.Buffer
	plaintext, err := k.encrypt(&sealed)
	if err != nil {
		return nil, err
	}
	if _, err := io.WriteString(plaintext, statement); err != nil {
		return nil, err
	}
	err = plaintext.Close()
	return sealed.Bytes(), err
}

// Vouches reports whether sealed is what Vouch made of that very statement.
func (k Keys) Vouches(sealed []byte, statement string) bool {
	plaintext, _, err := k.decrypt(bytes.NewReader(sealed))
	if err != nil {
		return false
	}
	text, err := io.ReadAll(plaintext)
	return err == nil && string(text) == statement
}
