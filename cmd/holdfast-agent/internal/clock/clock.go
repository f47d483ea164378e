// Package clock is time as the agent's loops see it.
package clock

import (
	"context"
	"time"
)

// Clock tells the time and waits.
type Clock struct {
	Now   func() time.Time
	After func(time.Duration) <-chan time.Time
}

// System is the machine's clock.
func System() Clock { return Clock{Now: time.Now, After: time.After} }

// Sleep waits, and returns an error if ctx ends first.
func (c Clock) Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-c.After(d):
		return nil
	}
}

// Retry calls try once a second until it succeeds. After limit it returns try's last error.
func (c Clock) Retry(ctx context.Context, limit time.Duration, try func(context.Context) error) error {
	deadline := c.Now().Add(limit)
	for {
		err := try(ctx)
		if err == nil || !c.Now().Before(deadline) {
			return err
		}
		if err := c.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
}
