package reconcile_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// rowCounter scans in large pages, and counts the rows that reads return.
type rowCounter struct {
	driver.Store
	rows atomic.Int64
}

func (c *rowCounter) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	slice, err := c.Store.Read(ctx, partition, r)
	c.rows.Add(int64(len(slice.Rows)))
	return slice, err
}

func TestRepairReadsAHistoryOnceForAllItsStaleRows(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		const stale, rows = 200, 400
		var list []events.Event
		for i := range stale {
			event := repotest.Event("u", fmt.Sprint(i), -time.Duration(i)*time.Second, `{"campaign":"old"}`)
			list = append(list, event, repotest.Version(2, repotest.Event("u", event.ID, time.Hour, `{}`)))
		}
		must(t, s.mysql.Put(s.ctx, repotest.Batch(list...)))
		s.seed(0)
		s.backfill(composite.New)
		counter := &rowCounter{Store: s.mysql.file}
		s.Stores[composite.Old] = counter
		verdict, err := s.Verify(s.ctx, reconcile.VerifyOptions{Repair: true})
		if err != nil || verdict.Stale != stale || verdict.Repaired != stale {
			t.Fatalf("%+v: %v", verdict, err)
		}
		if read := counter.rows.Load(); read > 10*rows { // a few looks at the suspects
			t.Errorf("the repair read %d rows of a history of %d", read, rows)
		}
		s.expect(s.mysql, "campaign", "old")
	})
}

func TestVerificationRemembersOldRowsThatWereCorrectedWithoutNotes(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		put := func(campaign string) {
			row := driver.NewForeignRow(new(repotest.Event("u", "e", 0, `{"campaign":%q}`, campaign)))
			must(t, s.mysql.Put(s.ctx, repotest.Schema.Batch([]driver.Row{row})))
		}
		put("before")
		must(t, s.mysql.Put(s.ctx, repotest.Batch(repotest.Version(2, repotest.Event("u", "e", 0, `{}`)))))
		s.seed(0)
		s.backfill(composite.New)
		_, err := s.Verify(s.ctx, reconcile.VerifyOptions{Repair: true})
		must(t, err)
		put("updated")
		s.expect(s.mysql, "campaign", "updated")
	})
}
