package services_test

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/credentials/pki"
	"github.com/holdfast-k8s/holdfast/render/live"
)

func (w *worker) write(t *testing.T, path string, parts ...[]byte) {
	require.NoError(t, os.MkdirAll(filepath.Dir(w.Root+path), 0o755))
	require.NoError(t, os.WriteFile(w.Root+path, slices.Concat(parts...), 0o600))
}

func TestAKubeletNeedsTheStandbyCAUntilItsCertificateIsFromTheOther(t *testing.T) {
	w := newWorker(t)
	newCA := func() (ca, pair []byte) {
		key, err := pki.NewKey(rand.Reader, pki.ECDSAP256)
		require.NoError(t, err)
		authority, err := pki.NewAuthority(rand.Reader, time.Now(), "kubernetes", time.Hour, key)
		require.NoError(t, err)
		leaf, err := authority.Issue(rand.Reader, time.Now(), pki.Profile{CommonName: "node", Lifetime: time.Hour}, key.Public())
		require.NoError(t, err)
		private, err := pki.EncodeKey(key)
		require.NoError(t, err)
		return pki.EncodeCertificates(authority.Certificate), append(pki.EncodeCertificates(leaf), private...)
	}
	old, oldPair := newCA()
	next, nextPair := newCA()
	const ca, pair = "/etc/kubernetes/pki/ca.crt", "/var/lib/kubelet/pki/kubelet-client-2030.pem"

	w.write(t, ca, old)
	assert.Zero(t, w.Needs(), "no rotation")
	w.write(t, ca, old, next)
	assert.Equal(t, "its kubelet has yet to get a certificate", w.Needs().CA)
	w.write(t, pair, oldPair)
	assert.Zero(t, w.Needs(), "the first stage")
	w.write(t, ca, next, old)
	assert.Equal(t, "its kubelet has a certificate from it", w.Needs().CA)

	w.HandOver(t.Context())
	assert.Empty(t, w.commands, "no restart without a new certificate")
	w.write(t, pair, nextPair)
	assert.Zero(t, w.Needs())
}

func TestPodsNeedTheStandbyKeyUntilTheyHaveReadOtherTokens(t *testing.T) {
	w := newWorker(t)
	encode := base64.RawURLEncoding.EncodeToString
	project := func(file, key, podUID string) {
		sum := sha256.Sum256([]byte(key))
		header := fmt.Appendf(nil, `{"kid": %q}`, encode(sum[:]))
		claims := fmt.Appendf(nil, `{"kubernetes.io": {"namespace": "ns", "pod": {"name": "web", "uid": %q}}}`, podUID)
		w.write(t, "/var/lib/kubelet/pods/uid/volumes/kubernetes.io~projected/api/..2030/"+file, []byte(encode(header)+"."+encode(claims)+".signature"))
	}
	trust := func(first, second string) {
		w.write(t, "/etc/kubernetes/pki/sa.pub", pki.EncodePublicKey([]byte(first)), pki.EncodePublicKey([]byte(second)))
	}
	project("token", "old", "uid")
	project("copied-from-a-secret", "old", "another pod's")
	require.Zero(t, w.Needs())
	trust("old", "new")
	assert.Zero(t, w.Needs(), "the first stage")
	trust("new", "old")
	assert.Equal(t, live.Needs{ServiceAccountKey: "the pod ns/web has a token from it"}, w.Needs())

	project("token", "new", "uid")
	assert.Equal(t, w.Clock.Now().Add(75*time.Second).UTC(), w.Needs().Until)
	require.NoError(t, w.Clock.Sleep(t.Context(), 75*time.Second))
	assert.Zero(t, w.Needs())
}
