package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/test/internal/harness"
)

func TestScripts(t *testing.T) {
	t.Parallel()
	endpoint := harness.New(t).KMS.URL
	testscript.Run(t, testscript.Params{Dir: "testdata/script", Setup: func(env *testscript.Env) error {
		env.Vars = append(env.Vars, harness.Environ(env.WorkDir, endpoint)...)
		return nil
	}})
}

// helps returns the help of every command, by the words that run it.
func helps(p *harness.Project, words ...string) map[string]string {
	help := p.Must(append(words, "--help")...)
	all := map[string]string{strings.Join(words, " "): help}
	listing := strings.Join(regexp.MustCompile(`(?m)Commands:\n(  .*\n)+`).FindAllString(help, -1), "")
	for _, match := range regexp.MustCompile(`(?m)^  (\S+)`).FindAllStringSubmatch(listing, -1) {
		if name := match[1]; name != "help" && name != "completion" {
			for command, text := range helps(p, append(words[:len(words):len(words)], name)...) {
				all[command] = text
			}
		}
	}
	return all
}

func TestEveryCommandHasAnExample(t *testing.T) {
	t.Parallel()
	all := helps(harness.New(t))
	require.Contains(t, all, "bootstrap-token keep")
	for command, help := range all {
		_, examples, _ := strings.Cut(help, "Examples:\n")
		require.Contains(t, examples, "holdfast "+command)
	}
}
