package project

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/holdfast-k8s/holdfast/render/config"
)

// MergedConfig returns cluster.yaml merged with the files that it extends. It needs no credentials.
func MergedConfig(ctx context.Context, dir string) (*config.Merged, error) {
	w, err := openWorkspace(ctx, dir, false, nil)
	if err != nil {
		return nil, err
	}
	defer w.lock.Close()
	version, _, lockErr := readLock(w)
	source, err := configSource(w, version)
	if err = errors.Join(err, lockErr); err != nil {
		return nil, err
	}
	return source.Merged()
}

func configSource(w *workspace, version int) (config.Source, error) {
	data, err := read(w.files, config.FileName, config.MaxFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s does not exist; run `holdfast init`, or name the project with --dir",
			filepath.Join(w.dir, config.FileName))
	}
	return config.Source{File: config.FileName, Data: data, Version: version, Read: extendedFiles(w.dir)}, err
}

// extendedFiles reads the files that a cluster.yaml in dir extends, which may lie outside it.
func extendedFiles(dir string) func(string) ([]byte, error) {
	return func(name string) ([]byte, error) {
		// filepath.Join would cancel ".." against a link to the project, and so find another file than a shell in it does.
		parent := filepath.Clean(dir) + string(filepath.Separator) + filepath.FromSlash(path.Dir(name))
		return read(os.DirFS(parent), path.Base(name), config.MaxFileBytes)
	}
}
