package webhook

import (
	"bufio"
	"crypto/sha256"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"
	"time"
)

// The columns of tokens.csv. The last two are optional.
const (
	tokenColumn = iota
	userColumn
	uidColumn
	groupsColumn
	expiryColumn
)

type user struct {
	name, uid, groups string
	// expires is zero for a token that never does.
	expires time.Time
}

// table is keyed by a token's hash, so the time of a lookup says nothing of how close a guess was, and the tokens
// themselves are not kept in memory.
type table map[[sha256.Size]byte]user

// parse reads the canonical form that holdfast seals. No error repeats a cell.
func parse(text io.Reader) (table, error) {
	reader := csv.NewReader(bufio.NewReaderSize(text, 64<<10))
	reader.FieldsPerRecord, reader.ReuseRecord = -1, true
	users := table{}
	for {
		row, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return users, nil
		}
		if err != nil {
			return nil, err
		}
		line, _ := reader.FieldPos(0)
		// A later column could narrow what a token may do, so it must not be passed over.
		if len(row) <= uidColumn || len(row) > expiryColumn+1 || row[tokenColumn] == "" || row[userColumn] == "" {
			return nil, fmt.Errorf("line %d: expected token, user, uid, and optionally groups and expiry", line)
		}
		row = append(row, "", "")
		u := user{name: strings.Clone(row[userColumn]), uid: strings.Clone(row[uidColumn]), groups: strings.Clone(row[groupsColumn])}
		if row[expiryColumn] != "" {
			if u.expires, err = time.Parse(time.RFC3339, row[expiryColumn]); err != nil {
				return nil, fmt.Errorf("line %d: the expiry is not an RFC 3339 time", line)
			}
		}
		users[sha256.Sum256([]byte(row[tokenColumn]))] = u
	}
}

// Check reports whether the webhook could answer from a tokens.csv.
func Check(text io.Reader) error {
	_, err := parse(text)
	return err
}

// tokenFile follows tokens.csv. It looks at the file for each review, so none is answered from a replaced one.
type tokenFile struct {
	path string

	mu     sync.Mutex
	loaded fs.FileInfo
	users  table
}

func (f *tokenFile) current() (table, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	file, err := os.Open(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		// A cluster with no users has no file.
		f.loaded, f.users = nil, nil
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if f.loaded == nil || !os.SameFile(f.loaded, info) || !f.loaded.ModTime().Equal(info.ModTime()) || f.loaded.Size() != info.Size() {
		users, err := parse(file)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.path, err)
		}
		f.loaded, f.users = info, users
	}
	return f.users, nil
}
