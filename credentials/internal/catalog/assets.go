package catalog

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// Dir is the directory of a project that holds its credentials.
const Dir = "credentials"

// Kind says what an asset contains.
type Kind string

// The kinds of asset. The first two are stored in the clear.
const (
	KindCertificate      Kind = "certificate"
	KindPublicKey        Kind = "public-key"
	KindPrivateKey       Kind = "private-key"
	KindBootstrapToken   Kind = "bootstrap-token"
	KindTokens           Kind = "tokens"
	KindEncryptionConfig Kind = "encryption-config"
	KindFingerprintKey   Kind = "fingerprint-key"
	KindSnapshotKeys     Kind = "snapshot-keys"
	KindRequestKey       Kind = "request-key"
	KindCustom           Kind = "custom"
)

// Asset is one stored file of a row, or one of the user's own secrets.
type Asset struct {
	Name string
	Kind Kind
	// Row is nil for a secret of the user's own.
	Row *Row
	// Standby marks the half of a rotation that is trusted but not in use.
	Standby bool
}

// Assets returns a row's public file, if it has one, and then its secret.
func (r *Row) Assets(standby bool) []Asset {
	stem := r.Name
	if standby {
		stem += "-standby"
	}
	one := func(suffix string, kind Kind) Asset { return Asset{stem + suffix, kind, r, standby} }
	switch r.Kind {
	case AuthorityRow, LeafRow:
		return []Asset{one(".pem", KindCertificate), one("-key.pem", KindPrivateKey)}
	case SigningKeyRow:
		return []Asset{one("-pub.pem", KindPublicKey), one("-key.pem", KindPrivateKey)}
	case EncryptionRow:
		return []Asset{one("", KindEncryptionConfig)}
	case BootstrapRow:
		return []Asset{one("", KindBootstrapToken)}
	case SnapshotKeyRow:
		return []Asset{one("", KindSnapshotKeys)}
	case TokensRow:
		return []Asset{one("", KindTokens)}
	default:
		return []Asset{one("", KindFingerprintKey)}
	}
}

// Public returns the certificate or public key of a pair.
func (r *Row) Public() Asset { return r.Assets(false)[0] }

// Secret returns the key of a pair, or the only file of any other row.
func (r *Row) Secret() Asset {
	assets := r.Assets(false)
	return assets[len(assets)-1]
}

// Request returns the key of a CA that awaits its certificate from elsewhere. No custom secret can have its name.
func (r *Row) Request() Asset {
	return Asset{Name: r.Name + "+request-key.pem", Kind: KindRequestKey, Row: r}
}

// Managed reports whether only holdfast may write the asset.
func (a Asset) Managed() bool {
	return a.Standby || a.Kind == KindFingerprintKey || a.Kind == KindRequestKey
}

// PublicHalf returns the certificate or public key that belongs to a private key.
func (a Asset) PublicHalf() Asset { return a.Row.Assets(a.Standby)[0] }

// IsSecret reports whether the asset is stored sealed.
func (a Asset) IsSecret() bool { return a.Kind != KindCertificate && a.Kind != KindPublicKey }

// Path is where the asset is stored in a project.
func (a Asset) Path() string {
	if a.IsSecret() {
		return a.PlaintextPath() + ".enc"
	}
	return a.PlaintextPath()
}

// PlaintextPath is where a user may put the asset in the clear.
func (a Asset) PlaintextPath() string { return Dir + "/" + a.Name }

// Asset returns the asset with this name. Any name outside the table is a custom secret's.
func (c *Catalog) Asset(name string) Asset {
	if i := slices.IndexFunc(c.Assets, func(a Asset) bool { return a.Name == name }); i >= 0 {
		return c.Assets[i]
	}
	return Asset{Name: name, Kind: KindCustom}
}

// AssetName lets a user name an asset by its file, as a shell completes it.
func AssetName(name string) string {
	return strings.TrimSuffix(strings.TrimPrefix(name, Dir+"/"), ".enc")
}

var customNamePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]*$`)

// CheckCustomName reports why name cannot be one of the user's own secrets.
func (c *Catalog) CheckCustomName(name string) error {
	// Some file systems ignore case, and git's allow-list lets the reserved names through in the clear.
	lower := strings.ToLower(name)
	switch {
	case !customNamePattern.MatchString(name) || len(name) > 100:
		return errors.New("must name a file in credentials/: at most 100 letters, digits and _ . -")
	case strings.HasSuffix(lower, ".enc"):
		return errors.New("must be the name without .enc")
	case c.Asset(lower).Row != nil || lower == "keyring.json" || lower == "tokens.roster":
		return errors.New("is the name of a built-in asset; choose another")
	}
	return nil
}
