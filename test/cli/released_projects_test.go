package cli

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/test/internal/harness"
)

var record = flag.Bool("record", false, "write the files that testdata/released lacks; use it only in a checkout of a release")

// The stages of these take several deploys, so a project can be committed in the middle of one.
var stagedRotations = []string{"ca", "etcd-ca", "front-proxy-ca", "service-account", "encryption-config"}

// releasedProjects says how the release made each stored project out of testdata/format1/project, which has a static
// bootstrap token. These functions run only under -record.
var releasedProjects = map[string]func(p, inputs *harness.Project){
	"expiring-bootstrap": func(p, _ *harness.Project) {
		p.Replace("cluster.yaml", "authTokens: {publishRoster: true}", "tlsBootstrap: {mode: expiring, ttl: 90m}")
	},
	"no-bootstrap": func(p, _ *harness.Project) { p.Append("cluster.yaml", "tlsBootstrap: {enabled: false}\n") },
	"roster": func(p, _ *harness.Project) {
		p.Set("tokens.csv", aliceRow+bobRow+"zoe-0123456789abcdefgh,Zoë Example,3,system:masters\n")
	},
	"rotating-stage-1": func(p, _ *harness.Project) { rotateEach(p, append(stagedRotations, bootstrapToken)) },
	"rotating-stage-2": func(p, _ *harness.Project) { rotateEach(p, slices.Concat(stagedRotations, stagedRotations)) },
	"data-defaults":    func(p, inputs *harness.Project) { p.Write(shownTemplate, inputs.Read("data.tmpl")) },
	"data-printed":     func(p, inputs *harness.Project) { p.Write(shownTemplate, inputs.Read("printed.tmpl")) },
	"data-every-setting": func(p, inputs *harness.Project) {
		p.Write(shownTemplate, inputs.Read("data.tmpl"))
		p.Write("stack-templates/shown.json.tmpl", inputs.Read("stack.tmpl"))
		p.Write("cluster.yaml", inputs.Read("every-setting.yaml"))
		p.Must("rekey")
	},
}

// What this template renders is stored in full, so that a failure shows the difference. Other files are stored as hashes.
const (
	shownTemplate = "userdata/files/worker/etc/shown.tmpl"
	shownFile     = "rendered/web/files/etc/shown"
	hashesFile    = "SHA256SUMS"
)

func rotateEach(p *harness.Project, names []string) {
	for _, name := range names {
		p.Must("rotate", name)
	}
}

// format1 returns a copy of testdata/format1/project, with its key.
func format1(t *testing.T) *harness.Project {
	stored := testdata(t, harness.New(t), "format1")
	return stored.With("HOLDFAST_KEY_FILE=" + stored.Path("throwaway-key.txt")).At(stored.Path("project")).Copy()
}

// releasedProject returns a stored project without its rendered/, and what the release had there. An archive holds only
// the files that differ from testdata/format1/project.
func releasedProject(t *testing.T, name string) (p *harness.Project, want map[string]string) {
	p = format1(t)
	p.Remove("rendered")
	archive, err := txtar.ParseFile("testdata/released/" + name + ".txtar")
	require.NoError(t, err)
	want = map[string]string{}
	for _, file := range archive.Files {
		if file.Name == hashesFile || file.Name == shownFile {
			want[file.Name] = string(file.Data)
		} else {
			p.Write(file.Name, string(file.Data))
		}
	}
	for removed := range strings.FieldsSeq(string(archive.Comment)) {
		p.Remove(removed)
	}
	if name == "data-every-setting" {
		// It has one image for two architectures, which could never have booted. That is now refused unless the launch
		// template is edited, and this edit changes no output.
		p.Append("stack-templates/groups/all/launch-template.json.tmpl", "{{/* edited */}}")
	}
	return p, want
}

// outcome describes a rendered project in the form in which it is stored.
func outcome(p *harness.Project) map[string]string {
	files := p.Files("rendered")
	var hashes strings.Builder
	for _, name := range slices.Sorted(maps.Keys(files)) {
		// A group's manifest has the hashes of its files/.
		if !strings.Contains(name, "/files/") {
			fmt.Fprintf(&hashes, "%x  rendered/%s\n", sha256.Sum256([]byte(files[name])), name)
		}
	}
	described := map[string]string{hashesFile: hashes.String()}
	if p.Exists(shownFile) {
		described[shownFile] = p.Read(shownFile)
	}
	return described
}

func withoutRendered(p *harness.Project) map[string]string {
	files := p.Files(".")
	maps.DeleteFunc(files, func(name, _ string) bool { return strings.HasPrefix(name, "rendered/") })
	return files
}

// recordProject returns a project's archive, whose comment lists the files that it lacks.
func recordProject(t *testing.T, name string) string {
	p := format1(t)
	base := withoutRendered(p)
	releasedProjects[name](p, testdata(t, p, "released/inputs"))
	p.Must("render")
	files := withoutRendered(p)
	maps.Copy(files, outcome(p))
	var archive txtar.Archive
	for _, path := range harness.Differing(base, files) {
		if content, kept := files[path]; kept {
			archive.Files = append(archive.Files, txtar.File{Name: path, Data: []byte(content)})
		} else {
			archive.Comment = fmt.Appendln(archive.Comment, path)
		}
	}
	return string(txtar.Format(&archive))
}

// recorded returns a file of testdata/released. Under -record it first makes one that is missing, but never replaces one.
func recorded(t *testing.T, name string, content func() string) string {
	released := testdata(t, harness.New(t), "released")
	if *record && !released.Exists(name) {
		released.Write(name, content())
	}
	return released.Read(name)
}

func TestReleasedProjectsRenderTheSame(t *testing.T) {
	t.Parallel()
	for name := range releasedProjects {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			recorded(t, name+".txtar", func() string { return recordProject(t, name) })
			p, want := releasedProject(t, name)
			before := withoutRendered(p)
			withoutKey(p).Must("render")
			requireSameFiles(t, want, outcome(p), "a stored project must never render differently")
			requireSameFiles(t, before, withoutRendered(p), "rendering must leave a stored project alone")
			p.Must("validate", "--decrypt")
		})
	}
}

func TestReleasedProjectsFinishTheirRotations(t *testing.T) {
	t.Parallel()
	for name, remaining := range map[string][]string{
		"rotating-stage-1": slices.Concat(stagedRotations, stagedRotations, []string{bootstrapToken}),
		"rotating-stage-2": stagedRotations,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, _ := releasedProject(t, name)
			require.Contains(t, p.Must("show", "credentials", "-o", "json"), "rotationStage")
			rotateEach(p, remaining)
			require.NotContains(t, p.Must("show", "credentials", "-o", "json"), "rotationStage")
			p.Must("render")
			p.Must("validate", "--decrypt")
			p.NewNode("controller").Install()
		})
	}
}
