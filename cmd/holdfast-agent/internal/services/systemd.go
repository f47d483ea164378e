package services

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"
)

const (
	// restartTimeout outlasts systemd's own limits for a stop and a start.
	restartTimeout = 4 * time.Minute
	// steadySeconds is how long a unit without probes of its own must stay up.
	steadySeconds = 5
)

// Systemctl runs systemctl.
func Systemctl(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, restartTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput()
	if err != nil {
		first, _, _ := strings.Cut(string(output), "\n")
		return "", fmt.Errorf("systemctl %s: %w: %s", args[0], err, first)
	}
	return string(output), nil
}

func (n *Node) restart(ctx context.Context, unit string) error {
	if unit == etcdUnit {
		// A few lost writes must not keep a new credential out.
		if err := n.StepDown(ctx); err != nil {
			n.Log.Warn("cannot step down, so etcd may lose writes if this member leads", "error", err)
		}
	}
	n.Log.Info("restarting", "unit", unit)
	// A built-in unit that is not running is the first boot's to start, or an operator has stopped it.
	if slices.ContainsFunc(probes, func(p probe) bool { return p.unit == unit }) {
		_, err := n.Systemctl(ctx, "try-restart", "--", unit)
		return err
	}
	// A unit that a rejected secret made fail several times would refuse to start. One that is not loaded has no such
	// count, and gives an error here.
	_, _ = n.Systemctl(ctx, "reset-failed", "--", unit)
	if _, err := n.Systemctl(ctx, "restart", "--", unit); err != nil {
		return err
	}
	for range steadySeconds {
		if err := n.Clock.Sleep(ctx, time.Second); err != nil {
			return err
		}
		if err := n.hasNotFailed(ctx, unit); err != nil {
			return err
		}
	}
	return nil
}

// hasNotFailed also passes a unit that has done its job and ended.
func (n *Node) hasNotFailed(ctx context.Context, unit string) error {
	shown, err := n.Systemctl(ctx, "show", "--property=Result,NRestarts", "--", unit)
	if err != nil {
		return err
	}
	for property := range strings.FieldsSeq(shown) {
		if property != "Result=success" && property != "NRestarts=0" {
			return fmt.Errorf("%s does not stay up (%s); see journalctl -u %s", unit, property, unit)
		}
	}
	return nil
}
