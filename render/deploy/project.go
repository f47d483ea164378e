package deploy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"

	"github.com/holdfast-k8s/holdfast/fingerprint"
	"github.com/holdfast-k8s/holdfast/render/internal/layout"
)

// ErrNoProject means that the deployment has no copy of cluster.yaml and the templates.
var ErrNoProject = errors.New("an older holdfast deployed this stack, so the bucket has no copy of cluster.yaml")

// ProjectCopy is what a project holds besides credentials/ and rendered/, to be sealed and kept beside the record.
//
// Sealing is random, so the copy cannot be inside a record that is named by its content. Its key follows from the
// settings instead, and it is stored once for each state of them.
type ProjectCopy struct {
	// Recipient is the operator's age key.
	Recipient string
	// Files returns the files by their path in the project. It is called only if the bucket lacks the copy.
	Files func() (map[string][]byte, error)
}

// projectKey returns "" for a release without a copy.
func (r *Release) projectKey() string {
	if r.Project == nil {
		return ""
	}
	identity := fingerprint.Of(append(r.Rendering.Files()[layout.Settings], r.Project.Recipient...))
	return layout.Prefix(r.KeyPrefix).Project(identity)
}

func (c *ProjectCopy) sealed() ([]byte, error) {
	recipient, err := age.ParseX25519Recipient(c.Recipient)
	if err != nil {
		return nil, err
	}
	files, err := c.Files()
	if err != nil {
		return nil, err
	}
	archive, err := pack(files)
	if err != nil {
		return nil, err
	}
	var sealed bytes.Buffer
	writer, err := age.Encrypt(&sealed, recipient)
	if err != nil {
		return nil, err
	}
	_, err = writer.Write(archive)
	err = errors.Join(err, writer.Close())
	return sealed.Bytes(), err
}

// Project returns the files of a deployment's ProjectCopy. unlock gives the operator's keys, and is called only if
// there is a copy. Anyone who can write to the bucket can seal one, so compare what it renders with the deployment.
func (s *Stack) Project(ctx context.Context, d *Deployment, unlock func() ([]age.Identity, error)) (map[string][]byte, error) {
	if d.index.Project == "" {
		return nil, ErrNoProject
	}
	sealed, err := s.get(ctx, d.bucket, d.index.Project)
	if err != nil {
		return nil, err
	}
	identities, err := unlock()
	if err != nil {
		return nil, err
	}
	var archive []byte
	reader, err := age.Decrypt(bytes.NewReader(sealed), identities...)
	if err == nil {
		archive, err = io.ReadAll(reader)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", layout.URL(d.bucket, d.index.Project), err)
	}
	return unpack(archive)
}
