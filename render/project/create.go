package project

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"

	"github.com/holdfast-k8s/holdfast/credentials"
	"github.com/holdfast-k8s/holdfast/render/config"
)

// Create starts a project in dir from the text of its cluster.yaml. If fill is set, it may queue credentials and a
// rendering, which are then written together with the rest or not at all.
func Create(ctx context.Context, dir string, clusterYAML []byte, options Options, fill func(*Project) error) error {
	cluster, err := config.Parse(config.FileName, clusterYAML)
	if err != nil {
		return err
	}
	return writeNew(ctx, dir, func(w *workspace) error {
		if w.exists(config.FileName) {
			return fmt.Errorf("%s exists, and is never overwritten; edit it, or choose another --dir", filepath.Join(dir, config.FileName))
		}
		w.queue(config.FileName, clusterYAML)
		w.queue(config.SchemaFileName, config.Schema())
		if !w.exists(".gitignore") {
			w.queue(".gitignore", []byte("/"+ExportedDir+"/\n"))
		}
		if fill == nil {
			return nil
		}
		p := &Project{Config: cluster, workspace: w, options: options}
		if err := p.openCredentials(); err != nil {
			return err
		}
		if err := fill(p); err != nil {
			return err
		}
		return p.Commit(ctx)
	})
}

// Restore writes files, as credentials.Store.Committed returned them, into the credentials/ of the project in dir,
// whatever state that is in. It returns the paths that changed. If any of them exists, it first asks confirm, since
// what is there may be a change that was never deployed. Other sealed files and certificates go; plaintext stays.
func Restore(ctx context.Context, dir string, files map[string][]byte, confirm func(overwritten []string) error) ([]string, error) {
	w, err := openWorkspace(ctx, dir, true, nil)
	if err != nil {
		return nil, err
	}
	defer w.lock.Close()
	for name, data := range files {
		if !fs.ValidPath(name) || path.Dir(name) != credentials.Dir {
			return nil, fmt.Errorf("the backup holds %q, which is outside %s/; it was not written by holdfast", name, credentials.Dir)
		}
		// The user may have added to .gitattributes.
		if path.Base(name) != ".gitattributes" || !w.exists(name) {
			w.queue(name, data)
		}
	}
	present, err := fs.Glob(w.files, credentials.Dir+"/*")
	if err != nil {
		return nil, err
	}
	for _, name := range present {
		if _, deployed := files[name]; !deployed && credentials.SafeToCommit(name) {
			w.queueRemoval(name)
		}
	}
	changed := w.queuedPaths()
	var overwritten []string
	for _, name := range changed {
		if w.exists(name) {
			overwritten = append(overwritten, name)
		}
	}
	if len(overwritten) > 0 {
		if err := confirm(overwritten); err != nil {
			return nil, err
		}
	}
	return changed, w.commit()
}
