package plaintext

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-k8s/holdfast/fingerprint"
)

func TestWhichSideHasChanged(t *testing.T) {
	var none fingerprint.Fingerprint
	old, changed := fingerprint.Of([]byte("old")), fingerprint.Of([]byte("changed"))
	for _, test := range []struct {
		last, now match
		want      State
	}{
		{match{old, old}, match{old, old}, Same},
		{match{old, old}, match{changed, old}, Edited},
		{match{old, old}, match{old, changed}, Outdated},
		{match{old, old}, match{changed, changed}, Unknown},
		{match{}, match{old, old}, Unknown},
		{match{}, match{old, none}, New},
		{match{old, old}, match{old, none}, New},
	} {
		got := compare(test.last, test.now)
		assert.Equal(t, test.want, got, "%+v", test)
		assert.Equal(t, got == Same || got == Outdated, got.Pending() == "")
	}
}
