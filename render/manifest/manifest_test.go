package manifest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/fingerprint"
	"github.com/holdfast-k8s/holdfast/render/manifest"
)

func secret(path, content, restart string) manifest.Entry {
	return manifest.Entry{
		Kind: manifest.Secret, Mode: 0o600, Fingerprint: fingerprint.Of([]byte(content)), Asset: "asset", Path: path, Restart: restart,
	}
}

func TestALiveManifestReadsBackTheSame(t *testing.T) {
	written := manifest.Manifest{secret("/etc/a b/c", "1", "a.service,b.service"), secret("/etc/d", "2", "")}
	read, err := manifest.Parse(written.LiveBytes())
	require.NoError(t, err)
	assert.Equal(t, written, read)
}

func TestChangesAndRestarts(t *testing.T) {
	before := manifest.Manifest{secret("/a", "1", "a.service"), secret("/b", "1", "a.service,b.service")}
	otherMode := before[0]
	otherMode.Mode = 0o640
	for name, c := range map[string]struct {
		after             manifest.Manifest
		changed, restarts []string
	}{
		"nothing":        {before, nil, nil},
		"only the units": {manifest.Manifest{secret("/a", "1", "c.service"), before[1]}, nil, nil},
		"a mode":         {manifest.Manifest{otherMode, before[1]}, []string{"/a"}, []string{"a.service"}},
		"a removal":      {before[:1], []string{"/b"}, nil},
		"a second part":  {append(before[:2:2], secret("/a", "2", "")), []string{"/a"}, []string{"a.service"}},
		"both contents": {
			manifest.Manifest{secret("/a", "2", "a.service"), secret("/b", "2", "a.service,b.service")},
			[]string{"/a", "/b"}, []string{"a.service", "b.service"},
		},
	} {
		assert.Equal(t, c.changed, manifest.Changed(before, c.after), name)
		assert.Equal(t, c.restarts, manifest.Restarts(before, c.after), name)
	}
}
