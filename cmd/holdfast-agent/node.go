package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"

	"filippo.io/age"
	"github.com/aws/aws-sdk-go-v2/config"

	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/bundle"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/clock"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/cloud"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/delivery"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/disk"
	"github.com/holdfast-k8s/holdfast/cmd/holdfast-agent/internal/services"
)

const (
	settingsPath   = "/etc/holdfast/agent.json"
	instanceIDPath = "/var/lib/cloud/data/instance-id"
	programsDir    = "/opt/holdfast/agent"
	webhookDir     = "/var/lib/holdfast/webhook"
	tokensPath     = "/etc/kubernetes/auth/tokens.csv"
)

// settings is what never changes in a node's life. It comes with the node's first bundle.
type settings struct {
	Cluster     string   `json:"cluster"`
	Group       string   `json:"group"`
	Role        string   `json:"role"`
	Region      string   `json:"region"`
	Bucket      string   `json:"bucket"`
	Prefix      string   `json:"prefix"`
	APIServer   string   `json:"apiServer"`
	EtcdMembers []string `json:"etcdMembers"`
	Live        bool     `json:"live"`
}

func rootDir() string { return filepath.Clean(cmp.Or(os.Getenv("HOLDFAST_ROOT"), "/")) }

func readSettings(root string) (s settings, err error) {
	path := filepath.Join(root, settingsPath)
	text, err := os.ReadFile(path)
	if err != nil {
		return s, err
	}
	if err := json.Unmarshal(text, &s); err != nil {
		return s, fmt.Errorf("%s: %w; run install-credentials again", path, err)
	}
	return s, nil
}

// connect makes no request.
func (s settings) connect(ctx context.Context) (*cloud.Client, error) {
	loaded, err := config.LoadDefaultConfig(ctx, config.WithRegion(s.Region))
	if err != nil {
		return nil, err
	}
	return cloud.New(loaded, s.Bucket), nil
}

// installer locks the node's credentials. The caller closes its Disk.
func (s settings) installer(root string, kms bundle.KMS, log *slog.Logger) (installer *delivery.Installer, err error) {
	installer = &delivery.Installer{Keys: bundle.Keys{KMS: kms}, Clock: clock.System(), Log: log}
	if path := os.Getenv("HOLDFAST_KEY_FILE"); path != "" {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("HOLDFAST_KEY_FILE: %w", err)
		}
		if installer.Keys.Local, err = age.ParseIdentities(bytes.NewReader(text)); err != nil {
			return nil, fmt.Errorf("%s is not an age key file; correct HOLDFAST_KEY_FILE", path)
		}
	}
	// This machine's services do not read the files below another root.
	if root == "/" {
		installer.Services = &services.Node{
			Role: s.Role, APIServer: s.APIServer, EtcdMembers: s.EtcdMembers,
			Rand: rand.Reader, Dial: new(net.Dialer).DialContext, Systemctl: services.Systemctl,
			StepDown: s.etcdMember(installer.Clock, log).StepDown, Clock: installer.Clock, Log: log,
		}
	}
	installer.Disk, err = disk.Open(root)
	return installer, err
}

// newLog leaves the time to the journal.
func newLog(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{
		Level: level,
		ReplaceAttr: func(_ []string, attribute slog.Attr) slog.Attr {
			if attribute.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return attribute
		},
	}))
}
