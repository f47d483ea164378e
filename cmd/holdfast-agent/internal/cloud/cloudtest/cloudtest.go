// Package cloudtest is a bucket in memory.
package cloudtest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/turn"
)

// Bucket has the S3 methods of cloud.Client. An object's version is its content.
type Bucket struct {
	mu      sync.Mutex
	objects map[string][]byte
	down    bool
	damage  func([]byte) []byte
}

var errDown = errors.New("S3 is down")

// SetDown makes every call fail, or work again.
func (b *Bucket) SetDown(down bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.down = down
}

// DamageUploads changes what Upload stores from now on.
func (b *Bucket) DamageUploads(damage func([]byte) []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.damage = damage
}

func (b *Bucket) do(call func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.down {
		return errDown
	}
	if b.objects == nil {
		b.objects = map[string][]byte{}
	}
	return call()
}

// Get returns an object and its version.
func (b *Bucket) Get(_ context.Context, key string, _ int64) (content []byte, version string, err error) {
	err = b.do(func() error {
		if content = b.objects[key]; content == nil {
			return fs.ErrNotExist
		}
		return nil
	})
	return content, string(content), err
}

// Put writes an object.
func (b *Bucket) Put(_ context.Context, key string, content []byte) error {
	return b.do(func() error { b.objects[key] = content; return nil })
}

// Swap writes over one version of an object.
func (b *Bucket) Swap(_ context.Context, key, version string, content []byte) error {
	return b.do(func() error {
		if string(b.objects[key]) != version {
			return turn.ErrRace
		}
		b.objects[key] = content
		return nil
	})
}

// Download streams an object.
func (b *Bucket) Download(ctx context.Context, key string) (io.ReadCloser, error) {
	content, _, err := b.Get(ctx, key, 0)
	return io.NopCloser(bytes.NewReader(content)), err
}

// Upload stores a stream.
func (b *Bucket) Upload(_ context.Context, key string, from io.ReadSeeker) error {
	return b.do(func() error {
		content, err := io.ReadAll(from)
		if b.damage != nil {
			content = b.damage(content)
		}
		b.objects[key] = content
		return err
	})
}

// List returns the keys that start with prefix, sorted.
func (b *Bucket) List(_ context.Context, prefix string) (keys []string, err error) {
	err = b.do(func() error {
		keys = slices.DeleteFunc(slices.Sorted(maps.Keys(b.objects)), func(key string) bool { return !strings.HasPrefix(key, prefix) })
		return nil
	})
	return keys, err
}

// Delete removes an object.
func (b *Bucket) Delete(_ context.Context, key string) error {
	return b.do(func() error { delete(b.objects, key); return nil })
}
