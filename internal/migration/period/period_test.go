package period

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestUnionCoversBothAndStaysSmall(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		var all, union Set
		spread := minGap << random.IntN(30)
		for range 4 {
			var more Set
			for range random.IntN(150) {
				from := random.Int64N(2*spread) - spread
				more = append(more, Period{from, from + random.Int64N(spread/1000)})
			}
			given, kept := union, slices.Clone(union)
			all = append(all, more...)
			union = union.Union(more)
			if !slices.Equal(given, kept) {
				t.Fatalf("seed %d: union changed its receiver", seed)
			}
		}
		for _, p := range all {
			if !slices.ContainsFunc(union, func(u Period) bool { return u[0] <= p[0] && p[1] <= u[1] }) {
				t.Fatalf("seed %d: %v is not covered", seed, p)
			}
		}
		for i, u := range union {
			tight := slices.ContainsFunc(all, func(p Period) bool { return p[0] == u[0] }) && slices.ContainsFunc(all, func(p Period) bool { return p[1] == u[1] })
			if !tight || i >= maxPeriods || (i > 0 && u[0]-union[i-1][1] <= minGap) {
				t.Fatalf("seed %d: period %d of %v", seed, i, union)
			}
		}
	}
}

func TestUnionKeepsTheWidestGap(t *testing.T) {
	far := Period{1 << 50, 1 << 50}
	var near Set
	for i := range int64(2 * maxPeriods) {
		near = append(near, Period{i * i * minGap, i * i * minGap})
	}
	if union := near.Union(Set{far}); len(union) != maxPeriods || union[maxPeriods-1] != far {
		t.Errorf("%d periods, ending with %v", len(union), union[len(union)-1])
	}
}
