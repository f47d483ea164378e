package credentials

import (
	"io/fs"
	"maps"
	"slices"
	"strings"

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

// view is the part of a public asset that a node file shows.
type view int

const (
	// alone is the first certificate. A root that stands above an intermediate CA must never be trusted for clients.
	alone view = iota
	// trusted is alone, followed by the standby during a rotation.
	trusted
	// chained is a leaf with the chain of an intermediate CA, for clients that know only the root.
	chained
)

type placement struct {
	asset    asset
	roles    []Role
	path     string
	delivery Delivery
	view     view
}

// placements lists where the table's assets go.
func placements(spec Spec, rotations map[string]int) []placement {
	var all []placement
	for i := range table {
		if r := &table[i]; r.needed(spec) {
			all = append(all, r.placements(spec, rotations[r.name] > 0)...)
		}
	}
	return all
}

func (r *row) placements(spec Spec, rotating bool) []placement {
	public := func(roles []Role, suffix string, v view) placement {
		return placement{r.public(), roles, r.path + suffix, Public, v}
	}
	secret := func(roles []Role, suffix string) placement {
		return placement{asset: r.secret(), roles: roles, path: r.path + suffix, delivery: Secret}
	}
	switch r.kind {
	case authorityRow:
		return []placement{public(r.roles, ".crt", trusted), public(r.signers, "-signer.crt", alone), secret(r.signers, "-signer.key")}
	case leafRow:
		if r.hosts != nil {
			return []placement{public(r.roles, ".crt", chained), secret(r.roles, ".key")}
		}
		return []placement{public(r.roles, ".crt", alone), secret(r.roles, ".key")}
	case signingKeyRow:
		return []placement{public(r.roles, ".pub", trusted), secret(r.roles, ".key")}
	case tokensRow:
		return []placement{{asset: r.secret(), roles: r.roles, path: r.path, delivery: TokenRows}}
	case bootstrapRow:
		accepted := []placement{secret(controllerOnly, "")}
		if rotating {
			accepted = append(accepted, placement{asset: r.assets(true)[0], roles: controllerOnly, path: r.path + "-standby", delivery: Secret})
		}
		if spec.Bootstrap == BootstrapStatic {
			for i := range accepted {
				accepted[i].path, accepted[i].delivery = tokenFilePath, TokenRow
			}
		}
		return append(accepted, secret(r.roles, ""))
	default:
		return []placement{secret(r.roles, "")}
	}
}

// holders returns the roles that get an asset, in a fixed order.
func (s *Store) holders(a asset) []Role {
	held := s.spec.Custom[a.name]
	if a.row != nil && a.row.needed(s.spec) {
		rotating := s.stage(a.row) > 0
		for _, p := range a.row.placements(s.spec, rotating) {
			if p.asset.name == a.name || rotating && p.view == trusted && a.standby && !a.isSecret() {
				held = append(held, p.roles...)
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(roles), func(role Role) bool { return !slices.Contains(held, role) })
}

func (inv *Inventory) add(p placement, content []byte, sum fingerprint.Fingerprint) {
	file := NodeFile{Asset: p.asset.name, Path: p.path, Mode: 0o600, Delivery: p.delivery, Fingerprint: sum}
	if p.delivery == Public {
		file.Mode, file.Content, file.Fingerprint = 0o644, content, fingerprint.Of(content)
	}
	for _, role := range p.roles {
		file.Restarts = slices.Clone(p.asset.row.restarts[strings.TrimPrefix(p.path, p.asset.row.path)][role])
		inv.Files[role] = append(inv.Files[role], file)
	}
}

func newInventory() Inventory {
	return Inventory{Files: map[Role][]NodeFile{}, Custom: map[string]fingerprint.Fingerprint{}}
}

// Inventory returns the sealed state, without decrypting. A secret that so far exists only as plaintext has the zero
// fingerprint, and is among Pending.
func (s *Store) Inventory() (Inventory, error) {
	if err := s.checkComplete(); err != nil {
		return Inventory{}, err
	}
	inv := newInventory()
	inv.KMSKeyARNs = s.ring.KMSKeyARNs()
	for _, p := range placements(s.spec, s.ring.Rotations) {
		switch file := s.sealed[p.asset.name]; {
		case p.delivery == Public:
			inv.add(p, s.show(p.asset, p.view), fingerprint.Fingerprint{})
		case p.delivery == TokenRows && (file == nil || file.Summary == summaryEmpty):
		default:
			inv.add(p, nil, s.fingerprintOf(p.asset))
		}
	}
	for name := range s.spec.Custom {
		inv.Custom[name] = s.fingerprintOf(assetNamed(name))
	}
	return inv, nil
}

func (s *Store) show(a asset, v view) []byte {
	content := s.public[a.name].first()
	switch {
	case v == trusted && s.stage(a.row) > 0:
		return slices.Concat(content, s.public[a.row.assets(true)[0].name].first())
	case v == chained:
		return slices.Concat(content, s.public[mustRow(a.row.issuer).public().name].intermediates())
	}
	return content
}

// FixtureInventory stands in for real credentials in golden files. Its fingerprints depend only on names.
func FixtureInventory(spec Spec, withTokens bool) Inventory {
	inv := newInventory()
	inv.KMSKeyARNs = slices.Sorted(slices.Values(spec.Wrapping.KMSKeyARNs))
	for _, p := range placements(spec, nil) {
		if content := []byte("fixture " + p.asset.name + "\n"); withTokens || p.delivery != TokenRows {
			inv.add(p, content, fingerprint.Of(content))
		}
	}
	for name := range maps.Keys(spec.Custom) {
		inv.Custom[name] = fingerprint.Of([]byte("fixture " + name + "\n"))
	}
	return inv
}
