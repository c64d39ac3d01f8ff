package site

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/repository/driver"
)

// heldTable is an old table that is only asked about copies. Its rows are purged after an hour.
type heldTable struct {
	driver.ForeignTable
	rows []driver.Row
}

func (heldTable) Name() string                 { return "mysql/orders" }
func (heldTable) Traits() driver.ForeignTraits { return driver.ForeignTraits{PurgedAfter: time.Hour} }

func (h heldTable) Holds(_ context.Context, copies []events.Key) (map[events.Key]*driver.Row, error) {
	held := map[events.Key]*driver.Row{}
	for _, key := range copies {
		if i := slices.IndexFunc(h.rows, func(row driver.Row) bool { return row.Key.ID == key.ID }); i >= 0 {
			held[key] = &h.rows[i]
		}
	}
	return held, nil
}

func order(id string, minutesOld int, status string) driver.Row {
	return driver.NewForeignRow(&events.Event{
		ID: "mysql/orders/" + id, UserID: "u", Time: time.Now().Add(-time.Duration(minutesOld) * time.Minute), Type: "order", Version: 1,
		Attributes: events.StoredAttributes(`{"campaign":"c","status":"` + status + `"}`),
	})
}

func (f *podFleet) putIn(pod string, rows ...driver.Row) {
	f.t.Helper()
	must(f.t, f.files[pod].Put(f.t.Context(), f.operator.Schema(f.state()).Batch(rows)))
}

// catchUp expects both pods to end with the same served and kept rows.
func (f *podFleet) catchUp(worker *reconcile.Worker, served, kept []driver.Row) {
	f.t.Helper()
	f.throttle(job.Throttle{})
	if verdict, err := worker.CatchUp(f.t.Context()); err != nil || f.state().Pod("west").Stage != phase.Serving {
		f.t.Fatalf("%+v: %v", verdict, err)
	}
	for _, pod := range twoPods {
		var want []events.Event
		for _, row := range served {
			want = append(want, row.Event())
		}
		f.expect(f.files[pod], want...)
		var got []driver.Row
		must(f.t, vanished.Kept{Table: f.files[pod].Table()}.Each(f.t.Context(), 0, func(copies []vanished.Copy) error {
			for _, c := range copies {
				got = append(got, c.Row)
			}
			return nil
		}))
		if slices.SortFunc(got, func(a, b driver.Row) int { return b.Key.Compare(a.Key) }); !slices.Equal(got, kept) {
			f.t.Errorf("%s keeps %v, want %v", pod, got, kept)
		}
	}
}

func TestAPodThatReturnsBringsBackNoOutdatedCopy(t *testing.T) {
	inPods(t, phase.Cassandra, twoPods, func(t *testing.T, f *podFleet) {
		f.returnWest()
		paid, refunded := order("1", 1, "paid"), order("1", 1, "refunded")
		moved, movedFrom := order("2", 2, "paid"), order("2", 3, "paid")
		deleted, lastWrite := order("3", 4, "paid"), order("4", 5, "paid")
		purgedPaid, purgedRefunded, lastPurged := order("5", 90, "paid"), order("5", 90, "refunded"), order("6", 91, "paid")
		f.putIn("east", refunded, moved, purgedRefunded)
		f.putIn("west", paid, movedFrom, deleted, lastWrite, purgedPaid, lastPurged)
		worker := f.operator.Worker()
		worker.Tables = driver.FixedTables{heldTable{rows: []driver.Row{refunded, moved, lastWrite}}}
		f.catchUp(worker, []driver.Row{refunded, moved, lastWrite, purgedRefunded, lastPurged}, []driver.Row{movedFrom, deleted})
	})
}

func TestAPodThatReturnsAfterRetirement(t *testing.T) {
	for _, lostBefore := range []bool{true, false} {
		inPods(t, phase.Cassandra, twoPods, func(t *testing.T, f *podFleet) {
			if lostBefore {
				f.returnWest()
			}
			must(t, f.operator.Control.Retire(t.Context(), control.Change{}))
			if !lostBefore {
				f.returnWest()
			}
			current, onlyInWest := order("1", 1, "refunded"), order("1", 2, "paid")
			f.putIn("east", current)
			f.putIn("west", onlyInWest)
			if lostBefore {
				f.catchUp(f.operator.Worker(), []driver.Row{current}, []driver.Row{onlyInWest})
			} else { // it has missed no change, so east has lost that copy
				f.catchUp(f.operator.Worker(), []driver.Row{current, onlyInWest}, nil)
			}
		})
	}
}

func TestPodsExchangeKeptRowsButForPrunedOnes(t *testing.T) {
	inPods(t, phase.Cassandra, twoPods, func(t *testing.T, f *podFleet) {
		f.returnWest()
		worker := f.operator.Worker()
		keepIn := func(pod string, row driver.Row) driver.Row {
			time.Sleep(time.Second)
			must(t, worker.Vanished().Keep(t.Context(), vanished.Kept{Table: f.files[pod].Table()}, []vanished.Copy{{Row: row, Hidden: time.Now()}}, 0))
			time.Sleep(time.Second)
			return row
		}
		keepIn("west", order("1", 1, "pruned"))
		_, err := vanished.Kept{Table: f.files["east"].Table()}.Prune(t.Context())
		must(t, err)
		f.catchUp(worker, nil, []driver.Row{keepIn("east", order("2", 2, "fraud")), keepIn("west", order("3", 3, "fraud"))})
	})
}
