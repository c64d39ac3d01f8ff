package reconcile_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

func (s *site) throttle(throttle job.Throttle) {
	_, err := job.UpdateThrottle(s.ctx, s.Control.Table(), func(stored *job.Throttle) { *stored = throttle })
	must(s.t, err)
}

// hidesThrottle is a table that can fail to read the throttle alone.
type hidesThrottle struct {
	driver.Table
	hidden atomic.Bool
}

func (h *hidesThrottle) Get(ctx context.Context, at driver.Address, field string) ([]byte, error) {
	if at.Family == "throttle" && h.hidden.Load() {
		return nil, repotest.ErrInjected
	}
	return h.Table.Get(ctx, at, field)
}

func TestAPauseHoldsWhileTheThrottleCannotBeRead(t *testing.T) {
	for _, fromTheStart := range []bool{true, false} {
		onSite(t, func(t *testing.T, s *site) {
			list := s.seed(5)
			s.throttle(job.Throttle{Paused: true})
			table := &hidesThrottle{Table: s.mysql.Table()}
			table.hidden.Store(fromTheStart)
			var waiting atomic.Value
			worker := s.worker(table)
			worker.Report = func(p job.Progress) { waiting.Store(p.Waiting) }
			wait := inBackground(func() error {
				_, err := worker.Backfill(s.ctx, composite.New, false)
				return err
			})
			table.hidden.Store(true)
			time.Sleep(20 * time.Second)
			s.expect(s.cassandra, "", "u")
			if why := waiting.Load().(string); !strings.Contains(why, "the throttle cannot be read") {
				t.Errorf("it waits because %q", why)
			}
			s.throttle(job.Throttle{})
			table.hidden.Store(false)
			must(t, wait())
			s.expect(s.cassandra, "", "u", list...)
		})
	}
}
