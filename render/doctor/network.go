package doctor

import (
	"context"
	"slices"
	"strings"

	"github.com/holdfast-k8s/holdfast/render/config"
	"github.com/holdfast-k8s/holdfast/render/internal/awsquery"
)

func (e examination) network() (questions []question) {
	if len(e.cluster.AvailabilityZones) > 0 {
		questions = append(questions, question{"availabilityZones", e.zones})
	}
	if e.cluster.VPC.ID != "" {
		questions = append(questions, question{"vpc", e.vpc})
	}
	for _, subnet := range e.cluster.Subnets {
		questions = append(questions, question{"subnets", func(ctx context.Context) Check { return e.subnet(ctx, subnet) }})
	}
	if e.cluster.HostedZoneID != "" {
		questions = append(questions, question{"hostedZoneId", e.hostedZone})
	}
	return questions
}

func (e examination) zones(ctx context.Context) Check {
	var reply struct {
		Names []string `xml:"availabilityZoneInfo>item>zoneName"`
	}
	if err := awsquery.EC2(ctx, e.aws, &reply, "DescribeAvailabilityZones", "Filter.1.Name", "state", "Filter.1.Value.1", "available"); err != nil {
		return unanswered("ec2:DescribeAvailabilityZones", err)
	}
	for _, zone := range e.cluster.AvailabilityZones {
		if !slices.Contains(reply.Names, zone) {
			return failed("choose among "+strings.Join(reply.Names, ", "), "this account has no zone %s", zone)
		}
	}
	return ok("%s", strings.Join(e.cluster.AvailabilityZones, ", "))
}

// vpc checks the two attributes without which the cluster's private zone does not resolve.
func (e examination) vpc(ctx context.Context) Check {
	id := e.cluster.VPC.ID
	for _, attribute := range [][2]string{{"enableDnsSupport", "--enable-dns-support"}, {"enableDnsHostnames", "--enable-dns-hostnames"}} {
		var reply struct {
			Support   bool `xml:"enableDnsSupport>value"`
			Hostnames bool `xml:"enableDnsHostnames>value"`
		}
		switch err := awsquery.EC2(ctx, e.aws, &reply, "DescribeVpcAttribute", "VpcId", id, "Attribute", attribute[0]); {
		case strings.HasPrefix(codeOf(err), "InvalidVpcID"):
			return failed("correct vpc.id", "this account has no %s in %s", id, e.cluster.Region)
		case err != nil:
			return unanswered("ec2:DescribeVpcAttribute", err)
		case !reply.Support && !reply.Hostnames:
			return failed("run `aws ec2 modify-vpc-attribute --vpc-id "+id+" "+attribute[1]+"`", "%s has %s off", id, attribute[0])
		}
	}
	return ok("%s resolves private zones", id)
}

func (e examination) subnet(ctx context.Context, subnet config.Subnet) Check {
	var reply struct {
		VPC  string `xml:"subnetSet>item>vpcId"`
		Zone string `xml:"subnetSet>item>availabilityZone"`
		Free int    `xml:"subnetSet>item>availableIpAddressCount"`
	}
	// A load balancer needs eight.
	const fewestFree = 8
	switch err := awsquery.EC2(ctx, e.aws, &reply, "DescribeSubnets", "SubnetId.1", subnet.ID); {
	case strings.HasPrefix(codeOf(err), "InvalidSubnetID"):
		return failed("correct its id", "this account has no %s in %s", subnet.ID, e.cluster.Region)
	case err != nil:
		return unanswered("ec2:DescribeSubnets", err)
	case reply.VPC != e.cluster.VPC.ID:
		return failed("correct its id, or vpc.id", "%s is in %s, not in %s", subnet.ID, reply.VPC, e.cluster.VPC.ID)
	case reply.Zone != subnet.AvailabilityZone:
		return failed("set its availabilityZone to "+reply.Zone, "%s is not in %s", subnet.ID, subnet.AvailabilityZone)
	case reply.Free < fewestFree:
		return warning("use a larger subnet", "%s has only %d free addresses", subnet.ID, reply.Free)
	}
	return ok("%s is in %s", subnet.ID, reply.Zone)
}

func (e examination) hostedZone(ctx context.Context) Check {
	var reply struct {
		Name string `xml:"HostedZone>Name"`
	}
	id, name := e.cluster.HostedZoneID, e.cluster.ExternalDNSName
	err := awsquery.Route53(ctx, e.aws, &reply, "hostedzone/"+id)
	switch domain := strings.TrimSuffix(reply.Name, "."); {
	case codeOf(err) == "NoSuchHostedZone":
		return failed("take the ID from `aws route53 list-hosted-zones`", "this account has no hosted zone %s", id)
	case err != nil:
		return unanswered("route53:GetHostedZone", err)
	case !strings.HasSuffix("."+name, "."+domain):
		return failed("correct hostedZoneId or externalDNSName", "%s is the zone of %s, which cannot hold %s", id, domain, name)
	default:
		return ok("%s holds %s", domain, name)
	}
}
