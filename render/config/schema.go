package config

import (
	"encoding/json"
	"fmt"
	"reflect"
)

// SchemaFileName is where a project keeps the schema, for editors.
const SchemaFileName = "cluster.schema.json"

type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	// PatternProperties admits the keys that holdfast ignores.
	PatternProperties map[string]bool `json:"patternProperties,omitempty"`
	Items             *schema         `json:"items,omitempty"`
	// AdditionalProperties is false, or the schema of a map's values.
	AdditionalProperties any `json:"additionalProperties,omitempty"`
}

// Schema returns a JSON Schema of cluster.yaml's keys and types. Parse checks more.
func Schema() []byte {
	root := schemaOf(reflect.TypeFor[Cluster]())
	root.Dialect, root.Description = "http://json-schema.org/draft-07/schema#", "The settings of a holdfast cluster."
	// No key is required, since any may stand in another file.
	root.Properties[extendsField.key] = schemaOf(extendsField.typ)
	root.Properties[extendsField.key].Description = extendsField.doc
	data, _ := json.MarshalIndent(root, "", "  ") // none of its types can fail
	return append(data, '\n')
}

// schemaOf allows null everywhere, since a key with no value counts as absent.
func schemaOf(t reflect.Type) *schema {
	switch {
	case t == unitsType:
		return schemaOf(reflect.TypeFor[[]string]())
	case t == durationType:
		return &schema{Type: []string{"string", "null"}}
	case t.Kind() == reflect.String:
		// A string setting takes any scalar as it is written.
		return &schema{Type: []string{"string", "number", "boolean", "null"}}
	case t.Kind() == reflect.Bool:
		return &schema{Type: []string{"boolean", "null"}}
	case t.Kind() == reflect.Slice:
		return &schema{Type: []string{"array", "null"}, Items: schemaOf(t.Elem())}
	case t.Kind() == reflect.Map:
		return &schema{Type: []string{"object", "null"}, AdditionalProperties: schemaOf(t.Elem())}
	case t.Kind() == reflect.Struct:
		object := &schema{Type: []string{"object", "null"}, Properties: map[string]*schema{}, AdditionalProperties: false}
		object.PatternProperties = map[string]bool{"^" + extensionPrefix: true}
		for _, f := range fieldsOf(t) {
			object.Properties[f.key] = schemaOf(f.typ)
			object.Properties[f.key].Description = f.doc
			if f.since > 1 {
				object.Properties[f.key].Description += fmt.Sprintf(" Needs template version %d.", f.since)
			}
		}
		return object
	}
	return &schema{Type: []string{"integer", "null"}}
}
