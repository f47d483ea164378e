//go:build !linux

package offline

import "errors"

func runInNamespace() (status int, err error) { return 0, errors.ErrUnsupported }

func enableLoopback() error { return errors.ErrUnsupported }
