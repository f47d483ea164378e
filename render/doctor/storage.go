package doctor

import (
	"context"
	"errors"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/kms/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

func (e examination) keys() (questions []question) {
	add := func(setting, arn string, usage types.KeyUsageType) {
		if arn != "" {
			questions = append(questions, question{setting, func(ctx context.Context) Check { return e.key(ctx, arn, usage) }})
		}
	}
	add("kmsKeyArn", e.cluster.KMSKeyARN, types.KeyUsageTypeEncryptDecrypt)
	for _, arn := range e.cluster.AdditionalKMSKeyARNs {
		add("additionalKmsKeyArns", arn, types.KeyUsageTypeEncryptDecrypt)
	}
	add("ebsKmsKeyArn", e.cluster.EBSKMSKeyARN, types.KeyUsageTypeEncryptDecrypt)
	add("rootCA.kmsKeyArn", e.cluster.RootCA.KMSKeyARN, types.KeyUsageTypeSignVerify)
	return questions
}

func (e examination) key(ctx context.Context, arn string, usage types.KeyUsageType) Check {
	client := kms.NewFromConfig(e.aws, func(o *kms.Options) { o.Region = strings.Split(arn, ":")[3] })
	out, err := client.DescribeKey(ctx, &kms.DescribeKeyInput{KeyId: &arn})
	switch {
	case codeOf(err) == "NotFoundException":
		return failed("correct the ARN, or create the key", "%s does not exist", arn)
	case err != nil || out.KeyMetadata == nil:
		return unanswered("kms:DescribeKey", err)
	}
	switch key := out.KeyMetadata; {
	case key.KeyState == types.KeyStatePendingDeletion:
		return failed("run `aws kms cancel-key-deletion`, and enable it", "%s is pending deletion", arn)
	case key.KeyState != types.KeyStateEnabled:
		return failed("enable it", "%s is in the state %s", arn, key.KeyState)
	case usage == types.KeyUsageTypeSignVerify && key.KeyUsage != usage:
		return failed("use an asymmetric key for SIGN_VERIFY", "%s is for %s", arn, key.KeyUsage)
	case usage == types.KeyUsageTypeEncryptDecrypt && key.KeySpec != types.KeySpecSymmetricDefault:
		return failed("use a symmetric key, as `aws kms create-key` makes by default", "%s has the spec %s", arn, key.KeySpec)
	case key.KeyManager == types.KeyManagerTypeAws:
		return failed("use a key of your own", "%s is managed by AWS, and serves only its own service", arn)
	default:
		return ok("enabled, %s", key.KeySpec)
	}
}

func (e examination) bucket() []question {
	name := e.cluster.Bucket()
	if name == "" {
		return nil
	}
	return []question{{"s3URI", func(ctx context.Context) Check {
		client := s3.NewFromConfig(e.aws, func(o *s3.Options) { o.UsePathStyle = o.BaseEndpoint != nil })
		out, err := client.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &name})
		var region string
		// S3 names the region also when it redirects or denies.
		if refusal, answered := errors.AsType[*smithyhttp.ResponseError](err); answered {
			region = refusal.Response.Header.Get("X-Amz-Bucket-Region")
		} else if err == nil {
			region = aws.ToString(out.BucketRegion)
		}
		switch {
		case codeOf(err) == "NotFound" || codeOf(err) == "NoSuchBucket":
			return failed("run `aws s3 mb s3://"+name+" --region "+e.cluster.Region+"`", "the bucket %s does not exist", name)
		case region != "" && region != e.cluster.Region:
			return failed("use a bucket in "+e.cluster.Region, "the bucket %s is in %s", name, region)
		case err != nil:
			return unanswered("s3:ListBucket", err)
		}
		return ok("the bucket %s is in %s", name, e.cluster.Region)
	}}}
}
