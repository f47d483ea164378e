package encryption

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	strictjson "sigs.k8s.io/json"

	"github.com/holdfast-k8s/holdfast/credentials/internal/text"
)

// provider has the fields that the API server accepts. Exactly one is set.
type provider struct {
	AESGCM    *localKeys `json:"aesgcm"`
	AESCBC    *localKeys `json:"aescbc"`
	Secretbox *localKeys `json:"secretbox"`
	Identity  *struct{}  `json:"identity"`
	KMS       *kmsPlugin `json:"kms"`
}

type localKeys struct {
	Keys []struct {
		Name   string `json:"name"`
		Secret string `json:"secret"`
	} `json:"keys"`
}

type kmsPlugin struct {
	APIVersion string  `json:"apiVersion"`
	Name       string  `json:"name"`
	CacheSize  *int32  `json:"cachesize"`
	Endpoint   string  `json:"endpoint"`
	Timeout    *string `json:"timeout"`
}

// Check refuses a configuration with which the API server would not start, and warns of one that does not protect
// Secrets as it seems to. Messages start with source and the line, and never quote the file.
func Check(source string, data []byte) (warnings []string, err error) {
	config, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	c := &checker{source: source}
	var document yaml.Node
	_ = yaml.Unmarshal(text.Clean(data), &document) // it only supplies line numbers
	root := place{&document}.item(0)

	var earlier []resource
	coversSecrets := false
	for i, entry := range config.Resources {
		at := root.key("resources").item(i)
		listed := c.resources(at.key("resources"), entry.Resources, earlier)
		earlier = append(earlier, listed...)
		writesSecrets := !coversSecrets && slices.ContainsFunc(listed, func(r resource) bool { return r.covers(resource{name: "secrets"}) })
		coversSecrets = coversSecrets || writesSecrets
		for j, raw := range entry.Providers {
			at := at.key("providers").item(j)
			if p := c.provider(at, raw); p.Identity != nil && j == 0 && writesSecrets {
				c.warn(at, "identity comes first, so Secrets are written to etcd unencrypted")
			}
		}
	}
	if !coversSecrets {
		c.warn(root, "no entry lists secrets, so Secrets are written to etcd unencrypted")
	}
	return c.warnings, errors.Join(c.faults...)
}

type checker struct {
	source   string
	faults   []error
	warnings []string
	kmsNames []string
}

func (c *checker) fail(at place, message string) {
	const maxFaults = 20
	if len(c.faults) < maxFaults {
		c.faults = append(c.faults, fmt.Errorf("%s:%d: the API server would not start: %s", c.source, max(at.Line, 1), message))
	}
}

func (c *checker) warn(at place, message string) {
	c.warnings = append(c.warnings, fmt.Sprintf("%s:%d: %s", c.source, max(at.Line, 1), message))
}

// resource is an item of a resources list, such as secrets, deployments.apps or *.apps.
type resource struct{ name, group string }

func (r resource) covers(other resource) bool {
	return r == other || r.name == "*" && (r.group == "*" || r.group == other.group)
}

func (c *checker) resources(at place, names []string, earlier []resource) (listed []resource) {
	for i, name := range names {
		var r resource
		r.name, r.group, _ = strings.Cut(name, ".")
		switch at := at.item(i); {
		case name != strings.ToLower(name):
			c.fail(at, "a resource's name must be in lower case")
		case name == "*" || r.group == "*" && r.name != "*":
			c.fail(at, "a wildcard must be *. for the core group, *.GROUP, or *.*")
		case r.group == "events.k8s.io" || r.group == "extensions" ||
			slices.Contains([]string{"apiserveripinfo", "serviceipallocations", "servicenodeportallocations"}, name):
			c.fail(at, "this resource cannot be encrypted; remove it")
		case slices.ContainsFunc(listed, func(other resource) bool { return r.covers(other) || other.covers(r) }):
			c.fail(at, "this resource overlaps another in its list; keep one")
		case slices.ContainsFunc(earlier, func(other resource) bool { return other.name == "*" && other.covers(r) }):
			c.fail(at, "an earlier entry's wildcard hides this resource; move this entry above it")
		}
		listed = append(listed, r)
	}
	return listed
}

