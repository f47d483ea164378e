package cli

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestValidateSaysWhatTemplateVersion2Mends(t *testing.T) {
	t.Parallel()
	p := format1(t)
	validate := func() string {
		result := p.Run("validate")
		require.Zero(t, result.Code, result.Stderr)
		return result.Stdout + result.Stderr
	}
	require.Contains(t, validate(), "faults that version 2 mends")
	p.Must("render", "--upgrade-templates")
	require.NotContains(t, validate(), "faults that version 2 mends")
}
