//go:build e2e

package deploy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-k8s/holdfast/render/plan"
)

func TestTeam(t *testing.T) {
	inOrder(t, deployed(t, onePool),
		step{"publishing a roster", publishRoster}, step{"a false roster", falseRoster}, step{"a merge", merge},
		step{"a key replaced outright", replaceOutright})
}

func publishRoster(t *testing.T, c checkout) {
	c.Secret("auth-token", "add", "alice")
	c.Secret("auth-token", "add", "bob")
	c.update("controller")
	c.Append("cluster.yaml", "authTokens: {publishRoster: true}\n")
	assert.Empty(t, c.update("none"))
	c.clone().requireUpToDate()
}

func falseRoster(t *testing.T, c checkout) {
	hidden := c.clone()
	hidden.Secret("auth-token", "add", "mallory", "--groups", "system:masters")
	assert.Regexp(t, `\+mallory.*system:masters`, hidden.Run("diff").Stdout)
	hidden.Git("checkout", "credentials/tokens.roster")
	hidden.refuses("update --allow-replace controller", "tokens.roster does not match")

	// This one claims a revocation that the sealed file lacks.
	claimed, revoked := c.clone(), c.clone()
	revoked.Must("auth-token", "revoke", "bob")
	claimed.Write("credentials/tokens.roster", revoked.Read("credentials/tokens.roster"))
	claimed.refuses("update --force", "tokens.roster does not match")
}

func merge(t *testing.T, c checkout) {
	ours, theirs := c.clone(), c.clone()
	theirs.Must("auth-token", "revoke", "bob")
	theirs.update("controller")
	theirs.Commit()

	ours.Secret("auth-token", "add", "carol")
	ours.Commit()
	ours.refuses("update --allow-replace controller", "older than what is deployed")
	ours.Must("credentials", "install-merge-driver")
	ours.Git("pull", "--quiet", "--no-rebase", "--no-edit", theirs.Dir, "main")
	changes := ours.Run("diff")
	assert.Contains(t, changes.Stdout, "+carol")
	assert.NotContains(t, changes.Stdout, "bob")
	assert.Empty(t, changes.Stderr)
	assert.Equal(t, map[string]plan.Action{"controller": plan.Replace}, ours.update("controller"))
	assert.Regexp(t, `^\S+,alice,.*\n\S+,carol,.*\n$`, ours.Secret("credentials", "cat", "tokens.csv"))
	theirs.refuses("update --force", "older than what is deployed")
}

func replaceOutright(t *testing.T, c checkout) {
	const (
		name  = "kubelet-tls-bootstrap-token"
		token = "abcdef.0123456789abcdef"
	)
	c = c.clone()
	c.Must("recover", "--force")
	editing := checkout{c.With(`EDITOR=f() { echo ` + token + ` >"$1"; }; f`), c.aws}
	editing.refuses("credentials edit "+name, "the cluster is deployed", "holdfast rotate "+name)

	// Without the bucket's setting the project seems undeployed, as it does from another account.
	unaware := c.clone()
	unaware.Replace("cluster.yaml", "s3URI:", "#s3URI:")
	unaware.Set(name, token)
	unaware.Replace("cluster.yaml", "#s3URI:", "s3URI:")
	unaware.refuses("update --force --allow-rollback", "replaced outright", "holdfast rotate "+name)

	editing.Must("credentials", "edit", name, "--outright")
	assert.Contains(t, c.update("controller,web"), "web")
}