func (c *checker) provider(at place, raw json.RawMessage) (p provider) {
	if unknown, err := strictjson.UnmarshalStrict(raw, &p); err != nil || len(unknown) > 0 {
		c.fail(at, "this provider has an unknown field, or a value of the wrong type; check the spelling, and quote names that look like numbers")
		return provider{}
	}
	kinds := []bool{p.AESGCM != nil, p.AESCBC != nil, p.Secretbox != nil, p.Identity != nil, p.KMS != nil}
	switch kinds = slices.DeleteFunc(kinds, func(set bool) bool { return !set }); {
	case len(kinds) != 1:
		c.fail(at, "each provider must be exactly one of secretbox, aescbc, aesgcm, kms and `identity: {}`")
	case p.AESGCM != nil:
		c.keys(at.key("aesgcm"), p.AESGCM, "16, 24 or 32", 16, 24, 32)
	case p.AESCBC != nil:
		c.keys(at.key("aescbc"), p.AESCBC, "16, 24 or 32", 16, 24, 32)
	case p.Secretbox != nil:
		c.keys(at.key("secretbox"), p.Secretbox, "32", 32)
	case p.KMS != nil:
		c.kms(at.key("kms"), p.KMS)
	}
	return p
}

func (c *checker) keys(at place, keys *localKeys, want string, sizes ...int) {
	if len(keys.Keys) == 0 {
		c.fail(at, "the provider needs keys")
	}
	for i, key := range keys.Keys {
		at := at.key("keys").item(i)
		switch secret, err := base64.StdEncoding.DecodeString(key.Secret); {
		case key.Name == "":
			c.fail(at, "the key needs a name")
		case strings.Contains(key.Secret, "$") || strings.Contains(key.Secret, "{{"):
			c.fail(at.key("secret"), "the secret is a placeholder, which nothing fills in; put the key itself there, in base64")
		case err != nil || !slices.Contains(sizes, len(secret)):
			c.fail(at.key("secret"), "the secret must be "+want+" bytes in base64, as `head -c 32 /dev/urandom | base64` gives")
		}
	}
}

func (c *checker) kms(at place, plugin *kmsPlugin) {
	v2 := plugin.APIVersion == "v2"
	timeout := time.Second
	if plugin.Timeout != nil {
		timeout, _ = time.ParseDuration(*plugin.Timeout)
	}
	switch endpoint, err := url.Parse(plugin.Endpoint); {
	case !v2 && plugin.APIVersion != "v1" && plugin.APIVersion != "":
		c.fail(at.key("apiVersion"), "the plugin's apiVersion must be v2 or v1")
	case plugin.Name == "" || v2 && (strings.Contains(plugin.Name, ":") || slices.Contains(c.kmsNames, plugin.Name)):
		c.fail(at.key("name"), "the plugin needs a name of its own, without a colon")
	case err != nil || endpoint.Scheme != "unix":
		c.fail(at.key("endpoint"), "the plugin's endpoint must be unix:///PATH")
	case timeout <= 0:
		c.fail(at.key("timeout"), "the timeout must be a duration above zero, such as 3s")
	case plugin.CacheSize != nil && (v2 || *plugin.CacheSize == 0):
		c.fail(at.key("cachesize"), "cachesize is for v1 only, and must not be 0")
	case v2:
		c.warn(at, "holdfast runs no KMS plugin, and no controller becomes ready without it; start yours through customFiles")
	default:
		c.warn(at, "the API server starts with a KMS v1 plugin only under feature-gates: KMSv1=true; use apiVersion: v2")
	}
	c.kmsNames = append(c.kmsNames, plugin.Name)
}

// place is a node of the file. A step to a child that does not exist stays where it is.
type place struct{ *yaml.Node }

func (p place) item(i int) place {
	if p.Kind != yaml.MappingNode && i < len(p.Content) {
		return place{p.Content[i]}
	}
	return p
}

func (p place) key(name string) place {
	for i := 0; p.Kind == yaml.MappingNode && i+1 < len(p.Content); i += 2 {
		if p.Content[i].Value == name {
			return place{p.Content[i+1]}
		}
	}
	return p
}
