package tokens_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/credentials/tokens"
)

func TestReplacingOneUsersRowsGivesTheCanonicalFile(t *testing.T) {
	for _, test := range []struct{ file, user, had, now, want string }{
		{"", "a", "", "a1", "a1"},
		{"b1 d2", "a", "", "a3", "a3 b1 d2"},
		{"b1 d2", "c", "", "c3", "b1 c3 d2"},
		{"b1 d2", "e", "", "e3", "b1 d2 e3"},
		{"a1 b2 b3 c4", "b", "b2 b3", "", "a1 c4"},
		{"a1 b2", "a", "a1", "a9", "a9 b2"},
	} {
		part, err := tokens.CutUser(tokens.Format(rows(test.file)), test.user)
		require.NoError(t, err)
		require.Equal(t, rows(test.had), part.Rows)
		require.Equal(t, len(rows(test.file))-len(part.Rows), part.Others)
		require.Equal(t, string(tokens.Format(rows(test.want))), string(part.With(rows(test.now))))
	}
	_, err := tokens.CutUser([]byte("1,b,\n2,a,\n"), "b")
	require.ErrorContains(t, err, "order")
}
