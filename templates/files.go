// Package templates holds the built-in cloud-config, stack and node-script files, and evaluates a project's copy of
// them with a set of functions whose results never vary.
package templates

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Version is the newest version of the built-in templates. Once it is released, no byte of it that reaches a node or
// the stack changes.
const Version = 2

// The directories of a project that hold templates.
const (
	UserDataDir = "userdata"
	StackDir    = "stack-templates"
)

const (
	maxFileBytes = 1 << 20
	droppedList  = "dropped"
)

// Each version's directory holds what differs from the version before, and lists in droppedList the files that go.
//
//go:embed v1 v2
var embedded embed.FS

// Files maps a template's path in a project to its text.
type Files map[string]string

// BuiltIn returns the templates that a new project starts with.
func BuiltIn() (Files, error) { return BuiltInVersion(Version) }

// BuiltInVersion returns the built-in templates of a version from 1 to Version.
func BuiltInVersion(version int) (Files, error) {
	if version < 1 || version > Version {
		return nil, fmt.Errorf("there is no template version %d; this holdfast has 1 to %d", version, Version)
	}
	return overlay(embedded, version)
}

func overlay(versions fs.FS, last int) (Files, error) {
	files := Files{}
	for version := 1; version <= last; version++ {
		dir, err := fs.Sub(versions, fmt.Sprintf("v%d", version))
		if err != nil {
			return nil, err
		}
		dropped, err := fs.ReadFile(dir, droppedList)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for line := range strings.Lines(string(dropped)) {
			path := strings.TrimSpace(line)
			if _, had := files[path]; !had && path != "" && path[0] != '#' {
				return nil, fmt.Errorf("version %d drops %s, which the version before does not have", version, path)
			}
			delete(files, path)
		}
		changed, err := Load(dir)
		if err != nil {
			return nil, err
		}
		maps.Copy(files, changed)
	}
	return files, nil
}

// Load reads the templates of the project at the root of fsys, undoing byte order marks and CRLF line ends.
func Load(fsys fs.FS) (Files, error) {
	files := Files{}
	for _, dir := range []string{UserDataDir, StackDir} {
		err := fs.WalkDir(fsys, dir, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case path == dir && errors.Is(err, fs.ErrNotExist):
				return nil
			case err != nil || entry.IsDir() || isLitter(entry.Name()):
				return err
			}
			files[path], err = readText(fsys, path, entry)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// isLitter recognises what editors and file managers leave behind, which must not reach a node.
func isLitter(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#") || strings.HasSuffix(name, "~") ||
		strings.HasSuffix(name, ".orig") || strings.HasSuffix(name, ".bak") || name == "Thumbs.db"
}

func readText(fsys fs.FS, path string, entry fs.DirEntry) (string, error) {
	switch info, err := entry.Info(); {
	case err != nil:
		return "", err
	// A link could lead to a plaintext secret, which would then be rendered in the clear.
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is not a regular file; replace it with a copy", path)
	case info.Size() > maxFileBytes:
		return "", fmt.Errorf("%s is over the limit of 1 MiB for a template; split it", path)
	}
	data, err := fs.ReadFile(fsys, path)
	if err != nil {
		return "", err
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return string(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))), err
}
