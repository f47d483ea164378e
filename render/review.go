package render

import (
	"slices"
	"sync"

	"github.com/holdfast-k8s/holdfast/credentials"
	"github.com/holdfast-k8s/holdfast/render/config"
	"github.com/holdfast-k8s/holdfast/render/manifest"
	"github.com/holdfast-k8s/holdfast/templates"
)

// review applies the rules about settings that depend on the project's templates.
func review(cluster *config.Cluster, groups []*GroupOutput, set *templates.Set) (warnings []string, err error) {
	builtIn := sync.OnceValues(func() (templates.Files, error) { return templates.BuiltInVersion(cluster.TemplateVersion) })
	return cluster.Review(config.Rendering{
		Edited: func(template string) bool {
			files, err := builtIn()
			return err != nil || files[template] != set.Source(template)
		},
		Delivers: func(role credentials.Role, path string) bool {
			atPath := func(e manifest.Entry) bool { return e.Path == path }
			return !slices.ContainsFunc(groups, func(g *GroupOutput) bool {
				return g.Role == role && !slices.ContainsFunc(g.Manifest, atPath) && !slices.ContainsFunc(g.LiveManifest, atPath)
			})
		},
	})
}
