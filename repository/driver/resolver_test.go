package driver_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// Stores may hold any of the rows, damaged if another has an intact copy, and may end an answer early.
func TestMergeReturnsAPrefixOfTheUnion(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		parts, limit := make([]driver.Slice, 1+random.IntN(4)), 1+random.IntN(12)
		var union []driver.Row
		for i := range random.IntN(12) {
			row := driver.NewRow(new(repotest.Event("u", "e", -time.Duration(i)*time.Second, `{}`)))
			union = append(union, row)
			for p, home := 0, random.IntN(len(parts)); p < len(parts); p++ {
				if copies := random.IntN(4); p == home || copies == 0 {
					parts[p].Rows = append(parts[p].Rows, row)
				} else if copies == 1 {
					parts[p].Rows = append(parts[p].Rows, driver.Row{Key: row.Key})
				}
			}
		}
		least := min(limit, len(union))
		for p := range parts {
			if shown := 1 + random.IntN(limit); shown < len(parts[p].Rows) {
				parts[p].Rows, parts[p].More, least = parts[p].Rows[:shown], true, min(least, shown)
			}
		}
		got := driver.Merge(limit, parts...)
		if n := len(got.Rows); n < least || n > min(limit, len(union)) || !slices.Equal(got.Rows, union[:n]) || got.More != (n < len(union)) {
			t.Fatalf("seed %d, limit %d: got %+v from %+v", seed, limit, got, parts)
		}
	}
}

func TestLongLookupValuesStayApart(t *testing.T) {
	long := string(make([]byte, 2*events.MaxIDBytes))
	shortened := driver.Lookup("i", long)
	if len(shortened.Value) > driver.MaxIndexValueBytes || shortened == driver.Lookup("i", long+"x") || shortened == driver.Lookup("i", shortened.Value) {
		t.Errorf("%q", shortened.Value)
	}
}
