// Package awsquery reads from EC2 and Route 53 with the SDK's signer alone. The SDK's EC2 client takes longer to compile
// than all the rest of holdfast.
package awsquery

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/smithy-go"

	"github.com/holdfast-k8s/holdfast/fingerprint"
)

const maxReplyBytes = 8 << 20

// EC2 calls an action, and decodes its XML into reply. pairs are the names and values of parameters. A refusal is a
// smithy.APIError.
func EC2(ctx context.Context, config aws.Config, reply any, action string, pairs ...string) error {
	form := url.Values{"Action": {action}, "Version": {"2016-11-15"}}
	for pair := range slices.Chunk(pairs, 2) {
		form.Set(pair[0], pair[1])
	}
	address, err := configuredEndpoint(ctx, config, "EC2")
	if address == "" && err == nil {
		address, err = ec2Endpoint(ctx, config)
	}
	if err != nil {
		return err
	}
	return call{http.MethodPost, address, form.Encode(), "ec2", config.Region}.send(ctx, config, reply)
}

// Route53 is EC2 for a GET of a path, such as hostedzone/Z123.
func Route53(ctx context.Context, config aws.Config, reply any, path string) error {
	address, region := "https://route53.amazonaws.com", "us-east-1"
	switch {
	case strings.HasPrefix(config.Region, "cn-"):
		address, region = "https://route53.amazonaws.com.cn", "cn-northwest-1"
	case strings.HasPrefix(config.Region, "us-gov-"):
		address, region = "https://route53.us-gov.amazonaws.com", "us-gov-west-1"
	}
	configured, err := configuredEndpoint(ctx, config, "Route 53")
	if err != nil {
		return err
	}
	address = strings.TrimSuffix(cmp.Or(configured, address), "/") + "/2013-04-01/" + path
	return call{http.MethodGet, address, "", "route53", region}.send(ctx, config, reply)
}

type call struct{ method, address, form, service, region string }

func (c call) send(ctx context.Context, config aws.Config, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if config.Credentials == nil {
		return errors.New("there are no AWS credentials")
	}
	keys, err := config.Credentials.Retrieve(ctx)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, c.method, c.address, strings.NewReader(c.form))
	if err != nil {
		return err
	}
	if c.form != "" {
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	if err := v4.NewSigner().SignHTTP(ctx, keys, request, fingerprint.Of([]byte(c.form)).String(), c.service, c.region, time.Now()); err != nil {
		return err
	}
	if config.HTTPClient == nil {
		config.HTTPClient = awshttp.NewBuildableClient()
	}
	response, err := config.HTTPClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	decoder := xml.NewDecoder(io.LimitReader(response.Body, maxReplyBytes))
	if response.StatusCode == http.StatusOK {
		return decoder.Decode(reply)
	}
	var refusal struct {
		EC2   string `xml:"Errors>Error>Code"`
		Other string `xml:"Error>Code"`
	}
	_ = decoder.Decode(&refusal) // the status stands in for a code that cannot be read
	return &smithy.GenericAPIError{Code: cmp.Or(refusal.EC2, refusal.Other, response.Status), Message: "refused by " + c.service}
}

// configuredEndpoint returns "" if the user has named none for the service.
func configuredEndpoint(ctx context.Context, config aws.Config, sdkID string) (string, error) {
	type serviceEndpoints interface {
		GetServiceBaseEndpoint(ctx context.Context, sdkID string) (string, bool, error)
	}
	for _, source := range config.ConfigSources {
		if endpoints, ok := source.(serviceEndpoints); ok {
			if address, found, err := endpoints.GetServiceBaseEndpoint(ctx, sdkID); found || err != nil {
				return address, err
			}
		}
	}
	return aws.ToString(config.BaseEndpoint), nil
}

// ec2Endpoint follows from CloudFormation's: the two host names differ only in their first label.
func ec2Endpoint(ctx context.Context, config aws.Config) (string, error) {
	fips := cloudformation.NewFromConfig(config).Options().EndpointOptions.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled
	endpoint, err := cloudformation.NewDefaultEndpointResolverV2().ResolveEndpoint(ctx, cloudformation.EndpointParameters{
		Region: &config.Region, UseFIPS: &fips,
	})
	return strings.Replace(endpoint.URI.String(), "cloudformation", "ec2", 1), err
}
