package credentials

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-k8s/holdfast/credentials/internal/catalog"
	"github.com/holdfast-k8s/holdfast/credentials/internal/history"
	"github.com/holdfast-k8s/holdfast/credentials/keyring"
	"github.com/holdfast-k8s/holdfast/fingerprint"
)

var (
	// ErrUnrelated means that two sets of credentials are different clusters'.
	ErrUnrelated = errors.New("the project's credentials are unrelated to the deployed ones")
	// ErrStale means that the deployed credentials hold changes that the project lacks.
	ErrStale = errors.New("this checkout is older than what is deployed")
	// ErrOutright means that deploying would replace a credential without the stages of a rotation. It may come
	// together with ErrStale, and then going back on purpose is not safe either.
	ErrOutright = errors.New("a deployed credential would be replaced outright, which breaks the cluster")
)

// Lineage is a compact, public mark of where a store stands, kept with a deployment.
type Lineage struct {
	KeyringID     string                  `json:"keyringId"`
	KeyringDigest fingerprint.Fingerprint `json:"keyringDigest"`
	// Trusted has the public keys of each CA, including a standby.
	Trusted map[string][]fingerprint.Fingerprint `json:"trusted"`
	Secrets map[string]Version                   `json:"secrets"`
	// Issued has the start of each leaf certificate.
	Issued map[string]time.Time `json:"issued"`
	// TokenHistory is all that tokens.csv descends from. Two branches can reach one Version by different revocations.
	TokenHistory []fingerprint.Fingerprint `json:"tokenHistory,omitempty"`
}

// Version is a point in a secret's history. Revoking a new user returns tokens.csv to an earlier fingerprint, so the
// fingerprint alone would make the checkout that still has that user look like a descendant.
type Version struct {
	Fingerprint fingerprint.Fingerprint `json:"fingerprint"`
	// Occurrence is 1 the first time that the secret has this fingerprint, 2 the second, and so on.
	Occurrence int `json:"occurrence"`
	// Outright counts the times that the secret was replaced without a rotation, while no cluster was known to run.
	Outright int `json:"outright,omitempty"`
}

// Lineage returns the mark of a store that has passed Check.
func (s *Store) Lineage() Lineage {
	l := Lineage{
		KeyringID: s.vault.Ring.ID, KeyringDigest: s.vault.Ring.Digest(),
		Trusted: map[string][]fingerprint.Fingerprint{}, Secrets: map[string]Version{}, Issued: map[string]time.Time{},
	}
	for _, a := range s.vault.Existing() {
		switch file := s.vault.Sealed(a); {
		case a.Kind == catalog.KindCertificate && a.Row.Kind == catalog.AuthorityRow:
			l.Trusted[a.Row.Name] = append(l.Trusted[a.Row.Name], fingerprint.Of(s.vault.Public(a).KeyInfo))
		case a.Kind == catalog.KindCertificate:
			l.Issued[a.Name] = s.vault.Public(a).Certificates[0].NotBefore.UTC()
		case a.Kind == catalog.KindRequestKey: // no node has it, and it goes once it is answered
		case file != nil && !a.Standby: // the keyring's generations cover a standby
			past := history.Of(file)
			l.Secrets[a.Name] = Version{file.Fingerprint, past[file.Fingerprint], past[history.Outright]}
			if a.Kind == catalog.KindTokens {
				l.TokenHistory = file.Versions()
			}
		}
	}
	return l
}

// DescendsFrom returns nil if the store holds everything that deployed does, and otherwise an error that wraps
// ErrUnrelated, ErrOutright or ErrStale and names the files.
func (s *Store) DescendsFrom(deployed Lineage) error {
	local := s.Lineage()
	if local.KeyringID != deployed.KeyringID {
		return fmt.Errorf("%w: %s is another keyring", ErrUnrelated, keyring.Path)
	}
	for _, name := range slices.Sorted(maps.Keys(deployed.Trusted)) {
		isShared := func(key fingerprint.Fingerprint) bool { return slices.Contains(local.Trusted[name], key) }
		if !slices.ContainsFunc(deployed.Trusted[name], isShared) {
			return fmt.Errorf("%w: %s/%s.pem is another CA", ErrUnrelated, Dir, name)
		}
	}
	var behind []string
	if local.KeyringDigest != deployed.KeyringDigest && !slices.Contains(s.vault.Ring.Ancestors, deployed.KeyringDigest) {
		behind = append(behind, keyring.Path)
	}
	for _, name := range slices.Sorted(maps.Keys(deployed.Secrets)) {
		a, version := s.catalog.Asset(name), deployed.Secrets[name]
		past, same := history.Of(s.vault.Sealed(a)), s.vault.Fingerprint(a) == version.Fingerprint
		switch {
		case !s.vault.Exists(a) && a.Row == nil: // a secret file that was retired
		case !same && a.Row != nil && past[history.Outright] > version.Outright:
			return fmt.Errorf("%w: %s; restore it from git, and run `holdfast rotate %s`", ErrOutright, a.Path(), a.Row.Name)
		case !same && past[version.Fingerprint] < version.Occurrence,
			a.Kind == catalog.KindTokens && !past.Covers(history.Count(deployed.TokenHistory)):
			behind = append(behind, a.Path())
		}
	}
	for name, issued := range deployed.Issued {
		if at, ok := local.Issued[name]; ok && at.Before(issued) {
			behind = append(behind, s.catalog.Asset(name).Path())
		}
	}
	if len(behind) == 0 {
		return nil
	}
	slices.Sort(behind)
	stale := fmt.Errorf("%w: %s", ErrStale, strings.Join(behind, ", "))
	if atRest := s.catalog.Asset(EncryptionConfig).Path(); slices.Contains(behind, atRest) {
		return fmt.Errorf("%w; %w, since Secrets may need a key that this %s lacks; pull what was deployed or run "+
			"`holdfast recover`, and undo a stage with `holdfast rotate --back`", stale, ErrOutright, atRest)
	}
	return stale
}
