package main

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/delivery"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/upgrade"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/webhook"
	"github.com/holdfast-k8s/holdfast/render/live"
)

func runCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "run",
		Short: "Follow the group's pointer, and answer token reviews; systemd runs this",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			agent, others, err := newAgent(cmd.Context())
			if err != nil {
				return err
			}
			defer agent.Disk.Close()
			return run(cmd.Context(), agent, others)
		},
	}
}

func newAgent(ctx context.Context) (*delivery.Agent, []job, error) {
	if rootDir() != "/" {
		return nil, nil, errors.New("run works on a node only; with HOLDFAST_ROOT, use sync --from")
	}
	s, settingsErr := readSettings("/")
	instance, instanceErr := os.ReadFile(instanceIDPath)
	// The link stays true even if the program's file has been replaced.
	running, sumErr := upgrade.Sum("/proc/self/exe")
	if err := errors.Join(settingsErr, instanceErr, sumErr); err != nil {
		return nil, nil, err
	}
	aws, err := s.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	installer, err := s.installer("/", aws, newLog(slog.LevelInfo))
	if err != nil {
		return nil, nil, err
	}
	agent := &delivery.Agent{
		Installer: installer, Cluster: s.Cluster, Group: s.Group, Instance: strings.TrimSpace(string(instance)),
		Architecture: runtime.GOARCH, Prefix: live.Prefix(s.Prefix), Cloud: aws, Random: rand.Float64,
		Programs: upgrade.Programs{Dir: programsDir, Running: running}, InstallsNothing: !s.Live,
	}
	return agent, append(s.rollingJobs(agent, aws), s.etcdJobs(agent, aws)...), nil
}

// run starts the webhook on each socket that systemd has handed over, which only a controller has.
func run(ctx context.Context, agent *delivery.Agent, others []job) error {
	listeners, err := activation.Listeners()
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	jobs, ctx := errgroup.WithContext(ctx)
	for _, listener := range listeners {
		identity, err := webhook.Identity(webhookDir, cryptorand.Reader)
		if err != nil {
			return err
		}
		jobs.Go(func() error { return webhook.New(tokensPath, agent.Clock, agent.Log).Serve(ctx, listener, identity) })
	}
	if _, err := daemon.SdNotify(true, daemon.SdNotifyReady); err != nil {
		return err
	}
	for _, other := range others {
		jobs.Go(func() error { other(ctx); return nil })
	}
	agent.Run(ctx)
	stop()
	return jobs.Wait()
}
