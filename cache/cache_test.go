//go:build linux

package cache

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

func testValues(t *testing.T, table driver.Table) {
	a, b := pair(t, table, Options{})
	values := map[string]string{"a": "", "A": "\x00\xff", "a ": `{"n":1}`, strings.Repeat("é", MaxKeyBytes/2): strings.Repeat("x", MaxValueBytes)}
	for key, want := range values {
		expect(t, b, key, none)
		put(t, a, key, "earlier", 0)
		put(t, b, key, want, 0)
	}
	for key, want := range values {
		expect(t, a, key, want)
		must(t, b.Delete(t.Context(), key))
		expect(t, a, key, none)
	}
	if stats := a.Stats(); stats.Hits != 4 || stats.Misses != 4 {
		t.Errorf("counted %+v", stats)
	}
	for _, key := range []string{"", "\xff", strings.Repeat("k", MaxKeyBytes+1)} {
		if err := a.Put(t.Context(), key, nil, 0); !errors.Is(err, driver.ErrInvalid) {
			t.Errorf("key %.20q: %v", key, err)
		}
	}
	if err := a.Put(t.Context(), "k", make([]byte, MaxValueBytes+1), 0); !errors.Is(err, ErrTooLarge) {
		t.Error(err)
	}

	// An entry from a tracker whose clock is ahead can still be deleted.
	must(t, a.store(t.Context(), &head{}, "ahead", entry{stamp: now() + 15e6, kind: kindBytes}, time.Hour))
	must(t, b.Delete(t.Context(), "ahead"))
	expect(t, a, "ahead", none)
}

func testTTL(t *testing.T, table driver.Table) {
	a, b := pair(t, table, Options{})
	const day = 24 * time.Hour
	for _, ttl := range []time.Duration{45 * day, 15 * 365 * day, math.MaxInt64} {
		put(t, a, "k", ttl.String(), ttl)
		expect(t, b, "k", ttl.String())
	}
	const short = 300 * time.Millisecond
	start := time.Now()
	put(t, a, "k", "brief", short)
	stored := time.Now()
	if got := value(t, b, "k"); got != "brief" && time.Since(start) < short {
		t.Errorf("got %q before the TTL was over", got)
	}
	time.Sleep(short - time.Since(stored))
	expect(t, b, "k", none)
}

func testClear(t *testing.T, table driver.Table) {
	a, b := pair(t, table, Options{})
	other, _ := pair(t, table, Options{})
	put(t, other, "k", "kept", 0)
	for range 2 {
		put(t, a, "k", "v", 0)
		expect(t, b, "k", "v")
		must(t, a.Clear(t.Context()))
		expect(t, b, "k", none)
		expect(t, a, "k", none)
		a, b = b, a
	}
	expect(t, other, "k", "kept")
}

func testClearsOverlap(t *testing.T, table driver.Table) {
	c := byHand(t, table, 0)
	c.timing.headAge = generousTiming.headAge
	expect(t, c, "k", none)
	// A tracker whose clock is ahead has begun to clear, and another has seen that and stored a value.
	ahead := &head{generation: now() + 15e6}
	must(t, c.writeGeneration(t.Context(), ahead.generation))
	must(t, c.store(t.Context(), ahead, "k", entry{stamp: now(), kind: kindBytes}, time.Hour))
	must(t, c.Clear(t.Context()))
	expect(t, c, "k", none)
}

func testNewerFormat(t *testing.T, table driver.Table) {
	a, _ := pair(t, table, Options{})
	must(t, table.Set(t.Context(), a.family.Row("k"), []driver.Cell{{Field: entryField, Value: []byte{format + 1}}}, 0))
	_, getErr := a.Get(t.Context(), "k")
	for _, err := range []error{getErr, a.Put(t.Context(), "k", nil, 0)} {
		if !errors.Is(err, driver.ErrNewerFormat) {
			t.Errorf("got %v", err)
		}
	}
}
