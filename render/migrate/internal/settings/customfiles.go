package settings

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/holdfast-k8s/holdfast/credentials"
	"github.com/holdfast-k8s/holdfast/render/config"
)

// Secret is the content of a custom file that is to be sealed.
type Secret struct {
	// Source is the file and line that it came from, and Reason why it is taken for a secret.
	Source, Reason string
	Content        string
	// Encrypted says that Content is a KMS ciphertext.
	Encrypted bool
}

var (
	unfitForName  = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)
	passwordInURL = regexp.MustCompile(`://[^\s/:@]+:[^\s/@]+@`)
)

func (t *translator) customFiles(g group) *entry {
	files := list("customFiles")
	for _, old := range g.own.at("customFiles").items() {
		if old.at("template").isSet() {
			old.refuse("holdfast does not evaluate kube-aws's templates; write the file below userdata/files/")
		} else {
			files.add(t.customFile(g.name, old).source(old).optional())
		}
	}
	return files
}

func (t *translator) customFile(group string, old *node) *entry {
	file, content := section("", carry("path", old.at("path"))), old.at("content").take().value()
	mode, hasMode := permissions(old.at("permissions").value())
	if hasMode {
		file.add(text("permissions", fmt.Sprintf("%04o", mode)))
		old.at("permissions").take()
	}
	// cluster.yaml is committed, and its content travels to the nodes in the clear.
	secret := Secret{Source: fmt.Sprintf("%s:%d", t.name, old.line), Content: content}
	switch {
	case content == "":
	case old.at("type").isOneOf("credential"):
		old.at("type").take()
		secret.Reason, secret.Encrypted = "it was encrypted", true
	case strings.Contains(content, "PRIVATE KEY-----"):
		secret.Reason = "it holds a private key"
	case passwordInURL.MatchString(content):
		secret.Reason = "it holds a URL with a password"
	case hasMode && mode&0o004 == 0:
		secret.Reason = "not everyone may read it"
	case !utf8.ValidString(content):
		secret.Reason = "it is not text"
	}
	if secret.Reason == "" {
		literal := text("content", "-")
		literal.text = content
		return file.add(literal)
	}
	return file.add(text("credential", t.nameSecret(group, old.at("path").value(), secret)))
}

// permissions reads a mode as kube-aws does, so 0644 and 420 are the same. A bare 644 is too large for a mode, and can
// only have been meant as octal.
func permissions(value string) (uint64, bool) {
	mode, err := strconv.ParseUint(value, 0, 9)
	if err != nil {
		mode, err = strconv.ParseUint(value, 8, 9)
	}
	return mode, err == nil && mode != 0
}

// nameSecret gives the groups that hold the same content one credential.
func (t *translator) nameSecret(group, nodePath string, secret Secret) string {
	for name, other := range t.result.Secrets {
		if other.Content == secret.Content && other.Encrypted == secret.Encrypted {
			return name
		}
	}
	stem := unfitForName.ReplaceAllString("file-"+group+"-"+path.Base(nodePath), "-")
	stem = stem[:min(len(stem), 80)]
	for n := 1; ; n++ {
		name := stem
		if n > 1 {
			name += "-" + strconv.Itoa(n)
		}
		// Some file systems ignore case.
		taken := slices.ContainsFunc(slices.Collect(maps.Keys(t.result.Secrets)), func(other string) bool { return strings.EqualFold(other, name) })
		if !taken && credentials.CheckCustomName(name) == nil {
			t.result.Secrets[name] = secret
			return name
		}
	}
}

// reviewCustomFiles looks at the files that holdfast accepted.
func (t *translator) reviewCustomFiles() {
	cluster := t.result.Cluster
	held := cluster.CredentialSpec().Custom
	maps.DeleteFunc(t.result.Secrets, func(name string, _ Secret) bool { return held[name] == nil })

	files := slices.Concat(cluster.Etcd.CustomFiles, cluster.Controller.CustomFiles)
	for _, pool := range cluster.Worker.NodePools {
		files = append(files, pool.CustomFiles...)
	}
	if paths := pathsBelow(files, "/srv/kubernetes/manifests/"); paths != "" {
		t.warnf(false, "Nothing applies these manifests any more: %s. Controllers apply what is in /etc/kubernetes/addons/.", paths)
	}
	if paths := pathsBelow(files, "/etc/kubernetes/", "/etc/systemd/", "/etc/containerd/", "/etc/docker/", "/etc/rkt/"); paths != "" {
		t.warnf(false, "These custom files were written for Container Linux, and may have no effect or override holdfast's own: %s.", paths)
	}
}

func pathsBelow(files []config.CustomFile, dirs ...string) string {
	var paths []string
	for _, file := range files {
		if slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(file.Path, dir) }) {
			paths = append(paths, file.Path)
		}
	}
	slices.Sort(paths)
	return strings.Join(slices.Compact(paths), ", ")
}
