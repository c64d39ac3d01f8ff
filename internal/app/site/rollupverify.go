package site

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
)

// VerifyRollups compares the rollups with the events, with a job's lanes and at its rate. It returns nil if the site has none.
func (s *Site) VerifyRollups(ctx context.Context, job *reconcile.Worker, repair bool) (*rollup.Verification, error) {
	if inUse, err := (&rollup.Hook{Table: s.Control.CurrentTable}).InUse(ctx); !inUse {
		return nil, err
	}
	var found rollup.Verification
	err := s.WithSession(ctx, "verifier", nil, func(ctx context.Context, session *Session) (err error) {
		pace := &jobPace{control: s.Control, rate: job.Rate}
		options := rollup.VerifyOptions{Repair: repair, Lanes: cmp.Or(job.Lanes, reconcile.DefaultLanes), Pace: pace.wait, MarkOthers: session.MarkOldTables}
		found, err = session.RollupWorker().Verify(ctx, options)
		return err
	})
	return &found, err
}

// jobPace holds work to the site's throttle, or else to a rate of its own.
type jobPace struct {
	control *control.Control
	rate    int64 // rows a second, or 0

	mu       sync.Mutex // held while waiting, so that all lanes wait
	throttle reconcile.Throttle
	read     time.Time
}

func (p *jobPace) wait(ctx context.Context, rows int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for owed := int64(rows); ; {
		if time.Since(p.read) >= time.Second {
			d, err := reconcile.LoadThrottle(ctx, p.control)
			if err != nil {
				return err
			}
			p.throttle, p.read = d.Value, time.Now()
		}
		pause := time.Second
		if !p.throttle.Paused {
			rate := cmp.Or(p.throttle.Rate, p.rate)
			if rate == 0 || owed == 0 {
				return nil
			}
			some := min(owed, rate) // a second's worth, so that a new throttle soon counts
			owed -= some
			pause = time.Duration(some) * time.Second / time.Duration(rate)
		}
		if err := periodic.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
