package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/render/plan"
	"github.com/holdfast-k8s/holdfast/templates"
	"github.com/holdfast-k8s/holdfast/test/internal/harness"
)

const (
	schedulerUnit = "userdata/files/controller/etc/systemd/system/kube-scheduler.service.tmpl"
	droppedFile   = "userdata/files/etcd/etc/dropped"
)

// olderTemplates returns a project as an earlier release would have left it: the scheduler's unit has another first
// line, and there is a file that the built-in templates no longer have. It also returns today's user data.
func olderTemplates(t *testing.T) (*harness.Project, map[string]string) {
	p := rendered(t)
	today := p.UserData()
	heading, rest, _ := strings.Cut(p.Read("templates.lock"), "\n")
	base := decode[templates.Files](t, rest)
	base[schedulerUnit], base[droppedFile] = "# older\n"+base[schedulerUnit], "older\n"
	lock, err := json.Marshal(base)
	require.NoError(t, err)
	p.Write("templates.lock", heading+"\n"+string(lock))
	p.Write(schedulerUnit, base[schedulerUnit])
	p.Write(droppedFile, base[droppedFile])
	requireReplaces(p, "etcd-0", "controller")
	p.Commit()
	return p, today
}

func TestTemplatesMoveOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	p, today := olderTemplates(t)
	p.Unchanged(func() {
		p.Must("render")
		require.Equal(t, []string{"etcd-0", "controller"}, groupsWith(planOf(p, "render", "stack", "--upgrade-templates", "--check"), plan.Replace))
	})
	require.Equal(t, []string{"etcd-0", "controller"}, groupsWith(planOf(p, "render", "stack", "--upgrade-templates"), plan.Replace))
	require.Empty(t, harness.Differing(today, p.UserData()))
	require.False(t, p.Exists(droppedFile))
	p.Unchanged(func() { p.Must("render", "stack", "--upgrade-templates") })
}

func TestAnUpgradeKeepsEdits(t *testing.T) {
	t.Parallel()
	p, _ := olderTemplates(t)
	p.Append(schedulerUnit, "# mine\n")
	p.Append("userdata/cloud-config.yaml.tmpl", "# mine too\n")
	p.Write("userdata/files/worker/etc/motd", "my own\n")
	p.Must("render", "stack", "--upgrade-templates")

	require.NotContains(t, p.Read(schedulerUnit), "# older")
	require.Contains(t, p.Read(schedulerUnit), "# mine\n")
	require.Contains(t, p.UserData()["web"], "# mine too\n")
	require.Equal(t, "my own\n", p.Read("rendered/web/files/etc/motd"))
}

func TestAConflictingUpgradeChangesNothingAndShowsIt(t *testing.T) {
	t.Parallel()
	p, _ := olderTemplates(t)
	p.Replace(schedulerUnit, "# older", "# mine")
	p.Append(droppedFile, "mine\n")
	p.Refuses("render stack --upgrade-templates", schedulerUnit, "<<<<<<< yours\n# mine\n", "# older", droppedFile+": you edited it")
}

func TestTemplatesOfANewerReleaseAreRefused(t *testing.T) {
	t.Parallel()
	p := rendered(t)
	p.Replace("templates.lock", "holdfast-templates 2", "holdfast-templates 99")
	p.Refuses("render stack", "templates.lock:1", "install a newer one")
}

func TestThePlanHoldsForEditedTemplates(t *testing.T) {
	t.Parallel()
	p := rendered(t)
	p.Append("userdata/cloud-config.yaml.tmpl", "{{ if eq .Group.Name \"web\" }}timezone: UTC\n{{ end -}}")
	requireReplaces(p, "web")

	p.Replace("stack-templates/groups/all/launch-template.json.tmpl", `"HttpPutResponseHopLimit": 1`, `"HttpPutResponseHopLimit": 2`)
	require.Len(t, groupsWith(planOf(p, "render", "stack"), plan.Replace), 4, "though no user data changed")

	p.Replace("userdata/cloud-config.yaml.tmpl", ".Group.ManifestSHA256", `"x"`)
	p.Refuses("render stack", "a changed secret would never reach")
}
