package deploy

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/holdfast-k8s/holdfast/render/internal/layout"
)

// FindDeployment returns the URL and the time of the record nearest to a moment that matches, or "". Records that the
// stack no longer points at are vouched for by nothing, so matches must prove what it finds in them.
func (e *Etcd) FindDeployment(ctx context.Context, near time.Time, matches func(*Deployment) bool) (string, time.Time, error) {
	var records []types.Object
	prefix := layout.Prefix(e.prefix).Records()
	for pages := s3.NewListObjectsV2Paginator(e.stack.s3, &s3.ListObjectsV2Input{Bucket: &e.bucket, Prefix: &prefix}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return "", time.Time{}, fmt.Errorf("listing %s: %w", layout.URL(e.bucket, prefix), err)
		}
		records = append(records, page.Contents...)
	}
	distance := func(o types.Object) time.Duration { return aws.ToTime(o.LastModified).Sub(near).Abs() }
	slices.SortStableFunc(records, func(a, b types.Object) int { return int(distance(a) - distance(b)) })
	for _, record := range records {
		url := layout.URL(e.bucket, aws.ToString(record.Key))
		if deployment, err := e.stack.readRecord(ctx, url); err == nil && matches(deployment) {
			return url, aws.ToTime(record.LastModified).UTC(), nil
		}
	}
	return "", time.Time{}, ctx.Err()
}
