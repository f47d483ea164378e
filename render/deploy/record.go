package deploy

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/holdfast-k8s/holdfast/credentials"
	"github.com/holdfast-k8s/holdfast/fingerprint"
	"github.com/holdfast-k8s/holdfast/render/internal/layout"
	"github.com/holdfast-k8s/holdfast/render/plan"
)

const (
	recordFormat     = 1
	indexName        = "deployment.json"
	maxTemplateBytes = 1_000_000
)

// Release is all that one deploy puts in AWS.
type Release struct {
	Rendering plan.Rendering
	// Bucket and KeyPrefix, which ends in a slash, say where the cluster's objects go.
	Bucket, KeyPrefix string
	// Bundles holds each group's bundle by its key in the bucket.
	Bundles map[string][]byte
	// KMSKeyARNs are the keys that open the bundles.
	KMSKeyARNs  []string
	Credentials Credentials
	// AgentArchitectures has "amd64" or "arm64" for each group that runs the agent.
	AgentArchitectures map[string]string
}

// Credentials is what a deploy needs of a *credentials.Store.
type Credentials interface {
	Committed() (map[string][]byte, error)
	Lineage() credentials.Lineage
	DescendsFrom(deployed credentials.Lineage) error
	VerifyRoster(ctx context.Context) error
}

// Deployment is what a stack was last given.
type Deployment struct {
	Rendering plan.Rendering
	// Files holds the committed files of credentials/ by their path in the project.
	Files map[string][]byte

	index index
}

// index is a record's deployment.json.
type index struct {
	Format   int                     `json:"format"`
	Template fingerprint.Fingerprint `json:"template"`
	// Bundles holds the ETag of each bundle by its key.
	Bundles    map[string]string   `json:"bundles"`
	KMSKeyARNs []string            `json:"kmsKeyArns"`
	Lineage    credentials.Lineage `json:"lineage"`
}

// object is something to keep in the bucket.
type object struct {
	key     string
	content []byte
}

// template returns the stack as it is uploaded: without indentation, which would count towards CloudFormation's limit,
// and in ASCII, because GetTemplate gives other characters back as "?".
func (r *Release) template() (object, error) {
	var compact bytes.Buffer
	if err := json.Compact(&compact, r.Rendering.Stack); err != nil {
		return object{}, fmt.Errorf("rendered/stack.json: %w", err)
	}
	text := make([]byte, 0, compact.Len())
	for _, c := range compact.String() {
		if c < utf8.RuneSelf {
			text = append(text, byte(c))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, c) {
			text = fmt.Appendf(text, `\u%04x`, unit)
		}
	}
	if len(text) > maxTemplateBytes {
		return object{}, fmt.Errorf("rendered/stack.json is %d bytes as uploaded, over CloudFormation's limit of 1 MB "+
			"for a template; use fewer pools, or take something out of stack-templates/", len(text))
	}
	return object{layout.Prefix(r.KeyPrefix).Template(text), text}, nil
}

func (r *Release) deployment() (*Deployment, error) {
	files, err := r.Credentials.Committed()
	if err != nil {
		return nil, err
	}
	d := &Deployment{Rendering: r.Rendering, Files: files, index: index{
		Format: recordFormat, Template: fingerprint.Of(r.Rendering.Stack), Lineage: r.Credentials.Lineage(),
		Bundles: map[string]string{}, KMSKeyARNs: slices.Sorted(slices.Values(r.KMSKeyARNs)),
	}}
	for key, content := range r.Bundles {
		d.index.Bundles[key] = etagOf(content)
	}
	return d, nil
}

// CheckSuccessor fails, with credentials.ErrUnrelated or ErrStale, unless local descends from what is deployed.
func (d *Deployment) CheckSuccessor(local Credentials) error {
	switch err := local.DescendsFrom(d.index.Lineage); {
	case errors.Is(err, credentials.ErrStale):
		return fmt.Errorf("%w; pull what was deployed, or run `holdfast recover` if it was never pushed. "+
			"To go back on purpose, pass --allow-rollback", err)
	case err != nil:
		return fmt.Errorf("%w; if this is a new cluster, give it another clusterName, and otherwise restore "+
			"credentials/ from git or with `holdfast recover`", err)
	}
	return nil
}

// record returns the deployment as a tar file that depends on nothing but its content.
func (d *Deployment) record(keyPrefix string) (object, error) {
	summary, err := json.MarshalIndent(d.index, "", "  ")
	if err != nil {
		return object{}, err
	}
	files := map[string][]byte{indexName: summary}
	for name, content := range d.Rendering.Files() {
		files[layout.RenderedDir+"/"+name] = content
	}
	maps.Copy(files, d.Files)
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := writer.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(files[name]))}); err != nil {
			return object{}, err
		}
		if _, err := writer.Write(files[name]); err != nil {
			return object{}, err
		}
	}
	if err := writer.Close(); err != nil {
		return object{}, err
	}
	return object{layout.Prefix(keyPrefix).Record(archive.Bytes()), archive.Bytes()}, nil
}

// parseRecord reads a record, which the stack's parameter vouches for through the checksum in its key.
func parseRecord(record object) (*Deployment, error) {
	if record.key != layout.PrefixOfRecord(record.key).Record(record.content) {
		return nil, errors.New("its content does not match the checksum in its name")
	}
	d := &Deployment{Rendering: plan.Rendering{Manifests: map[string][]byte{}}, Files: map[string][]byte{}}
	for archive := tar.NewReader(bytes.NewReader(record.content)); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		content, err := io.ReadAll(archive)
		if err != nil {
			return nil, err
		}
		switch dir, name, _ := strings.Cut(header.Name, "/"); {
		case !fs.ValidPath(header.Name):
			return nil, fmt.Errorf("it holds the path %q", header.Name)
		case dir == indexName:
			if err := json.Unmarshal(content, &d.index); err != nil {
				return nil, err
			}
		case dir == credentials.Dir:
			d.Files[header.Name] = content
		case dir == layout.RenderedDir:
			d.Rendering.Add(name, content)
		}
	}
	if d.index.Format != recordFormat {
		return nil, fmt.Errorf("it has format %d, which takes a newer holdfast", d.index.Format)
	}
	return d, nil
}
