package credentials

import (
	"io/fs"
	"slices"

	"github.com/holdfast-k8s/holdfast/credentials/internal/canonical"
	"github.com/holdfast-k8s/holdfast/credentials/internal/catalog"
	"github.com/holdfast-k8s/holdfast/credentials/pki"
	"github.com/holdfast-k8s/holdfast/fingerprint"
)

// Delivery says how a file comes to be on a node.
type Delivery string

const (
	// Public content is copied.
	Public Delivery = "public"
	// Secret content is decrypted.
	Secret Delivery = "secret"
	// TokenRow is a bootstrap token that is decrypted and appended to tokens.csv as a row.
	TokenRow Delivery = "token"
	// TokenRows are decrypted and appended to tokens.csv.
	TokenRows Delivery = "rows"
)

// NodeFile is a credential as a node gets it. It holds no secret and no ciphertext.
type NodeFile struct {
	Asset       string
	Path        string
	Mode        fs.FileMode
	Delivery    Delivery
	Fingerprint fingerprint.Fingerprint
	// Content is set for a Public file.
	Content []byte
	// Restarts are the systemd units that must restart if the file changes on a running node. Other readers reload it.
	Restarts []string
}

// Inventory is all that rendering may know about the credentials.
type Inventory struct {
	// Files are the built-in credentials of each role, in the table's order.
	Files map[Role][]NodeFile
	// Custom has the fingerprint of each of the user's own secrets.
	Custom     map[string]fingerprint.Fingerprint
	KMSKeyARNs []string
}

var secretDeliveries = map[catalog.Form]Delivery{catalog.Whole: Secret, catalog.TokenRow: TokenRow, catalog.TokenRows: TokenRows}

func newInventory(kmsKeyARNs []string) Inventory {
	return Inventory{Files: map[Role][]NodeFile{}, Custom: map[string]fingerprint.Fingerprint{}, KMSKeyARNs: kmsKeyARNs}
}

// add takes content for a public file, and sum for a secret.
func (inv *Inventory) add(p catalog.Placement, content []byte, sum fingerprint.Fingerprint) {
	file := NodeFile{Asset: p.Asset.Name, Path: p.Path, Mode: 0o600, Delivery: secretDeliveries[p.Form], Fingerprint: sum}
	if !p.Asset.IsSecret() {
		file.Mode, file.Delivery, file.Content, file.Fingerprint = 0o644, Public, content, fingerprint.Of(content)
	}
	for _, role := range p.Roles {
		file.Restarts = p.Restarts(role)
		inv.Files[Role(role)] = append(inv.Files[Role(role)], file)
	}
}

// Inventory returns the sealed state, without decrypting. A secret that so far exists only as plaintext has the zero
// fingerprint, and is among Pending.
func (s *Store) Inventory() (Inventory, error) {
	if err := s.checkComplete(); err != nil {
		return Inventory{}, err
	}
	inv := newInventory(s.vault.Ring.KMSKeyARNs())
	for _, p := range s.catalog.Placements(s.vault.Ring.Rotations) {
		switch file := s.vault.Sealed(p.Asset); {
		case !p.Asset.IsSecret():
			inv.add(p, s.publicContent(p.Asset.Row, p.Form), fingerprint.Fingerprint{})
		case p.Form == catalog.TokenRows && (file == nil || file.Summary == canonical.SummaryEmpty):
		default:
			inv.add(p, nil, s.vault.Fingerprint(p.Asset))
		}
	}
	for name := range s.spec.Custom {
		inv.Custom[name] = s.vault.Fingerprint(s.catalog.Asset(name))
	}
	return inv, nil
}

func (s *Store) publicContent(r *catalog.Row, form catalog.Form) []byte {
	content := s.vault.Public(r.Public()).First()
	switch {
	case form == catalog.Trusted && s.vault.Stage(r) > 0:
		return slices.Concat(content, s.vault.Public(r.Assets(true)[0]).First())
	case form == catalog.Chained:
		return slices.Concat(content, s.vault.Public(r.Issuer.Public()).Intermediates(), pki.EncodeCertificates(s.issuer.CrossCertificates(r)...))
	}
	return content
}

// FixtureInventory stands in for real credentials in golden files. Its fingerprints depend only on names.
func FixtureInventory(spec Spec, withTokens bool) Inventory {
	inv := newInventory(slices.Sorted(slices.Values(spec.Wrapping.KMSKeyARNs)))
	for _, p := range spec.catalog().Placements(nil) {
		if content := []byte("fixture " + p.Asset.Name + "\n"); withTokens || p.Form != catalog.TokenRows {
			inv.add(p, content, fingerprint.Of(content))
		}
	}
	for name := range spec.Custom {
		inv.Custom[name] = fingerprint.Of([]byte("fixture " + name + "\n"))
	}
	return inv
}
