package bench

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-k8s/holdfast/test/internal/harness"
)

var baseline = flag.String("baseline", "bcdb3db", "the `commit` to compare with; the first release by default")

// side is a program, and the project that it runs in.
type side struct {
	program string
	*harness.Project
}

func (s side) time(b *testing.B, args ...string) time.Duration {
	start := time.Now()
	result := s.Exec(s.Command(s.program, args...))
	require.Contains(b, []int{0, 2}, result.Code, result.Stderr)
	return time.Since(start)
}

// compare runs one command on both sides in turn, so that the machine's changing speed affects them alike.
func compare(b *testing.B, subject, base side, args ...string) {
	var times [2][]time.Duration
	subject.time(b, args...)
	base.time(b, args...)
	for b.Loop() {
		times[0], times[1] = append(times[0], subject.time(b, args...)), append(times[1], base.time(b, args...))
	}
	median := func(all []time.Duration) float64 {
		return slices.Sorted(slices.Values(all))[len(all)/2].Seconds() * 1000
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(times[0]), "median-ms")
	b.ReportMetric(median(times[1]), "baseline-ms")
	b.ReportMetric(median(times[0])/median(times[1]), "ratio")
}

func BenchmarkAgainstTheBaseline(b *testing.B) {
	source := b.TempDir()
	build := exec.Command("bash", "-euo", "pipefail", "-c", `git archive "$0" | tar -x -C "$1"; cd "$1"; go build -o . ./cmd/holdfast`, *baseline, source)
	build.Dir = harness.Repository()
	out, err := build.CombinedOutput()
	require.NoError(b, err, "%s", out)
	released := filepath.Join(source, "holdfast")

	b.Run("version", func(b *testing.B) {
		compare(b, side{"holdfast", harness.New(b)}, side{released, harness.New(b)}, "version")
	})
	for _, pools := range []int{5, 50} {
		b.Run(fmt.Sprintf("update --export/%d pools", pools), func(b *testing.B) {
			base := side{released, configured(b, pools, "")}
			base.time(b, "render", "--generate-ca")
			compare(b, side{"holdfast", rendered(b, pools)}, base, "update", "--export")
		})
	}
}

func BenchmarkManyUsersAgainstNone(b *testing.B) {
	many := rendered(b, 5)
	setUsers(many, 100_000)
	compare(b, side{"holdfast", many}, side{"holdfast", rendered(b, 5)}, "update", "--export")
}

func BenchmarkALivePlanAgainstOneThatReplaces(b *testing.B) {
	pending := func(settings string) side {
		p := configured(b, 50, settings)
		p.Must("render", "--generate-ca")
		p.Must("rotate", "ca")
		return side{"holdfast", p}
	}
	compare(b, pending("credentialDelivery: live\n"), pending(""), "diff", "--against", "rendered")
}
