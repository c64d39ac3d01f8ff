package reconcile_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// distant is a store behind a link of 100 kB/s.
type distant struct {
	*repotest.Faulty
	driver.TimeScanner
	driver.Purger
}

func cross(ctx context.Context, entries []driver.Entry) error {
	bytes := 0
	for _, entry := range entries {
		bytes += entry.Size()
	}
	return periodic.Sleep(ctx, time.Duration(bytes)*time.Second/100_000)
}

func (d distant) Put(ctx context.Context, batch driver.Batch) error {
	if err := cross(ctx, batch.Entries); err != nil {
		return err
	}
	return d.Faulty.Put(ctx, batch)
}

func (d distant) Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	page, err := d.Faulty.Scan(ctx, span, cursor)
	if err != nil {
		return page, err
	}
	return page, cross(ctx, page.Entries)
}

// heavy returns over a minute's worth of the link, newest first.
func heavy(user string, size int) []events.Event {
	list := make([]events.Event, 7_000_000/size)
	for i := range list {
		list[i] = repotest.Event(user, fmt.Sprint(i), -time.Duration(i)*time.Second, `{"text":%q}`, strings.Repeat("x", size))
	}
	return list
}

func TestJobsAndDebtFinishOverASlowLink(t *testing.T) {
	for _, size := range []int{20_000, 900_000} {
		onSite(t, func(t *testing.T, s *site) {
			before, owed := heavy("before", size), heavy("owed", size)
			must(t, s.mysql.Put(s.ctx, repotest.Batch(before...)))
			s.seed(1)
			s.Own = distant{Faulty: s.mysql.Faulty, TimeScanner: s.mysql}
			s.Stores = [2]driver.Store{s.Own, distant{Faulty: s.cassandra.Faulty}}
			s.backfill(composite.New)

			s.cassandra.Set(repotest.Down)
			must(t, s.tracker("a").Write(s.ctx, owed))
			s.cassandra.Set(repotest.Healthy)
			_, err := s.PayDebt(s.ctx, s.state())
			must(t, err)
			for _, want := range [][]events.Event{before, owed} {
				repo := repository.New(s.cassandra, s.cassandra.Table(), driver.Schema{})
				if got := repotest.Pages(t, repo, "", want[0].UserID, repository.Query{}); !slices.Equal(got, want) {
					t.Fatalf("Cassandra has %d of the %d events of %s", len(got), len(want), want[0].UserID)
				}
			}
			s.verify(reconcile.VerifyOptions{}, reconcile.Equal)
		})
	}
}
