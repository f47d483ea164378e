package cloud

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/drain"
	"github.com/holdfast-k8s/holdfast/render/live"
)

// Scaling reaches the Auto Scaling groups of one cluster.
type Scaling struct {
	cluster string
	client  *autoscaling.Client
}

// Scaling returns the client for a cluster's groups.
func (c *Client) Scaling(cluster string) Scaling {
	return Scaling{cluster, autoscaling.NewFromConfig(c.config)}
}

// Terminating lists the instances that a lifecycle hook holds.
func (s Scaling) Terminating(ctx context.Context) ([]drain.Instance, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var held []drain.Instance
	pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(s.client, &autoscaling.DescribeAutoScalingGroupsInput{
		Filters: []types.Filter{{Name: new("tag:holdfast:cluster"), Values: []string{s.cluster}}},
	})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("reading the Auto Scaling groups: %w", cause(err))
		}
		for _, group := range page.AutoScalingGroups {
			for _, instance := range group.Instances {
				if instance.LifecycleState == types.LifecycleStateTerminatingWait {
					held = append(held, drain.Instance{
						ID: aws.ToString(instance.InstanceId), Group: groupName(group), ScalingGroup: aws.ToString(group.AutoScalingGroupName),
					})
				}
			}
		}
	}
	return held, nil
}

func groupName(group types.AutoScalingGroup) string {
	for _, tag := range group.Tags {
		if aws.ToString(tag.Key) == "holdfast:group" {
			return aws.ToString(tag.Value)
		}
	}
	return ""
}

// LetGo ends holdfast's hold on an instance.
func (s Scaling) LetGo(ctx context.Context, instance drain.Instance) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := s.client.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: &instance.ScalingGroup, InstanceId: &instance.ID,
		LifecycleHookName: new(live.DrainHook), LifecycleActionResult: new("CONTINUE"),
	})
	// That is the answer if the hold has ended already.
	if err != nil && codeOf(err) != "ValidationError" {
		return fmt.Errorf("letting %s go: %w", instance.ID, cause(err))
	}
	return nil
}
