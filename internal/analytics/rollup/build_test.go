package rollup

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/repository/driver"
)

// paged is a store that scans its histories ten rows at a time, and counts the rows.
type paged struct {
	driver.Store
	scanned atomic.Int64
}

func (p *paged) Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	span.PageBytes = 0
	page, err := p.Store.Scan(ctx, span, nil)
	if cursor == nil {
		cursor = []byte{0}
	}
	page.Entries = page.Entries[cursor[0]:]
	if len(page.Entries) > 10 {
		page.Entries = page.Entries[:10]
		page.Next = []byte{cursor[0] + 10}
	}
	p.scanned.Add(int64(len(page.Entries)))
	return page, err
}

// beforeBuild runs a test on a simulated clock, on a site that has 100 events and a rollup that is due to be built.
func beforeBuild(t *testing.T, test func(*testing.T, *testSite, *paged)) {
	synctest.Test(t, func(t *testing.T) {
		file := openEmbedded(t)
		store := &paged{Store: file}
		s := siteOn(t, store, file.Table(), "campaign")
		var batch []events.Event
		for i := range 100 {
			batch = append(batch, click(fmt.Sprint(i), s.start, "a", "1"))
		}
		s.write(batch...)
		s.record()
		test(t, s, store)
	})
}

func (s *testSite) throttle(throttle job.Throttle) {
	_, err := job.UpdateThrottle(s.Context(), s.table, func(stored *job.Throttle) { *stored = throttle })
	must(s, err)
}

func TestABuildObeysTheThrottle(t *testing.T) {
	beforeBuild(t, func(t *testing.T, s *testSite, store *paged) {
		s.throttle(job.Throttle{Paused: true})
		s.drain()
		if rows := store.scanned.Load(); rows > 0 {
			t.Fatalf("it scanned %d rows during a pause", rows)
		}

		s.throttle(job.Throttle{Rate: 5})
		time.AfterFunc(5*time.Second, func() { s.throttle(job.Throttle{Paused: true}) })
		s.drain()
		if rows := store.scanned.Load(); rows == 0 || rows > 40 {
			t.Fatalf("it scanned %d rows in 5 s, at 5 a second", rows)
		}

		s.throttle(job.Throttle{})
		s.drain()
		s.expect("a", day, "100 100 1 1 1")
	})
}

func TestOneTrackerAtATimeBuilds(t *testing.T) {
	beforeBuild(t, func(t *testing.T, s *testSite, store *paged) {
		s.throttle(job.Throttle{Rate: 5})
		notFirst := &rigged{
			testSite: s, place: func() (int, int) { return 1, 2 },
			hook: func(_ string, _ driver.Address, do func() error) error { return do() },
		}
		report := func(err error) { t.Error(err) }
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		result := make(chan error)
		go func() { result <- s.workerOn(notFirst).lead(ctx, report) }()
		time.Sleep(10 * time.Second)
		must(t, s.workerOn(s).lead(ctx, report))
		if rows := store.scanned.Load(); rows == 0 || rows == 100 {
			t.Errorf("%d rows were scanned when the second tracker returned", rows)
		}
		must(t, <-result)
		if rows, builds := store.scanned.Load(), s.announced.Load(); rows != 100 || builds != 1 {
			t.Errorf("%d rows were scanned in %d builds", rows, builds)
		}
	})
}

func TestABuildOfTheFirstReleaseResumes(t *testing.T) {
	beforeBuild(t, func(t *testing.T, s *testSite, store *paged) {
		due, err := s.workerOn(s).dueScan(t.Context())
		must(t, err)
		r := due.rollups[0]
		const format = `{"format":1,"value":{"editions":{%q:%d},"store":"embedded","spans":[{"table":"events"}],"cursor":"Rg=="}}`
		_, err = s.table.Swap(t.Context(), catalogAddress, "scan", nil, fmt.Appendf(nil, format, r.ID, r.BuildNumber), 0)
		must(t, err)
		s.drain()
		if rows, builds := store.scanned.Load(), s.announced.Load(); rows != 30 || builds != 0 {
			t.Errorf("from row 70 on, it scanned %d rows and began %d builds", rows, builds)
		}
		s.expect("a", day, "100 100 1 1 1")
	})
}

func TestTheComputingOfABuildObeysTheThrottle(t *testing.T) {
	beforeBuild(t, func(t *testing.T, s *testSite, _ *paged) {
		w := s.workerOn(s)
		must(t, w.build(t.Context(), w.yielding))
		s.throttle(job.Throttle{Paused: true})
		s.drain()
		s.expectError(ErrBuilding)

		s.throttle(job.Throttle{Rate: 5})
		start := time.Now()
		s.drain()
		if took := time.Since(start); took < 20*time.Second { // of the simulated clock
			t.Errorf("100 rows at 5 a second took %s", took)
		}
		s.expect("a", day, "100 100 1 1 1")
	})
}

func TestABuildStopsWithItsTracker(t *testing.T) {
	beforeBuild(t, func(t *testing.T, s *testSite, store *paged) {
		s.throttle(job.Throttle{Rate: 5})
		tracker := &mayStop{testSite: s}
		time.AfterFunc(5*time.Second, func() { tracker.stopped.Store(true) })
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		s.workerOn(tracker).Run(ctx, func(err error) { t.Error(err) })
		if rows := store.scanned.Load(); rows == 0 || rows == 100 {
			t.Errorf("a tracker that was ready for 5 s scanned %d rows", rows)
		}
	})
}
