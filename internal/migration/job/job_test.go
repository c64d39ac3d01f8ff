package job_test

import (
	"context"
	"encoding/json"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var must = testenv.Must

const (
	pages    = 5
	pageTime = 8 * time.Second // longer than a lease, so each page is a window of its own
)

// counting is a store whose every page has one row, named by its number.
type counting struct{ driver.Store }

func (counting) Scan(ctx context.Context, _ driver.Span, cursor []byte) (driver.ScanPage, error) {
	number := byte(0)
	if cursor != nil {
		number = cursor[0]
	}
	page := driver.ScanPage{Rejected: []driver.Rejected{{Row: string('0' + number)}}}
	if number+1 < pages {
		page.Next = []byte{number + 1}
	}
	return page, periodic.Sleep(ctx, pageTime)
}

// worker is one process's part in a job of one range.
type worker struct {
	job.Runner
	handled []string
}

var row = family.CopyCheckpoints.Row("plan")

func newWorker(store driver.Store, table driver.Table) *worker {
	w := &worker{}
	w.Stage = job.Stage{Ranges: make([]job.Range, 1), Table: table, Row: row}
	w.Stores = []driver.Store{counting{store}}
	w.Check = func(context.Context) error { return nil }
	w.Handle = func(_ context.Context, _ job.Range, window job.Window) (job.Counts, error) {
		w.handled = append(w.handled, window.Rejected[0].Row)
		return job.Counts{Read: 1}, nil
	}
	return w
}

func (w *worker) finish(t *testing.T, wantHandled ...string) job.Checkpoint {
	t.Helper()
	done, progress, err := w.Run(t.Context())
	must(t, err)
	if progress.Read != pages || !slices.Equal(w.handled, wantHandled) {
		t.Errorf("%d rows are counted, and it handled %v, not %v", progress.Read, w.handled, wantHandled)
	}
	return done[0]
}

// simulated runs a test on a simulated clock.
func simulated(t *testing.T, test func(*testing.T, *embedded.Store)) {
	synctest.Test(t, func(t *testing.T) {
		store, err := embedded.Open(filepath.Join(t.TempDir(), "store.db"))
		must(t, err)
		defer store.Close()
		test(t, store)
	})
}

// cutOff is a table that takes no swaps while its process is cut off from it.
type cutOff struct {
	driver.Table
	cut atomic.Bool
}

func (c *cutOff) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (bool, error) {
	if c.cut.Load() {
		return false, repotest.ErrInjected
	}
	return c.Table.Swap(ctx, at, field, old, next, ttl)
}

func TestARangeIsTakenOverOnlyOnceItsWorkerIsKilled(t *testing.T) {
	simulated(t, func(t *testing.T, store *embedded.Store) {
		table := &cutOff{Table: store.Table()}
		ctx, kill := context.WithCancel(t.Context())
		go func() { _, _, _ = newWorker(store, table).Run(ctx) }()
		synctest.Wait()
		const killAfter = 2*pageTime + pageTime/2
		time.AfterFunc(killAfter, func() {
			table.cut.Store(true)
			kill()
		})
		start := time.Now()
		newWorker(store, store.Table()).finish(t, "2", "3", "4")
		if idle := time.Since(start) - killAfter - 3*pageTime; idle > 6*time.Second {
			t.Errorf("the range waited for %s", idle)
		}
	})
}

func TestAWorkerThatLostItsRangeDoesNotMoveTheCheckpointBack(t *testing.T) {
	simulated(t, func(t *testing.T, store *embedded.Store) {
		table := &cutOff{Table: store.Table()}
		frozen := newWorker(store, table)
		thaw := make(chan struct{})
		handle := frozen.Handle
		frozen.Handle = func(ctx context.Context, r job.Range, w job.Window) (job.Counts, error) {
			table.cut.Store(true)
			<-thaw
			table.cut.Store(false)
			return handle(ctx, r, w)
		}
		go func() {
			defer close(thaw)
			time.Sleep(time.Second)
			newWorker(store, store.Table()).finish(t, "0", "1", "2", "3", "4")
		}()
		frozen.finish(t, "0")
	})
}

func TestACheckpointOfTheFirstReleaseResumesAndKeepsItsForm(t *testing.T) {
	simulated(t, func(t *testing.T, store *embedded.Store) {
		const stored = `{"format":1,"value":{"cursor":"Aw==","scanned":3,"counts":{"read":3},"sketch":"kept","owner":"killed","beat":7}}`
		_, err := store.Table().Swap(t.Context(), row, "0", nil, []byte(stored), 0)
		must(t, err)
		if done := newWorker(store, store.Table()).finish(t, "3", "4"); done.Sketch != "kept" {
			t.Errorf("%+v", done)
		}
		cell, err := store.Table().Get(t.Context(), row, "0")
		must(t, err)
		var after struct{ Value map[string]any }
		must(t, json.Unmarshal(cell, &after))
		// That release takes a range whose beat stands still for five seconds.
		if beat, _ := after.Value["beat"].(float64); after.Value["sketch"] != "kept" || after.Value["done"] != true || beat < 7+2*pageTime.Seconds() {
			t.Errorf("stored %s", cell)
		}
	})
}
