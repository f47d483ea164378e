//go:build e2e && linux

package faults

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/test/internal/harness"
)

// visible returns what a reader finds below dir. A link that leads nowhere is no file.
func visible(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if content, readErr := os.ReadFile(path); readErr == nil {
			files[strings.TrimPrefix(path, dir)] = string(content)
		}
		return err
	}))
	return files
}

func TestAFaultInTheAgentLeavesTheNodeWhollyOldOrWhollyNew(t *testing.T) {
	t.Parallel()
	p := harness.New(t)
	export := func(to, secret string) string {
		p.Write("cluster.yaml", "clusterName: demo\nregion: us-west-2\ncredentialDelivery: live\n"+
			"etcd: {customFiles: [{path: /etc/"+secret+"/key, credential: "+secret+"}]}\n")
		p.Write("credentials/"+secret, secret+"-secret-0123")
		p.Must("render", "--generate-ca")
		p.Must("rotate", "etcd", "etcd-peer")
		p.Must("update", "--export")
		require.NoError(t, os.Rename(p.Path("exported"), p.Path(to)))
		return "sync --group etcd-0 --from " + to
	}
	syncOld, syncNew := export("old", "leaving"), export("new", "arriving")
	node := func(commands ...string) (*harness.Project, string) {
		root := t.TempDir()
		onNode := p.With("HOLDFAST_ROOT=" + root)
		for _, command := range commands {
			result := onNode.Exec(onNode.Command(harness.AgentBinary(), strings.Fields(command)...))
			require.Zero(t, result.Code, result.Stderr)
		}
		return onNode, root
	}
	_, oldRoot := node(syncOld)
	_, newRoot := node(syncNew)
	before, after := visible(t, oldRoot+"/etc"), visible(t, newRoot+"/etc")
	require.Len(t, harness.Differing(before, after), 6, "two pairs, a file that goes and one that comes")

	for _, f := range []fault{kill, fullDisk} {
		outcomes := map[bool]int{}
		for at := 1; ; at++ {
			onNode, root := node(syncOld)
			result, operation := runProgramWithFault(onNode, harness.AgentBinary(), syncNew, "", f, at)
			if operation == "" {
				break
			}
			now := visible(t, root+"/etc")
			isNew := len(harness.Differing(now, after)) == 0
			outcomes[isNew]++
			if !isNew {
				require.Empty(t, harness.Differing(now, before), "%s at %s %d", f, operation, at)
				require.NotZero(t, result.Code, "%s at %s %d reports success", f, operation, at)
			}
			require.NotRegexp(t, secretPattern, result.Stdout+result.Stderr)

			result = onNode.Exec(onNode.Command(harness.AgentBinary(), strings.Fields(syncNew)...))
			require.Zero(t, result.Code, "after a %s at %s %d: %s", f, operation, at, result.Stderr)
			require.Empty(t, harness.Differing(visible(t, root+"/etc"), after))
			for path, content := range visible(t, root) {
				require.NotContains(t, content, "leaving-secret", "%s at %s %d leaves %s", f, operation, at, path)
			}
		}
		t.Logf("%s: %d times wholly old, %d times wholly new", f, outcomes[false], outcomes[true])
		require.Positive(t, outcomes[false]*outcomes[true])
	}
}
