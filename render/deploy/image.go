package deploy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-k8s/holdfast/render/config"
	"github.com/holdfast-k8s/holdfast/render/internal/awsquery"
	"github.com/holdfast-k8s/holdfast/render/internal/cfn"
)

// checkImages refuses an instance type that cannot run its launch template's image. It asks EC2 only about a pair of
// the two that is new to the stack. If EC2 does not say, it warns, since a launch would show the fault too.
func (u *Update) checkImages(ctx context.Context) error {
	deployed := launches(u.before)
	architectures := map[string]string{}
	for _, l := range launches(u.after) {
		needed := config.Architecture(l.instanceType)
		if needed == "" || !strings.HasPrefix(l.image, "ami-") || slices.Contains(deployed, l) {
			continue
		}
		if _, asked := architectures[l.image]; !asked {
			image, err := awsquery.DescribeImage(ctx, u.stack.config, l.image)
			if architectures[l.image] = image.Architecture; err != nil {
				u.stack.notef("warning: the architecture of %s was not checked: %v", l.image, err)
			}
		}
		if found := architectures[l.image]; found != "" && found != needed {
			return fmt.Errorf("%s cannot boot: its instance type %s is %s, and the image %s is %s; change amiId or instanceType in %s",
				l.group, l.instanceType, needed, l.image, found, config.FileName)
		}
	}
	return nil
}

// launch is one way in which a group starts an instance.
type launch struct{ group, image, instanceType string }

func launches(template *cfn.Template) []launch {
	var found []launch
	groups, _ := template.Groups() // the plan has reported a fault here
	for _, id := range cfn.Keys(template.Resources, nil) {
		resource := template.Resources[id]
		if resource.Type != cfn.LaunchTemplate {
			continue
		}
		data := resource.Properties["LaunchTemplateData"]
		add := func(holder any) {
			if instanceType := cfn.Text(cfn.At(holder, "InstanceType")); instanceType != "" {
				found = append(found, launch{cmp.Or(resource.Group, id), cfn.Text(cfn.At(data, "ImageId")), instanceType})
			}
		}
		add(data)
		if group := template.Resources[groups[resource.Group]]; group != nil {
			cfn.Walk(group.Properties["MixedInstancesPolicy"], add)
		}
	}
	return found
}
