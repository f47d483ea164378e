//go:build e2e

package rig

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"
)

const (
	mirrorHost = "mirror.rig.test"
	// EtcdVersion and ContainerdVersion are those that the mirror has.
	EtcdVersion       = "v3.6.5"
	ContainerdVersion = "v1.6.20"
)

// mirror serves the test tools at the upstream sites' paths, and the Debian packages that the stock image lacks.
type mirror struct {
	host host
	// files maps a path to its content, and holds both what has been built and what a test has replaced.
	files sync.Map
}

// MirrorFile returns what the mirror serves at a path, such as /kubernetes/v1.34.3/bin/linux/amd64/kubelet.
func (r *Rig) MirrorFile(path string) []byte {
	r.t.Helper()
	content, err := r.mirror.file(path)
	require.NoError(r.t, err)
	return content
}

// SetMirrorFile replaces what the mirror serves at a path. A checksum that was never read follows the new content.
func (r *Rig) SetMirrorFile(path string, content []byte) { r.mirror.files.Store(path, content) }

func (m *mirror) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if strings.HasPrefix(request.URL.Path, "/debian/") {
		http.ServeFile(w, request, filepath.Join(m.host.images, filepath.Clean(request.URL.Path)))
		return
	}
	content, err := m.file(request.URL.Path)
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	_, _ = w.Write(content)
}

func (m *mirror) file(path string) ([]byte, error) {
	if content, ok := m.files.Load(path); ok {
		return content.([]byte), nil
	}
	content, err := m.build(path)
	if err != nil {
		return nil, err
	}
	// Two builds of an archive differ, so nodes that ask at once must all get the first.
	first, _ := m.files.LoadOrStore(path, content)
	return first.([]byte), nil
}

func (m *mirror) build(path string) ([]byte, error) {
	const platform = "linux-" + runtime.GOARCH
	const etcdName = "etcd-" + EtcdVersion + "-" + platform
	const etcd = "/etcd/" + EtcdVersion + "/" + etcdName + ".tar.gz"
	containerd := "/containerd/" + ContainerdVersion + "/containerd-" + ContainerdVersion[1:] + "-" + platform + ".tar.gz"
	dir, name := filepath.Split(path)
	isKubernetes, _ := filepath.Match("/kubernetes/v*/bin/linux/"+runtime.GOARCH+"/", dir)

	switch {
	case isKubernetes && filepath.Ext(name) == ".sha256":
		content, err := m.file(strings.TrimSuffix(path, ".sha256"))
		return fmt.Appendf(nil, "%x", sha256.Sum256(content)), err
	case isKubernetes:
		return os.ReadFile(filepath.Join(m.host.tools, name))
	case path == etcd:
		return release(etcdName, filepath.Join(m.host.images, "etcd"), "etcd", "etcdctl", "etcdutl")
	case path == filepath.Dir(etcd)+"/SHA256SUMS":
		sums, err := m.sumLine(etcd)
		return append(fmt.Appendf(nil, "%064d  etcd-%s-windows-amd64.zip\n", 0, EtcdVersion), sums...), err
	case path == containerd:
		return release("bin", filepath.Join(m.host.images, "baked/usr/bin"), "containerd", "containerd-shim-runc-v2", "ctr")
	case path == containerd+".sha256sum":
		return m.sumLine(containerd)
	}
	return nil, os.ErrNotExist
}

func (m *mirror) sumLine(path string) ([]byte, error) {
	content, err := m.file(path)
	return fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(content), filepath.Base(path)), err
}

// release packs programs from dir into a .tar.gz, under one top directory.
func release(top, dir string, programs ...string) ([]byte, error) {
	files := map[string][]byte{}
	for _, program := range programs {
		content, err := os.ReadFile(filepath.Join(dir, program))
		if err != nil {
			return nil, err
		}
		files[top+"/"+program] = content
	}
	var packed bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&packed, gzip.NoCompression)
	_, _ = zipper.Write(archive(files))
	err := zipper.Close()
	return packed.Bytes(), err
}

// archive returns a tar file in which everything is executable.
func archive(files map[string][]byte) []byte {
	var packed bytes.Buffer
	writer := tar.NewWriter(&packed)
	for name, content := range files {
		// Writing to memory cannot fail.
		_ = writer.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))})
		_, _ = writer.Write(content)
	}
	_ = writer.Close()
	return packed.Bytes()
}
