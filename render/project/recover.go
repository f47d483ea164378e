package project

import "context"

// RecoverRequest says what to restore from the bucket.
type RecoverRequest struct {
	// Confirm is asked before files are overwritten or removed. Its error stops the recovery.
	Confirm func(overwritten []string) error
}

// Recover restores credentials/ as it was deployed, and returns the paths that changed.
func (d Directory) Recover(ctx context.Context, request RecoverRequest) ([]string, error) {
	stack, _, err := d.configuredStack(ctx)
	if err != nil {
		return nil, err
	}
	deployed, err := stack.Deployed(ctx)
	if err != nil {
		return nil, err
	}
	return Restore(ctx, d.Path, deployed.Files, request.Confirm)
}
