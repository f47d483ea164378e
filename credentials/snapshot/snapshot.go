package snapshot

import (
	"bufio"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/holdfast-k8s/holdfast/fingerprint"
)

const format = 1

// Description is the first line of a snapshot's plaintext. etcd's own snapshot file follows it.
type Description struct {
	Format  int    `json:"format"`
	Cluster string `json:"cluster"`
	// Name is the one under which the snapshot was stored, so that an old one cannot pass for a new one.
	Name string `json:"name"`
	// Stack is the ID of the stack whose member took it.
	Stack  string `json:"stack"`
	Member string `json:"member"`
	// NoQuorum says that the member had no leader, and so may have lacked the last writes.
	NoQuorum bool `json:"noQuorum,omitempty"`
	Database
}

// Database describes etcd's snapshot file.
type Database struct {
	// Etcd is the version that wrote it, such as 3.6.5.
	Etcd     string                  `json:"etcd"`
	Revision int64                   `json:"revision"`
	Size     int64                   `json:"size"`
	SHA256   fingerprint.Fingerprint `json:"sha256"`
	// Samples has one stored object for each at-rest key that is in use.
	Samples []Sample `json:"samples,omitempty"`
}

// Sample is an object as the API server stored it. Value is empty for a Secret that is not encrypted.
type Sample struct {
	Path  string `json:"path"`
	Value []byte `json:"value,omitempty"`
}

// SecretsPath starts the path of each Secret in etcd.
const SecretsPath = "/registry/secrets/"

// Seal writes a snapshot: the description and the database, compressed and then encrypted.
func (k Keys) Seal(to io.Writer, description Description, database io.Reader) error {
	encrypted, err := k.encrypt(to)
	if err != nil {
		return err
	}
	compressed, _ := gzip.NewWriterLevel(encrypted, gzip.BestSpeed) // fails only for an unknown level
	description.Format = format
	if err := json.NewEncoder(compressed).Encode(description); err != nil {
		return err
	}
	if _, err := io.Copy(compressed, database); err != nil {
		return err
	}
	return errors.Join(compressed.Close(), encrypted.Close())
}

// Reader is an opened snapshot. Its description is authentic; the rest is known to be whole only after Extract.
type Reader struct {
	Description
	// RetiredKey says that it was sealed before the newest key was made.
	RetiredKey bool

	rest io.Reader
}

// Open reads no further than the description, which must be that of the named snapshot.
func (k Keys) Open(from io.Reader, name string) (*Reader, error) {
	decrypted, retired, err := k.decrypt(from)
	if err != nil {
		return nil, err
	}
	decompressed, err := gzip.NewReader(decrypted)
	if err != nil {
		return nil, fmt.Errorf("it is damaged: %w", err)
	}
	lines := bufio.NewReader(decompressed)
	line, err := lines.ReadBytes('\n')
	r := &Reader{RetiredKey: retired, rest: lines}
	if err == nil {
		err = json.Unmarshal(line, &r.Description)
	}
	switch {
	case r.Format > format:
		return nil, fmt.Errorf("it has format %d, which takes a newer holdfast", r.Format)
	case err != nil:
		return nil, fmt.Errorf("it is damaged: %w", err)
	case r.Name != name:
		return nil, fmt.Errorf("it is a copy of %s under another name", r.Name)
	}
	return r, nil
}

// Extract writes the database. After an error, what it wrote must not be used.
func (r *Reader) Extract(to io.Writer) error {
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(to, hash), r.rest); err != nil {
		return err
	}
	if fingerprint.Fingerprint(hash.Sum(nil)) != r.SHA256 {
		return errors.New("its database does not have the SHA-256 that its description gives")
	}
	return nil
}
