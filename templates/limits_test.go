package templates_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/templates"
)

func parseOne(t *testing.T, text string) *templates.Set {
	set, err := templates.Parse(templates.Files{"a.tmpl": text})
	require.NoError(t, err)
	set.DivideBudget(100)
	set, err = set.Clone()
	require.NoError(t, err)
	return set
}

const endless = "\n{{ range until 10000 }}{{ range 10000 }}{{ if 1 }}{{ range 10000 }}{{ end }}{{ end }}{{ end }}{{ end }}"

func TestATemplatePastALimitIsRefused(t *testing.T) {
	grow := func(turns, first, next string) string {
		return "{{ $v := " + first + " }}{{ range until " + turns + " }}\n{{- $v = " + next + " }}{{ end }}"
	}
	const large, steps = "a value is over the limit of 16 MiB", "more than the limit of 5000000 steps"
	megabyte := `{{ $m := indent 1000000 "" }}`
	doubling := ""
	for i := range 40 {
		doubling += fmt.Sprintf(`{{ define "f%d" }}{{ template "f%d" }}{{ template "f%[2]d" }}{{ end }}`, i, i+1)
	}
	for text, says := range map[string]string{
		`{{ range 2000000 }}{{ print }}{{ end }}`: "more than the limit of 1000000 function calls",
		endless: `^a.tmpl:2: it takes ` + steps,
		doubling + `{{ define "f40" }}{{ end }}{{ template "f0" }}`: steps,
		grow("40", `"x"`, "print $v $v"):                            `^a.tmpl:2:\d+: ` + large,
		grow("40", `"x"`, `printf "%s%s" $v $v`):                    large,
		grow("40", `"x"`, "cat $v $v"):                              large,
		grow("40", `"x"`, "html $v $v"):                             large,
		grow("40", "list 1", "list $v $v"):                          large,
		grow("40", "list 1", "concat $v $v"):                        large,
		grow("40", "dict", `dict "a" $v "b" $v`):                    large,
		`{{ $d := dict }}{{ set $d "self" $d }}`:                    large,
		`{{ indent 100000000000 "x" }}`:                             large,
		megabyte + `{{ replace " " $m $m }}`:                        large,
		megabyte + `{{ regexReplaceAll " " $m $m }}`:                large,
		megabyte + `{{ join $m (until 10000) }}`:                    large,
		megabyte + `{{ printf (replace " " "%[1]s" $m) $m }}`:       large,
		megabyte + grow("300", `""`, "trunc 2000000 $m"):            "add up to more than the limit of 256 MiB",
	} {
		_, err := parseOne(t, text).Evaluate("a.tmpl", nil)
		require.Error(t, err, text)
		assert.Regexp(t, says, err.Error(), text)
	}
}

func TestEachEvaluationHasTheWholeBudget(t *testing.T) {
	set := parseOne(t, `{{ range $i := until 6 }}{{ range 5000 }}{{ end }}{{ print $i }}{{ end }}`)
	for range 2 {
		out, err := set.Evaluate("a.tmpl", nil)
		require.NoError(t, err)
		assert.Equal(t, "012345", string(out))
	}
}

func TestAnEvaluationCanBeStopped(t *testing.T) {
	stop := make(chan struct{})
	close(stop)
	set := parseOne(t, endless)
	set.StopOn(stop)
	clone, err := set.Clone()
	require.NoError(t, err)
	_, err = clone.Evaluate("a.tmpl", nil)
	require.EqualError(t, err, "a.tmpl: it was interrupted")
}
