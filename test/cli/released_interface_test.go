package cli

import (
	"encoding"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-k8s/holdfast/credentials/bootstrap"
	"github.com/holdfast-k8s/holdfast/render/deploy"
	"github.com/holdfast-k8s/holdfast/render/migrate"
	"github.com/holdfast-k8s/holdfast/render/plan"
	"github.com/holdfast-k8s/holdfast/test/internal/harness"
)

// facts is a set of lines, each of which says that one thing exists.
type facts map[string]bool

func (f facts) add(words ...any) { f[fmt.Sprintln(words...)] = true }

// stillHas fails for each line of a file in testdata/released that is no longer a fact.
func (f facts) stillHas(t *testing.T, name string) {
	released := recorded(t, name, func() string { return strings.Join(slices.Sorted(maps.Keys(f)), "") })
	assert.NotEmpty(t, released)
	for line := range strings.Lines(released) {
		if !f[line] {
			t.Errorf("the release had this, and programs rely on it: %s", strings.TrimSpace(line))
		}
	}
}

var flagInHelp = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)( \S+)?  `)

func TestReleasedCommandsAndFlagsStillExist(t *testing.T) {
	t.Parallel()
	p, found := harness.New(t), facts{}
	for command, help := range helps(p) {
		command = strings.TrimSpace("holdfast " + command)
		found.add(command)
		for _, match := range flagInHelp.FindAllStringSubmatch(help, -1) {
			short, long, value := match[1], match[2], match[3]
			if value != "" {
				long += "=VALUE"
			}
			found.add(command, long)
			if short != "" {
				found.add(command, short, "is", long)
			}
		}
	}
	// Help does not show these.
	for _, hidden := range []string{"up", "update", "apply", "diff"} {
		for _, flag := range []string{"--targets=all", "--pretty-print"} {
			if p.Run(hidden, flag, "--help").Code == 0 {
				found.add("holdfast", hidden, flag)
			}
		}
	}
	found.stillHas(t, "commands.txt")
}

func TestReleasedJSONFieldsStillExist(t *testing.T) {
	t.Parallel()
	found := facts{}
	p, _ := releasedProject(t, "rotating-stage-1")
	p.Must("render")
	for _, command := range []string{
		"version", "validate", "show certificates", "show credentials", "auth-token list", "renew apiserver", "render stack",
	} {
		found.addValue(command+":", "", decode[any](t, p.Must(append(strings.Fields(command), "-o", "json")...)))
	}
	// A type shows every optional field, and needs neither AWS nor a cluster.
	for name, printed := range map[string]reflect.Type{
		"any plan": reflect.TypeFor[plan.Plan](), "status": reflect.TypeFor[deploy.Status](),
		"migrate": reflect.TypeFor[migrate.Report](), "bootstrap-token create": reflect.TypeFor[bootstrap.Issued](),
		"each of bootstrap-token list": reflect.TypeFor[bootstrap.Token](),
	} {
		found.addType(name+":", "", printed)
	}
	found.stillHas(t, "json.txt")
}

// addValue adds the path and the type of everything in a decoded document.
func (f facts) addValue(source, path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for name, member := range value {
			f.addValue(source, path+"."+name, member)
		}
	case []any:
		f.add(source, path, "list")
		for _, item := range value {
			f.addValue(source, path+"[]", item)
		}
	default:
		f.add(source, path, fmt.Sprintf("%T", value))
	}
}

// addType adds the path and the kind of everything that encoding/json may print for a type.
func (f facts) addType(source, path string, t reflect.Type) {
	switch {
	case t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		f.add(source, path, reflect.String)
	case t.Kind() == reflect.Pointer:
		f.addType(source, path, t.Elem())
	case t.Kind() == reflect.Slice:
		f.addType(source, path+"[]", t.Elem())
	case t.Kind() == reflect.Map:
		f.addType(source, path+".*", t.Elem())
	case t.Kind() == reflect.Struct:
		for _, field := range reflect.VisibleFields(t) {
			name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
			if name == "" || name == "-" {
				continue
			}
			f.addType(source, path+"."+name, field.Type)
			if !strings.Contains(options, "omit") {
				f.add(source, path+"."+name, "is always there")
			}
		}
	default:
		f.add(source, path, t.Kind())
	}
}
