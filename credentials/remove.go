package credentials

import (
	"fmt"

	"github.com/holdfast-k8s/holdfast/credentials/internal/catalog"
)

// Remove deletes one of the user's own secrets that no node holds. It needs no key.
func (s *Store) Remove(name string) error {
	a := s.catalog.Asset(catalog.AssetName(name))
	switch {
	case s.vault.Ring == nil:
		return ErrNoCredentials
	case a.Row != nil:
		return fmt.Errorf("%s is built in, and only a secret of your own can be removed; see `holdfast rotate --help`", a.Name)
	case s.spec.Custom[a.Name] != nil:
		return fmt.Errorf("%s nodes hold %s; take it out of customFiles in cluster.yaml first", s.spec.Custom[a.Name][0], a.Name)
	case s.catalog.CheckCustomName(a.Name) != nil || !s.vault.Has(a.Path()) && !s.vault.Listed(a):
		return fmt.Errorf("there is no secret %q; `holdfast credentials list` shows what there is", a.Name)
	}
	s.vault.Remove(a)
	if s.vault.Has(a.PlaintextPath()) {
		s.notef("%s still holds the secret in the clear; delete it yourself.", a.PlaintextPath())
	}
	return nil
}
