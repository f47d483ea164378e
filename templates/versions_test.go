package templates

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func TestAVersionOverridesAddsAndDrops(t *testing.T) {
	versions := fstest.MapFS{
		"v1/userdata/kept": {Data: []byte("1")}, "v1/userdata/changed": {Data: []byte("1")}, "v1/userdata/gone": {Data: []byte("1")},
		"v2/userdata/changed": {Data: []byte("2")}, "v2/stack-templates/new": {Data: []byte("2")},
		"v2/dropped": {Data: []byte("# A comment.\n\nuserdata/gone\n")},
		"v3/dropped": {Data: []byte("userdata/gone\n")},
	}
	for version, want := range map[int]Files{
		1: {"userdata/kept": "1", "userdata/changed": "1", "userdata/gone": "1"},
		2: {"userdata/kept": "1", "userdata/changed": "2", "stack-templates/new": "2"},
	} {
		files, err := overlay(versions, version)
		require.NoError(t, err)
		require.Equal(t, want, files)
	}
	_, err := overlay(versions, 3)
	require.ErrorContains(t, err, "version 3 drops userdata/gone")
	_, err = BuiltInVersion(Version + 1)
	require.ErrorContains(t, err, "there is no template version")
}

func TestVersion1IsAsReleased(t *testing.T) {
	files, err := BuiltInVersion(1)
	require.NoError(t, err)
	text, err := json.Marshal(files)
	require.NoError(t, err)
	require.Equal(t, "ed19515bcf6072f9a672aeb022a31add388074d01fd383c1f704d814a72c0600", fmt.Sprintf("%x", sha256.Sum256(text)), "put the change in the newest version instead")
}

func TestNoVersionRepeatsAFile(t *testing.T) {
	for version := 2; version <= Version; version++ {
		before, err := BuiltInVersion(version - 1)
		require.NoError(t, err)
		dir, err := fs.Sub(embedded, fmt.Sprint("v", version))
		require.NoError(t, err)
		own, err := Load(dir)
		require.NoError(t, err)
		for path, text := range own {
			require.False(t, before[path] == text, "v%d/%s is the same as in the version before", version, path)
		}
	}
}
