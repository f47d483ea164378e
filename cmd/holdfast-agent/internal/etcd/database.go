package etcd

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/holdfast-k8s/holdfast/credentials/snapshot"
	"github.com/holdfast-k8s/holdfast/fingerprint"
)

// encryptedPrefix starts a value that the API server has encrypted, and names the provider and the key.
var encryptedPrefix = regexp.MustCompile(`^k8s:enc:[^:]+:[^:]+:[^:]+:`)

// describe checks the SHA-256 with which etcd ends a snapshot, and finds the at-rest keys that are in use.
func describe(path string) (database snapshot.Database, err error) {
	file, err := os.Open(path)
	if err != nil {
		return database, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return database, err
	}
	hash := sha256.New()
	if _, err := io.CopyN(hash, file, info.Size()-sha256.Size); err != nil {
		return database, err
	}
	trailer, err := io.ReadAll(file)
	if err != nil {
		return database, err
	}
	if !bytes.Equal(trailer, hash.Sum(nil)) {
		return database, errors.New("the snapshot does not match the checksum that etcd sent with it")
	}
	hash.Write(trailer)
	database.Size, database.SHA256 = info.Size(), fingerprint.Fingerprint(hash.Sum(nil))

	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return database, err
	}
	defer db.Close()
	err = db.View(func(tx *bbolt.Tx) (err error) {
		database.Samples, err = sample(tx.Bucket([]byte("key")))
		return err
	})
	return database, err
}

// sample returns the smallest object under each at-rest key, for Secrets and for all else. It looks at the present
// only: the history may hold objects under a key that is no longer needed.
func sample(revisions *bbolt.Bucket) ([]snapshot.Sample, error) {
	if revisions == nil {
		return nil, errors.New("the snapshot has no bucket of keys")
	}
	present := map[string][]byte{}
	err := revisions.ForEach(func(_, record []byte) error {
		path, value, err := decodeKeyValue(record)
		// A deletion is a record without a value.
		if len(value) > 0 && (strings.HasPrefix(path, snapshot.SecretsPath) || encryptedPrefix.Match(value)) {
			present[path] = value
		} else {
			delete(present, path)
		}
		return err
	})
	type use struct {
		key    string
		secret bool
	}
	smallest := map[use]string{}
	for _, path := range slices.Sorted(maps.Keys(present)) {
		u := use{string(encryptedPrefix.Find(present[path])), strings.HasPrefix(path, snapshot.SecretsPath)}
		if other, seen := smallest[u]; !seen || len(present[path]) < len(present[other]) {
			smallest[u] = path
		}
	}
	var samples []snapshot.Sample
	for _, path := range slices.Sorted(maps.Values(smallest)) {
		s := snapshot.Sample{Path: path}
		if encryptedPrefix.Match(present[path]) {
			s.Value = bytes.Clone(present[path])
		}
		samples = append(samples, s)
	}
	return samples, err
}

// decodeKeyValue reads etcd's mvccpb.KeyValue, a protocol buffer whose fields are all numbers or bytes.
func decodeKeyValue(record []byte) (path string, value []byte, err error) {
	const numberType, bytesType, keyField, valueField = 0, 2, 1, 5
	damaged := errors.New("the snapshot holds a record that is not a key and a value")
	for len(record) > 0 {
		tag, tagSize := binary.Uvarint(record)
		if tagSize <= 0 {
			return "", nil, damaged
		}
		number, numberSize := binary.Uvarint(record[tagSize:])
		if numberSize <= 0 {
			return "", nil, damaged
		}
		if record = record[tagSize+numberSize:]; tag&7 == numberType {
			continue
		}
		if tag&7 != bytesType || number > uint64(len(record)) {
			return "", nil, damaged
		}
		switch tag >> 3 {
		case keyField:
			path = string(record[:number])
		case valueField:
			value = record[:number]
		}
		record = record[number:]
	}
	return path, value, nil
}
