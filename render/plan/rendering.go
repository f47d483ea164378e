package plan

import (
	"fmt"
	"io/fs"
	"path"

	"github.com/holdfast-k8s/holdfast/render/internal/layout"
	"github.com/holdfast-k8s/holdfast/render/manifest"
)

// Rendering is the part of a rendered/ directory that a plan is made from.
type Rendering struct {
	// Stack is stack.json. It is empty if nothing has been rendered or deployed yet.
	Stack []byte
	// Manifests holds each group's manifest by the group's name.
	Manifests map[string][]byte
	// Keyring is keyring.txt. Roster is tokens.roster, or nil.
	Keyring, Roster []byte
	// LiveManifests holds the live manifest of each group that has live delivery.
	LiveManifests map[string][]byte
	// Stragglers are the running instances that do not hold their group's live manifest. Only a rendering that was
	// read from a cluster has any.
	Stragglers []Straggler
}

// Straggler is an instance that has not installed its group's live manifest.
type Straggler struct {
	Group, Instance string
	// Holds is what it has instead, or nil if that is not known.
	Holds manifest.Manifest
}

// Entries returns all that a group's nodes get, whichever of its manifests lists it.
func (r Rendering) Entries(group string) (manifest.Manifest, error) {
	pinned, err := manifest.Parse(r.Manifests[group])
	if err != nil {
		return nil, fmt.Errorf("%s/manifest: %w", group, err)
	}
	delivered, err := r.liveEntries(group)
	return append(delivered, pinned...), err
}

func (r Rendering) liveEntries(group string) (manifest.Manifest, error) {
	text, isLive := r.LiveManifests[group]
	if !isLive {
		return nil, nil
	}
	entries, err := manifest.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s/live-manifest: %w", group, err)
	}
	return entries, nil
}

// SetLiveManifest adds a group's live manifest.
func (r *Rendering) SetLiveManifest(group string, text []byte) {
	if r.LiveManifests == nil {
		r.LiveManifests = map[string][]byte{}
	}
	r.LiveManifests[group] = text
}

// Files returns all of the rendering but its stack, by path below rendered/.
func (r Rendering) Files() map[string][]byte {
	files := map[string][]byte{layout.Keyring: r.Keyring}
	if r.Roster != nil {
		files[layout.Roster] = r.Roster
	}
	for group, text := range r.Manifests {
		files[group+"/"+layout.Manifest] = text
	}
	for group, text := range r.LiveManifests {
		files[group+"/"+layout.LiveManifest] = text
	}
	return files
}

// Add takes in one of the files that Files returns. It ignores any other.
func (r *Rendering) Add(name string, content []byte) {
	switch group, file := path.Dir(name), path.Base(name); {
	case name == layout.Keyring:
		r.Keyring = content
	case name == layout.Roster:
		r.Roster = content
	case file == layout.Manifest:
		if r.Manifests == nil {
			r.Manifests = map[string][]byte{}
		}
		r.Manifests[group] = content
	case file == layout.LiveManifest:
		r.SetLiveManifest(group, content)
	}
}

// Load reads a rendered/ directory. Its error matches fs.ErrNotExist if there is no stack.json.
func Load(dir fs.FS) (Rendering, error) {
	r := Rendering{Manifests: map[string][]byte{}}
	var err error
	if r.Stack, err = fs.ReadFile(dir, layout.Stack); err != nil {
		return Rendering{}, err
	}
	for _, pattern := range []string{layout.Keyring, layout.Roster, "*/" + layout.Manifest, "*/" + layout.LiveManifest} {
		names, _ := fs.Glob(dir, pattern) // only a malformed pattern is an error
		for _, name := range names {
			content, err := fs.ReadFile(dir, name)
			if err != nil {
				return Rendering{}, err
			}
			r.Add(name, content)
		}
	}
	return r, nil
}
