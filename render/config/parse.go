package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast-k8s/holdfast/templates"
)

// MaxFileBytes is the largest cluster.yaml that Parse takes.
const MaxFileBytes = 1 << 20

var yamlFault = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// Parse is ParseVersion for the newest template version.
func Parse(file string, data []byte) (*Cluster, error) {
	return ParseVersion(file, data, templates.Version)
}

// ParseVersion reads a cluster.yaml with the settings and defaults of a template version. Its error lists every
// fault, each as file:line.
func ParseVersion(file string, data []byte, version int) (*Cluster, error) {
	if len(data) > MaxFileBytes {
		return nil, fmt.Errorf("%s is over the limit of 1 MiB; move large customFiles to credentials", file)
	}
	root, err := onlyDocument(file, data)
	if err != nil {
		return nil, err
	}
	cluster := &Cluster{TemplateVersion: version}
	cluster.setDefaults()
	d := &decoder{checker: &checker{file: file, lines: map[string]int{}, set: map[string]bool{}}}
	if root != nil {
		d.decode(root, "", reflect.ValueOf(cluster).Elem())
	}
	if d.exhausted() {
		return nil, fmt.Errorf("%s expands past the limit of %d values, %d MiB or %d nested merges; use fewer aliases",
			file, maxValues, maxTextBytes>>20, maxMergeDepth)
	}
	if d.has("apiVersion") && d.has("kind") {
		return nil, fmt.Errorf("%s:%d: a file with apiVersion and kind belongs to another tool, such as eksctl; "+
			"name holdfast's project with --dir", file, d.lineOf("apiVersion"))
	}
	d.refuseNewer(version)
	cluster.settle(d.checker)
	if err := d.err(); err != nil {
		return nil, err
	}
	cluster.file, cluster.concerns = file, d.sortedConcerns()
	return cluster, nil
}

func onlyDocument(file string, data []byte) (*yaml.Node, error) {
	var root *yaml.Node
	for stream := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := stream.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(file, err)
		case document.Content[0].ShortTag() == "!!null":
		case root != nil:
			return nil, fmt.Errorf("%s:%d: a second YAML document starts here; remove the --- line", file, document.Line)
		default:
			root = document.Content[0]
		}
	}
}

func syntaxError(file string, err error) error {
	message := err.Error()
	if found := yamlFault.FindStringSubmatch(message); found != nil {
		message = message[len(found[0]):]
		if found[1] != "" {
			file += ":" + found[1]
		}
	}
	return fmt.Errorf("%s: %s; the file must be YAML in UTF-8, without tabs for indentation, no-break spaces or conflict markers",
		file, message)
}
