package cassandra

import (
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestAsOfOrdersPutsAndRemovals(t *testing.T) {
	s := sharedStore(t)
	for _, c := range []struct{ rows, bytes int }{{1, 0}, {1, 600}, {1, 20_000}, {100, 0}} {
		user := rand.Text()
		version := func(bytes int) []driver.Entry {
			var list []events.Event
			for i := range c.rows {
				list = append(list, padded(user, fmt.Sprint(i), bytes))
			}
			return repotest.Batch(list...).Entries
		}
		first, second := version(c.bytes), version(c.bytes+1)
		start, err := s.Now(t.Context())
		must(t, err)
		for _, step := range []struct {
			what              string
			at                time.Duration // in microseconds
			put, remove, want []driver.Entry
		}{
			{"a removal", 2, nil, first, nil},
			{"an earlier put", 1, first, nil, nil},
			{"a put of the same time", 2, first, nil, nil},
			{"a later put", 4, first, nil, first},
			{"an earlier removal", 3, nil, first, first},
			{"a replacement", 6, second, first, second},
			{"a late copy", 5, first, nil, second},
			{"a change back", 7, first, second, first},
			{"a repeated replacement", 6, second, first, first},
		} {
			must(t, s.Put(t.Context(), driver.Batch{Entries: step.put, Remove: step.remove, AsOf: start.Add(step.at * time.Microsecond)}))
			for _, entry := range first[:3] {
				got := read(t, s, entry.Partition, 1000).Rows
				if len(got) != len(step.want)/3 || (len(got) > 0 && got[0].Attributes != step.want[0].Attributes) {
					t.Fatalf("%+v: after %s, %+v has %d rows, or the wrong ones", c, step.what, entry.Partition, len(got))
				}
			}
		}
	}
}

func TestAListingIsStampedWithThePresent(t *testing.T) {
	s := sharedStore(t)
	user := rand.Text()
	list := appendPartition(nil, driver.Lookup("campaign", user), bucketWidth(day.Microseconds()))
	// A listing that has expired hides older ones, as this removal does.
	must(t, sessionOf(t, s).Query("DELETE FROM buckets WHERE partition=?", list).WithTimestamp(s.nextTimestamp()).Exec())
	batch := repotest.Batch(padded(user, "e", 0))
	batch.AsOf = time.Now().Add(-time.Hour)
	must(t, s.Put(t.Context(), batch))
	if got := read(t, s, driver.Lookup("campaign", user), 10).Rows; len(got) != 1 {
		t.Errorf("the lookup has %d rows", len(got))
	}
}

func TestNowNeverRepeats(t *testing.T) {
	s := sharedStore(t)
	var last time.Time
	for range 300 {
		now, err := s.Now(t.Context())
		must(t, err)
		if now.UnixMicro() <= last.UnixMicro() || time.Since(now).Abs() > time.Hour {
			t.Fatalf("%v follows %v", now, last)
		}
		last = now
	}
}
