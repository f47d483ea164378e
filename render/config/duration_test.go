package config_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/render/config"
)

func TestDurationsTakeDays(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30d": 720 * time.Hour, "1d12h": 36 * time.Hour, "0.5d": 12 * time.Hour, "0d": 0, "0": 0,
		"90s": 90 * time.Second, "1h30m": 90 * time.Minute, "-1h": -time.Hour,
	} {
		got, err := config.ParseDuration(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "30", "d", "1d2", "1d-1h", "-1d", "1h1d", "30 days", "1w", "200000d", "106751d24h"} {
		_, err := config.ParseDuration(text)
		require.ErrorContains(t, err, "such as 90s, 15m, 2h or 30d", text)
	}
	require.Equal(t, 48*time.Hour, parsed(t, minimal+"tlsBootstrap: {maxWait: 2d}").TLSBootstrap.MaxWait)
}
