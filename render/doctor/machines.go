package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-k8s/holdfast/render"
	"github.com/holdfast-k8s/holdfast/render/config"
	"github.com/holdfast-k8s/holdfast/render/deploy"
	"github.com/holdfast-k8s/holdfast/render/internal/awsquery"
)

// rootDevice is the one that the launch templates size and encrypt.
const rootDevice = "/dev/xvda"

func instanceTypes(g *render.Group) []string {
	if len(g.InstanceTypes) > 0 {
		return g.InstanceTypes
	}
	return []string{g.InstanceType}
}

func (e examination) images() (questions []question) {
	users := map[string][]*render.Group{}
	for _, g := range e.groups {
		if g.AMIID != "" {
			users[g.AMIID] = append(users[g.AMIID], g)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(users)) {
		questions = append(questions, question{"amiId", func(ctx context.Context) Check { return e.image(ctx, id, users[id]) }})
	}
	if e.cluster.KeyName != "" {
		questions = append(questions, question{"keyName", e.keyPair})
	}
	return append(questions, question{"instanceType", e.offerings})
}

func (e examination) image(ctx context.Context, id string, users []*render.Group) Check {
	image, err := awsquery.DescribeImage(ctx, e.aws, id)
	switch {
	case strings.HasPrefix(codeOf(err), "InvalidAMIID"):
		return failed(deploy.ImageHint(e.cluster.Region), "this account has no image %s in %s", id, e.cluster.Region)
	case err != nil:
		return unanswered("ec2:DescribeImages", err)
	case image.State != "available":
		return failed("wait for it, or use another", "%s is in the state %s", id, image.State)
	}
	for _, g := range users {
		for _, instanceType := range instanceTypes(g) {
			if needed := config.Architecture(instanceType); needed != "" && needed != image.Architecture {
				return failed("change amiId or instanceType", "%s is %s, and %s of %s is %s", id, image.Architecture, instanceType, g.Name, needed)
			}
		}
		for _, device := range image.Devices {
			if device.Name == rootDevice && device.GiB > g.RootVolume.Size {
				return failed("raise rootVolume.size", "%s needs %d GiB, and %s has %d", id, device.GiB, g.Name, g.RootVolume.Size)
			}
		}
	}
	if image.RootDevice != rootDevice {
		return warning("use Debian's image, or change DeviceName in the launch template under stack-templates/",
			"the root device of %s is %s, so rootVolume and its encryption do not apply to it", id, image.RootDevice)
	}
	return ok("%s is available, %s", id, image.Architecture)
}

func (e examination) keyPair(ctx context.Context) Check {
	switch err := awsquery.EC2(ctx, e.aws, &struct{}{}, "DescribeKeyPairs", "KeyName.1", e.cluster.KeyName); {
	case codeOf(err) == "InvalidKeyPair.NotFound":
		return failed("import it with `aws ec2 import-key-pair`, or remove keyName", "%s has no key pair %s", e.cluster.Region, e.cluster.KeyName)
	case err != nil:
		return unanswered("ec2:DescribeKeyPairs", err)
	}
	return ok("the key pair %s exists", e.cluster.KeyName)
}

// offerings requires one of each group's types in each of its zones.
func (e examination) offerings(ctx context.Context) Check {
	type offering struct {
		Type string `xml:"instanceType"`
		Zone string `xml:"location"`
	}
	var types []string
	for _, g := range e.groups {
		types = append(types, instanceTypes(g)...)
	}
	types = slices.Compact(slices.Sorted(slices.Values(types)))
	var offered []offering
	// So few types at a time always fit one page.
	for some := range slices.Chunk(types, 50) {
		parameters := []string{"LocationType", "availability-zone", "Filter.1.Name", "instance-type"}
		for i, name := range some {
			parameters = append(parameters, fmt.Sprint("Filter.1.Value.", i+1), name)
		}
		var reply struct {
			Offerings []offering `xml:"instanceTypeOfferingSet>item"`
		}
		if err := awsquery.EC2(ctx, e.aws, &reply, "DescribeInstanceTypeOfferings", parameters...); err != nil {
			return unanswered("ec2:DescribeInstanceTypeOfferings", err)
		}
		offered = append(offered, reply.Offerings...)
	}
	for _, g := range e.groups {
		subnets := e.cluster.SubnetsFor(g.Subnets)
		if g.Role == "etcd" {
			subnets = []config.Subnet{e.cluster.EtcdSubnet(g.Index)}
		}
		for _, subnet := range subnets {
			isOffered := func(name string) bool { return slices.Contains(offered, offering{name, subnet.AvailabilityZone}) }
			if !slices.ContainsFunc(instanceTypes(g), isOffered) {
				return failed("choose another type or zone", "%s does not offer %s, which %s needs",
					subnet.AvailabilityZone, strings.Join(instanceTypes(g), " or "), g.Name)
			}
		}
	}
	return ok("each group's zones offer its type")
}
