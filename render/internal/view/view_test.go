package view_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-k8s/holdfast/render"
	"github.com/holdfast-k8s/holdfast/render/internal/view"
	"github.com/holdfast-k8s/holdfast/templates"
)

// requireCovers fails for each field and method that a template can use of one type, and not of the other.
func requireCovers(t *testing.T, path string, has, wants reflect.Type, methods bool) {
	if methods {
		for method := range wants.Methods() {
			_, found := has.MethodByName(method.Name)
			assert.True(t, found, "%s lacks the method %s", path, method.Name)
		}
	}
	if !assert.Equal(t, wants.Kind(), has.Kind(), path) {
		return
	}
	switch wants.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		requireCovers(t, path, has.Elem(), wants.Elem(), methods)
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(wants) {
			if !field.IsExported() || field.Anonymous && !methods {
				continue
			}
			if other, found := has.FieldByName(field.Name); assert.True(t, found, "%s lacks %s", path, field.Name) {
				requireCovers(t, path+"."+field.Name, other.Type, field.Type, methods)
			}
		}
	}
}

func TestALaterVersionOnlyAdds(t *testing.T) {
	for version := 2; version <= templates.Version; version++ {
		assert.NotEqual(t, view.Type(version-1), view.Type(version), "version %d needs types of its own", version)
		requireCovers(t, "", view.Type(version), view.Type(version-1), true)
	}
}

// Fields are filled by name, so one whose source was renamed would silently be empty.
func TestEveryFieldHasItsSource(t *testing.T) {
	for version := 1; version <= templates.Version; version++ {
		requireCovers(t, "render.Data", reflect.TypeFor[render.Data](), view.Type(version), false)
	}
}

func TestEveryPointerPrintsItsContent(t *testing.T) {
	var check func(path string, typ reflect.Type)
	check = func(path string, typ reflect.Type) {
		switch typ.Kind() {
		case reflect.Pointer:
			_, formats := typ.MethodByName("Format")
			assert.True(t, formats, "%s would print an address", path)
			check(path, typ.Elem())
		case reflect.Slice, reflect.Map:
			check(path, typ.Elem())
		case reflect.Struct:
			for field := range typ.Fields() {
				check(path+"."+field.Name, field.Type)
			}
		case reflect.Func, reflect.Chan, reflect.Interface:
			t.Errorf("%s could print an address", path)
		}
	}
	for version := 1; version <= templates.Version; version++ {
		check("", view.Type(version))
	}
}
