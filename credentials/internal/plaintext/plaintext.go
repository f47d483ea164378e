// Package plaintext keeps track of the plaintext files that a user may keep beside sealed ones, so that an edit can be
// told from a copy that is merely old. It needs no key.
package plaintext

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-k8s/holdfast/credentials/internal/canonical"
	"github.com/holdfast-k8s/holdfast/credentials/internal/catalog"
	"github.com/holdfast-k8s/holdfast/credentials/internal/vault"
	"github.com/holdfast-k8s/holdfast/credentials/tokens"
	"github.com/holdfast-k8s/holdfast/fingerprint"
)

const memoryPath = catalog.Dir + "/.plaintext-record.json"

// memory is what this checkout knows about its plaintext files. Git ignores it, like them.
type memory struct {
	// Matches has, for each file, both sides as they were when they last agreed.
	Matches map[string]match `json:"matches"`
	// Revoked has the digests of tokens that holdfast took out of this checkout's tokens.csv. An editor that still
	// shows the file from before could otherwise save them back as an edit.
	Revoked []fingerprint.Fingerprint `json:"revoked,omitempty"`
}

type match struct {
	Plaintext fingerprint.Fingerprint `json:"plaintext"`
	Sealed    fingerprint.Fingerprint `json:"sealed"`
}

// State says how a plaintext file relates to the sealed one.
type State int

// The states.
const (
	// Same means that neither has changed since they agreed.
	Same State = iota
	// Outdated means that only the sealed file has changed, for example by a pull.
	Outdated
	// New means that there is no sealed file.
	New
	// Edited means that only the plaintext has changed.
	Edited
	// Unknown means that both have changed, or that they have never been compared.
	Unknown
)

// Pending says why a file in this state awaits sealing, or is empty.
func (s State) Pending() string {
	return map[State]string{
		New:     "is not sealed yet",
		Edited:  "has been edited and is not sealed yet",
		Unknown: "has a plaintext copy that may differ",
	}[s]
}

// compare takes the zero match for none, and the zero fingerprint for no sealed file.
func compare(last, now match) State {
	switch {
	case now.Sealed == fingerprint.Fingerprint{}:
		return New
	case last == now:
		return Same
	case last.Plaintext == now.Plaintext:
		return Outdated
	case last.Sealed == now.Sealed:
		return Edited
	}
	return Unknown
}

// Copy is one plaintext file, in canonical form.
type Copy struct {
	Asset catalog.Asset
	canonical.Secret
}

// Copies are the plaintext files of a project. Each is read on first use.
type Copies struct {
	vault  *vault.Vault
	read   map[string]*Copy
	memory memory
}

// Load reads what the checkout remembers about its plaintext files.
func Load(v *vault.Vault) (*Copies, error) {
	c := &Copies{vault: v, read: map[string]*Copy{}}
	if v.Has(memoryPath) {
		data, err := v.ReadFile(memoryPath)
		if err != nil {
			return nil, err
		}
		if err := json.Unmarshal(data, &c.memory); err != nil {
			return nil, fmt.Errorf("%s is damaged; delete it", memoryPath)
		}
	}
	if c.memory.Matches == nil {
		c.memory.Matches = map[string]match{}
	}
	return c, nil
}

// Of returns an asset's plaintext file, or nil if it has none.
func (c *Copies) Of(a catalog.Asset) (*Copy, error) {
	if file := c.read[a.Name]; file != nil || !c.vault.HasPlaintext(a) {
		return file, nil
	}
	data, err := c.vault.ReadPlaintext(a.PlaintextPath())
	if err != nil {
		return nil, err
	}
	secret, err := canonical.ParseSecret(a.Kind, a.PlaintextPath(), data)
	if err != nil {
		return nil, err
	}
	c.read[a.Name] = &Copy{a, secret}
	return c.read[a.Name], nil
}

// All returns the files by name, which puts the bootstrap token before a tokens.csv that may repeat it.
func (c *Copies) All() ([]*Copy, error) {
	var files []*Copy
	var faults []error
	for _, name := range c.vault.Names() {
		file, err := c.Of(c.vault.Catalog.Asset(name))
		if faults = append(faults, err); file != nil {
			files = append(files, file)
		}
	}
	return files, errors.Join(faults...)
}

// State compares a file with the sealed one.
func (c *Copies) State(file *Copy) State {
	return compare(c.memory.Matches[file.Asset.Name], c.current(file))
}

func (c *Copies) current(file *Copy) match {
	return match{fingerprint.Keyed([]byte(file.Tokens.Bootstrap), file.Asset.Name, file.Plaintext), c.vault.Fingerprint(file.Asset)}
}

// HasRemovedToken reports whether a file holds a token that holdfast once took out of it.
func (c *Copies) HasRemovedToken(file *Copy) bool {
	return len(without(c.memory.Revoked, file.Tokens.Rows)) < len(c.memory.Revoked)
}

// Remember notes that a file and the sealed one now agree.
func (c *Copies) Remember(file *Copy) {
	c.memory.Matches[file.Asset.Name] = c.current(file)
	c.memory.Revoked = without(c.memory.Revoked, file.Tokens.Rows)
	data, _ := json.Marshal(c.memory) // none of its types can fail
	c.vault.Put(vault.Change{Path: memoryPath, Data: data, Mode: 0o600})
}

// Refresh rewrites a file after holdfast itself has changed the secret.
func (c *Copies) Refresh(old *Copy, current []byte) {
	for _, row := range old.Tokens.Rows {
		c.memory.Revoked = append(c.memory.Revoked, tokenDigest(row))
	}
	fresh := &Copy{old.Asset, canonical.Secret{Plaintext: current}}
	if old.Asset.Kind == catalog.KindTokens {
		fresh.Tokens.Rows, _ = tokens.ParseCanonical(current) // it has just been sealed in that form
	}
	c.read[old.Asset.Name] = fresh
	c.Remember(fresh)
	c.vault.Put(vault.Change{Path: old.Asset.PlaintextPath(), Data: append([]byte{}, fresh.Plaintext...), Mode: 0o600, Plaintext: true})
}

func tokenDigest(row tokens.Row) fingerprint.Fingerprint { return fingerprint.Of([]byte(row.Token)) }

// without returns the digests that belong to none of the rows' tokens.
func without(digests []fingerprint.Fingerprint, rows []tokens.Row) []fingerprint.Fingerprint {
	if len(digests) == 0 {
		return nil
	}
	present := make(map[fingerprint.Fingerprint]bool, len(rows))
	for _, row := range rows {
		present[tokenDigest(row)] = true
	}
	return slices.DeleteFunc(slices.Clone(digests), func(digest fingerprint.Fingerprint) bool { return present[digest] })
}
