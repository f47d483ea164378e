package project

import (
	"context"

	"github.com/holdfast-k8s/holdfast/render/deploy"
)

// Status reports on the stack. With wait, it first follows an operation that is under way.
func (d Directory) Status(ctx context.Context, wait bool) (*deploy.Status, error) {
	stack, _, err := d.configuredStack(ctx)
	if err != nil {
		return nil, err
	}
	return stack.Status(ctx, wait)
}
