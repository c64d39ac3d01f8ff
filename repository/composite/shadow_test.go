package composite_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

type shadowLog struct {
	mu       sync.Mutex
	compared []*composite.Mismatch
}

func (*shadowLog) Wrote(composite.Side, time.Duration, error) {}
func (*shadowLog) Read(composite.Side, time.Duration, error)  {}

func (l *shadowLog) Compared(mismatch *composite.Mismatch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.compared = append(l.compared, mismatch)
}

// results returns the comparisons once all have ended.
func (l *shadowLog) results() []*composite.Mismatch {
	time.Sleep(time.Minute)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.compared
}

func TestAWriteInFlightIsNoMismatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, phase.At(phase.BothWrite))
		must(t, r.old.Put(t.Context(), repotest.Batch(click)))
		r.history(t, "u")
		time.Sleep(10 * time.Second)
		must(t, r.next.Put(t.Context(), repotest.Batch(click)))
		if got := r.shadows.results(); len(got) != 1 || got[0] != nil {
			t.Errorf("%+v", got)
		}
	})
}

func TestALastingMismatchIsReportedWithItsRows(t *testing.T) {
	for _, rung := range []phase.Rung{phase.DualWrite, phase.SomeReads} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, phase.At(rung))
			onlyOld, onlyNew := repotest.Batch(repotest.Event("u", "c", 0, `{}`)), repotest.Batch(repotest.Event("u", "b", 0, `{}`))
			intact, altered := repotest.Batch(repotest.Event("u", "a", 0, `{}`)), repotest.Batch(repotest.Event("u", "a", 0, `{}`))
			altered.Entries[0].Type = "view"
			must(t, r.Put(t.Context(), repotest.Batch(click)))
			for _, batches := range [][2]driver.Batch{{onlyOld, onlyNew}, {intact, altered}} {
				must(t, r.old.Put(t.Context(), batches[composite.Old]))
				must(t, r.next.Put(t.Context(), batches[composite.New]))
			}
			r.history(t, "u")
			got := r.shadows.results()
			if rung == phase.SomeReads { // the read itself met the altered row, and reported it at once
				if len(got) != 2 || got[0].Altered() != [2]bool{composite.New: true} || len(got[1].Rows) != 2 {
					t.Fatalf("%+v", got)
				}
				got = []*composite.Mismatch{{Partition: got[1].Partition, Rows: append(got[1].Rows, got[0].Rows...)}}
			}
			if len(got) != 1 || got[0] == nil || got[0].Partition != driver.History("u") || len(got[0].Rows) != 3 {
				t.Fatalf("%+v", got)
			}
			for i, want := range [][2]*driver.Row{{onlyOld.Entries[0].Row, nil}, {nil, onlyNew.Entries[0].Row}, {intact.Entries[0].Row, altered.Entries[0].Row}} {
				for side, row := range got[0].Rows[i] {
					if (row == nil) != (want[side] == nil) || (row != nil && *row != *want[side]) {
						t.Errorf("row %d of side %d is %+v, not %+v", i, side, row, want[side])
					}
				}
			}
		})
	}
}

func TestAStoreThatIsNoLongerWrittenIsNotCompared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, phase.At(phase.DualWrite))
		must(t, r.old.Put(t.Context(), repotest.Batch(click)))
		r.history(t, "u")
		r.moveTo(phase.At(phase.MySQL))
		if got := r.shadows.results(); len(got) != 0 {
			t.Errorf("%+v", got)
		}
	})
}

func TestShadowReadsAreBoundedAndOffTheCallersPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, phase.At(phase.DualWrite))
		r.next.Set(repotest.Hung)
		start := time.Now()
		for range 1000 {
			r.history(t, "u")
		}
		synctest.Wait()
		r.Close()
		if reads := r.next.Reads.Load(); reads == 0 || reads > 100 || time.Since(start) > 0 {
			t.Errorf("%d shadow reads, and callers waited for %s", reads, time.Since(start))
		}
	})
}

func TestLargeAnswersAreComparedOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, phase.At(phase.BothWrite))
		for _, id := range strings.Split("abcdefghi", "") {
			must(t, r.old.Put(t.Context(), repotest.Batch(repotest.Event("u", id, 0, `{"a":%q}`, strings.Repeat("x", 900_000)))))
		}
		for range 3 { // the first comparison is still waiting for the new store to get the rows
			r.history(t, "u")
		}
		if got := r.shadows.results(); len(got) != 1 {
			t.Errorf("%d answers of 8 MB were held at once", len(got))
		}
	})
}

func TestPurgedRowsAreNoMismatchAndHideNone(t *testing.T) {
	for _, position := range []phase.Position{phase.At(phase.DualWrite), reading(100)} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, position)
			for i := range 30 { // more than one comparison looks at again
				must(t, r.next.Put(t.Context(), repotest.Batch(repotest.Event("u", fmt.Sprint("purged", i), 0, `{}`))))
			}
			r.history(t, "u")
			if got := r.shadows.results(); len(got) != 1 || got[0] != nil {
				t.Fatalf("%+v", got)
			}
			must(t, r.next.Put(t.Context(), repotest.Batch(repotest.Event("u", "deleted", -time.Hour, `{}`))))
			r.history(t, "u")
			if got := r.shadows.results()[1]; got == nil || len(got.Rows) != 1 || got.Rows[0][composite.New].Key.ID != "deleted" {
				t.Fatalf("%+v", got)
			}
		})
	}
}

func purgedByID(_ context.Context, rows []*driver.Row) (map[events.Key]bool, error) {
	purged := map[events.Key]bool{}
	for _, row := range rows {
		purged[row.Key] = strings.HasPrefix(row.Key.ID, "purged")
	}
	return purged, nil
}
