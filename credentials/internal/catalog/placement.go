package catalog

import (
	"slices"
	"strings"
)

// Form says what a node's file holds of an asset.
type Form int

// The forms. The first three are of public assets.
const (
	// Alone is the first certificate only. The root above an intermediate CA must never be trusted for clients.
	Alone Form = iota
	// Trusted is Alone, followed by the standby during a rotation.
	Trusted
	// Chained is a leaf followed by the chain of an intermediate CA, for clients that know only the root.
	Chained
	// Whole is a secret, decrypted.
	Whole
	// TokenRow is a bootstrap token, appended to tokens.csv as a row.
	TokenRow
	// TokenRows are appended to tokens.csv.
	TokenRows
)

// Placement is one file on the nodes of some roles.
type Placement struct {
	Asset Asset
	Roles []Role
	Path  string
	Form  Form
}

// Restarts returns the units of a role that read the file only when they start.
func (p Placement) Restarts(role Role) []string {
	d := p.Asset.Row.declared
	return slices.Clone(d.restarts[strings.TrimPrefix(p.Path, d.path)][role])
}

// Placements lists where the built-in assets go, given the stage of each rotation that is under way.
func (c *Catalog) Placements(rotations map[string]int) []Placement {
	var all []Placement
	for _, r := range c.Rows {
		all = append(all, c.placementsOf(r, rotations[r.Name] > 0)...)
	}
	return all
}

func (c *Catalog) placementsOf(r *Row, rotating bool) []Placement {
	d := r.declared
	public := func(roles []Role, suffix string, form Form) Placement {
		return Placement{r.Public(), roles, d.path + suffix, form}
	}
	secret := func(roles []Role, suffix string) Placement {
		return Placement{r.Secret(), roles, d.path + suffix, Whole}
	}
	if !r.Needed {
		return nil
	}
	switch r.Kind {
	case AuthorityRow:
		files := []Placement{public(d.roles, ".crt", Trusted), public(d.signers, "-signer.crt", Alone), secret(d.signers, "-signer.key")}
		if d.kubeadmSince > 0 && c.version >= d.kubeadmSince {
			files = append(files, secret(d.signers, ".key"))
		}
		return files
	case LeafRow:
		if d.hosts != nil {
			return []Placement{public(d.roles, ".crt", Chained), secret(d.roles, ".key")}
		}
		return []Placement{public(d.roles, ".crt", Alone), secret(d.roles, ".key")}
	case SigningKeyRow:
		readers := d.roles
		if c.Live {
			readers = slices.Concat(d.roles, d.watchers)
		}
		return []Placement{public(readers, ".pub", Trusted), secret(d.roles, ".key")}
	case TokensRow:
		return []Placement{{r.Secret(), d.roles, d.path, TokenRows}}
	case BootstrapRow:
		// Controllers accept the token, and workers present it.
		accepted := []Placement{secret(controllerOnly, "")}
		if rotating {
			accepted = append(accepted, Placement{r.Assets(true)[0], controllerOnly, d.path + "-standby", Whole})
		}
		if c.Bootstrap == BootstrapStatic {
			for i := range accepted {
				accepted[i].Path, accepted[i].Form = tokenFilePath, TokenRow
			}
		}
		return append(accepted, secret(d.roles, ""))
	default:
		return []Placement{secret(d.roles, "")}
	}
}

// Holders returns the roles whose nodes get an asset, in the order of Roles.
func (c *Catalog) Holders(a Asset, rotating bool) []Role {
	held := c.Custom[a.Name]
	if a.Row != nil {
		for _, p := range c.placementsOf(a.Row, rotating) {
			if p.Asset.Name == a.Name || rotating && p.Form == Trusted && a.Standby && !a.IsSecret() {
				held = slices.Concat(held, p.Roles)
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(Roles), func(role Role) bool { return !slices.Contains(held, role) })
}
