package rotation

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-k8s/holdfast/credentials/internal/catalog"
	"github.com/holdfast-k8s/holdfast/credentials/internal/issue"
)

func TestPlan(t *testing.T) {
	c := catalog.For(1, catalog.Settings{Bootstrap: catalog.BootstrapStatic})
	own := &issue.CA{}
	for _, test := range []struct {
		row      string
		from, to int
		imported bool
		request  Request
		refusal  string
	}{
		{row: "ca", from: None, to: TrustBoth},
		{row: "ca", from: TrustBoth, to: UseNew},
		{row: "ca", from: UseNew, to: None},
		{row: "ca", from: UseNew, to: TrustBoth, request: Request{Back: true}},
		{row: "ca", from: TrustBoth, to: None, request: Request{Back: true}},
		{row: "ca", request: Request{Back: true}, refusal: "not being rotated"},
		{row: "ca", request: Request{Now: true}, refusal: "would break the cluster"},
		{row: "ca", from: TrustBoth, request: Request{OwnCA: own}, refusal: "first stage"},
		{row: "ca", imported: true, refusal: "was imported"},
		{row: "ca", imported: true, to: TrustBoth, request: Request{OwnCA: own}},
		{row: "ca", imported: true, to: TrustBoth, request: Request{GenerateCA: true}},
		{row: "ca", imported: true, from: TrustBoth, to: UseNew},
		{row: "ca", request: Request{OwnCA: own, GenerateCA: true}, refusal: "without --ca-cert-path"},
		{row: "service-account", request: Request{GenerateCA: true}, refusal: "for rotating a CA"},
		{row: "apiserver", to: None},
		{row: "worker", refusal: "does not use"},
		{row: catalog.BootstrapToken, to: UseNew},
		{row: catalog.BootstrapToken, from: UseNew, to: None, request: Request{Now: true}},
		{row: catalog.Tokens, refusal: "auth-token rotate"},
	} {
		move, err := Plan(c.Row(test.row), test.from, test.imported, test.request)
		if test.refusal != "" {
			assert.ErrorContains(t, err, test.refusal, "%+v", test)
		} else if assert.NoError(t, err, "%+v", test) {
			assert.Equal(t, test.to, move.To, "%+v", test)
		}
	}
}
