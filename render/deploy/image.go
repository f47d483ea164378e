package deploy

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"

	"github.com/holdfast-k8s/holdfast/fingerprint"
	"github.com/holdfast-k8s/holdfast/render/config"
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
			var err error
			if architectures[l.image], err = u.stack.imageArchitecture(ctx, l.image); err != nil {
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

// imageArchitecture calls ec2:DescribeImages. The SDK's EC2 client takes longer to compile than all the rest of
// holdfast, so this one request is made with the SDK's signer alone.
func (s *Stack) imageArchitecture(ctx context.Context, image string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if s.config.Credentials == nil {
		return "", errors.New("there are no AWS credentials")
	}
	keys, err := s.config.Credentials.Retrieve(ctx)
	if err != nil {
		return "", err
	}
	address, err := s.ec2Endpoint(ctx)
	if err != nil {
		return "", err
	}
	form := url.Values{"Action": {"DescribeImages"}, "Version": {"2016-11-15"}, "ImageId.1": {image}}.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, strings.NewReader(form))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	err = v4.NewSigner().SignHTTP(ctx, keys, request, fingerprint.Of([]byte(form)).String(), "ec2", s.config.Region, time.Now())
	if err != nil {
		return "", err
	}
	response, err := s.config.HTTPClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	var reply struct {
		Architecture string `xml:"imagesSet>item>architecture"`
		Code         string `xml:"Errors>Error>Code"`
	}
	if err := xml.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&reply); err != nil || reply.Architecture == "" {
		return "", fmt.Errorf("ec2:DescribeImages does not list it (%s)", cmp.Or(reply.Code, response.Status))
	}
	return reply.Architecture, nil
}

// ec2Endpoint returns the configured endpoint, or else EC2's in the region's partition.
func (s *Stack) ec2Endpoint(ctx context.Context) (string, error) {
	type serviceEndpoints interface {
		GetServiceBaseEndpoint(ctx context.Context, sdkID string) (string, bool, error)
	}
	for _, source := range s.config.ConfigSources {
		if endpoints, ok := source.(serviceEndpoints); ok {
			if address, found, err := endpoints.GetServiceBaseEndpoint(ctx, "EC2"); found || err != nil {
				return address, err
			}
		}
	}
	if s.config.BaseEndpoint != nil {
		return *s.config.BaseEndpoint, nil
	}
	// The two services' host names differ only in their first label.
	endpoint, err := cloudformation.NewDefaultEndpointResolverV2().ResolveEndpoint(ctx, cloudformation.EndpointParameters{
		Region: &s.config.Region, UseFIPS: new(s.cloudFormation.Options().EndpointOptions.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled),
	})
	return strings.Replace(endpoint.URI.String(), "cloudformation", "ec2", 1), err
}
