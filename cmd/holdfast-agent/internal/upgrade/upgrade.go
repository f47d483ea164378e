// Package upgrade replaces the running agent with the one that the pointer names.
//
// The programs are in one directory, each under its SHA-256, beside links to them. The agent makes "candidate" and
// exits. The script that systemd runs renames that to "trying" and starts it. Once the new agent has read its pointer,
// it renames the link to "current". If the script finds "trying" still there, it renames it to "failed" and starts
// "current" again, so falling back does not depend on the new program.
package upgrade

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/holdfast-k8s/holdfast/fingerprint"
)

// MaxBytes is the size of the largest agent that is downloaded.
const MaxBytes = 256 << 20

const (
	currentLink   = "current"
	candidateLink = "candidate"
	tryingLink    = "trying"
	failedLink    = "failed"
	checkTimeout  = 20 * time.Second
)

// Programs is the directory of agents.
type Programs struct {
	Dir string
	// Running is the SHA-256 of this process's program.
	Running string
}

// Sum returns the SHA-256 of a program.
func Sum(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

func (p Programs) path(name string) string { return filepath.Join(p.Dir, name) }

func (p Programs) target(link string) string {
	target, _ := os.Readlink(p.path(link))
	return target
}

// OnTrial reports whether this process is a new agent that has yet to show that it works.
func (p Programs) OnTrial() bool { return p.target(tryingLink) == p.Running }

// Keep makes this process's program the one to fall back to, and removes the others.
func (p Programs) Keep() error {
	if err := os.Rename(p.path(tryingLink), p.path(currentLink)); err != nil {
		return err
	}
	return p.removeOthers()
}

func (p Programs) removeOthers() error {
	entries, err := os.ReadDir(p.Dir)
	for _, entry := range entries {
		if name := entry.Name(); name != currentLink && name != p.target(currentLink) {
			err = errors.Join(err, os.RemoveAll(p.path(name)))
		}
	}
	return err
}

// FailedAt returns when the agent with the given SHA-256 was tried in vain, or zero if it was not.
func (p Programs) FailedAt(sum string) time.Time {
	if info, err := os.Lstat(p.path(failedLink)); err == nil && p.target(failedLink) == sum {
		return info.ModTime()
	}
	return time.Time{}
}

// Offer stores a program for the next start. If it cannot even print its version, it is marked as failed, and this
// process need not stop for it.
func (p Programs) Offer(ctx context.Context, sum string, program []byte) (ready bool, err error) {
	if fingerprint.Of(program).String() != sum {
		return false, errors.New("the agent in the bucket is not the one that the pointer names; run holdfast update --upgrade-agent")
	}
	if err := p.removeOthers(); err != nil {
		return false, err
	}
	if err := renameio.WriteFile(p.path(sum), program, 0o755, renameio.WithTempDir(p.Dir)); err != nil {
		return false, err
	}
	check, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	link := candidateLink
	if exec.CommandContext(check, p.path(sum), "version").Run() != nil {
		link = failedLink
	}
	if ctx.Err() != nil {
		return false, ctx.Err()
	}
	if err := os.Symlink(sum, p.path(link)); err != nil && !errors.Is(err, fs.ErrExist) {
		return false, err
	}
	return link == candidateLink, nil
}
