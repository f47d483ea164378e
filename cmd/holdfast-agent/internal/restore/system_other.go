//go:build !linux

package restore

import "errors"

// The agent runs on Linux only, but `go install ./cmd/...` builds it everywhere.

func exchangePaths(_, _ string) error { return errors.ErrUnsupported }
func freeBytes(string) (int64, error) { return 0, errors.ErrUnsupported }
