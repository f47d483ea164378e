package project

import (
	"context"

	"github.com/holdfast-k8s/holdfast/render/deploy"
	"github.com/holdfast-k8s/holdfast/render/doctor"
)

// Doctor checks what cluster.yaml names in AWS, and looks for the agent as a deploy with these options would. It needs no
// credentials/, and changes nothing.
func (d Directory) Doctor(ctx context.Context, options deploy.Options) (doctor.Report, error) {
	cluster, err := ReadConfig(ctx, d.Path)
	switch {
	case err != nil:
		return doctor.Report{}, err
	case d.AWS == nil:
		return doctor.Report{}, errNoAWS
	}
	return doctor.Examine(ctx, cluster, d.AWS, options), ctx.Err()
}
