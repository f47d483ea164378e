package awsquery

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"
)

// Image is what EC2 says of an AMI.
type Image struct {
	Architecture string `xml:"architecture"`
	State        string `xml:"imageState"`
	RootDevice   string `xml:"rootDeviceName"`
	Devices      []struct {
		Name string `xml:"deviceName"`
		GiB  int    `xml:"ebs>volumeSize"`
	} `xml:"blockDeviceMapping>item"`
}

// DescribeImage fails with the code InvalidAMIID.NotFound for an image that EC2 does not list.
func DescribeImage(ctx context.Context, config aws.Config, id string) (Image, error) {
	var reply struct {
		Image Image `xml:"imagesSet>item"`
	}
	err := EC2(ctx, config, &reply, "DescribeImages", "ImageId.1", id)
	if err == nil && reply.Image.Architecture == "" {
		err = &smithy.GenericAPIError{Code: "InvalidAMIID.NotFound", Message: "ec2:DescribeImages does not list it"}
	}
	return reply.Image, err
}
