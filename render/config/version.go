package config

import (
	"maps"
	"reflect"
	"regexp"
	"slices"
)

var indexPattern = regexp.MustCompile(`\[[0-9]+\]\.`)

// laterSettings gives the template version of each key that has a since tag, by its path without indexes.
func laterSettings(t reflect.Type, path string) map[string]int {
	if t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	later := map[string]int{}
	for _, f := range fieldsOf(t) {
		if f.since > 1 {
			later[join(path, f.key)] = f.since
		}
		maps.Copy(later, laterSettings(f.typ, join(path, f.key)))
	}
	return later
}

// refuseNewer faults each setting that the project's templates would ignore.
func (c *checker) refuseNewer(version int) {
	later := laterSettings(reflect.TypeFor[Cluster](), "")
	maps.DeleteFunc(later, func(_ string, since int) bool { return since <= version })
	if len(later) == 0 {
		return
	}
	for _, path := range slices.Sorted(maps.Keys(c.set)) {
		if since, tooNew := later[indexPattern.ReplaceAllString(path, ".")]; tooNew {
			c.failf(path, "needs template version %d, and this project has %d; run `holdfast render stack --upgrade-templates`",
				since, version)
		}
	}
}
