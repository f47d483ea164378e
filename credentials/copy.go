package credentials

import (
	"context"
	"fmt"

	"github.com/holdfast-k8s/holdfast/credentials/internal/sealed"
)

// ReadCopy decrypts a sealed file from another time of this project, such as the one that a snapshot was taken at.
func (s *Store) ReadCopy(ctx context.Context, name string, content []byte) ([]byte, error) {
	file, err := sealed.Parse(content)
	if err != nil {
		return nil, err
	}
	if file.Name != name {
		return nil, fmt.Errorf("it is %s, not %s", file.Name, name)
	}
	if err := s.vault.Unlock(ctx); err != nil {
		return nil, err
	}
	return s.vault.Decrypt(file)
}
