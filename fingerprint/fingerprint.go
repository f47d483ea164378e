// Package fingerprint gives content an identity that depends on nothing but that content.
//
// A public file's fingerprint is its SHA-256. A secret's is the SHA-256 of its payload: a salt line, then the
// plaintext. The salt is keyed, so someone who reads a fingerprint cannot test guesses against it, while a node
// that has decrypted the payload can check it with sha256sum.
package fingerprint

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
)

// Fingerprint is a SHA-256 digest. Its text form is 64 lower-case hex digits.
type Fingerprint [sha256.Size]byte

const textLength = 2 * sha256.Size

// ErrMismatch means that a payload is not the one that its fingerprint names.
var ErrMismatch = errors.New("the content does not match its fingerprint")

// Of returns the fingerprint of a public file or of a secret's payload.
func Of(content []byte) Fingerprint { return sha256.Sum256(content) }

// Keyed returns HMAC-SHA256 of name, a zero byte and content.
func Keyed(key []byte, name string, content []byte) Fingerprint {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(name))
	mac.Write([]byte{0})
	mac.Write(content)
	return Fingerprint(mac.Sum(nil))
}

// Payload returns what is sealed for the named secret: its salt on one line, then the plaintext.
func Payload(key []byte, name string, plaintext []byte) []byte {
	return slices.Concat(saltLine(key, name, plaintext), plaintext)
}

// OfSecret returns the fingerprint of the named secret's Payload, without making that copy of it.
func OfSecret(key []byte, name string, plaintext []byte) Fingerprint {
	hash := sha256.New()
	hash.Write(saltLine(key, name, plaintext))
	hash.Write(plaintext)
	return Fingerprint(hash.Sum(nil))
}

func saltLine(key []byte, name string, plaintext []byte) []byte {
	return []byte(Keyed(key, name, plaintext).String() + "\n")
}

// Plaintext checks payload against f and returns it without the salt line.
func (f Fingerprint) Plaintext(payload []byte) ([]byte, error) {
	if Of(payload) != f || bytes.IndexByte(payload, '\n') != textLength {
		return nil, ErrMismatch
	}
	return payload[textLength+1:], nil
}

// Parse reads the text form.
func Parse(text string) (Fingerprint, error) {
	raw, err := hex.DecodeString(text)
	if err != nil || len(raw) != sha256.Size || hex.EncodeToString(raw) != text {
		return Fingerprint{}, errors.New("a fingerprint is 64 lower-case hex digits")
	}
	return Fingerprint(raw), nil
}

func (f Fingerprint) String() string { return hex.EncodeToString(f[:]) }

// Short returns enough digits for a person to compare.
func (f Fingerprint) Short() string { return f.String()[:12] }

// MarshalText implements encoding.TextMarshaler.
func (f Fingerprint) MarshalText() ([]byte, error) { return []byte(f.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (f *Fingerprint) UnmarshalText(text []byte) (err error) {
	*f, err = Parse(string(text))
	return err
}
