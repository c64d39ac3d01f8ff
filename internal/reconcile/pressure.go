package reconcile

import (
	"context"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/repository"
)

// Limits says when a job yields to live traffic. A zero field sets no limit.
type Limits struct {
	ReplicaLag time.Duration
	// Latency limits the time of a read of one row, which the worker tries on each store every second.
	Latency time.Duration
	// TrackerLag limits the Kafka records that wait for the trackers.
	TrackerLag int64
}

// DefaultLimits yield before readers and producers would notice much.
var DefaultLimits = Limits{ReplicaLag: 10 * time.Second, Latency: time.Second, TrackerLag: 100_000}

// govern sets the pace from the site's throttle and its load, until ctx ends. It calls measured after the first time.
func (s *stage) govern(ctx context.Context, measured func()) {
	for {
		rate, why := s.measure(ctx)
		s.pacer.set(rate, why)
		if measured(); control.Sleep(ctx, beatEvery) != nil {
			return
		}
	}
}

// measure takes a failure for no pressure: the job meets it too, and reports it better.
func (s *stage) measure(ctx context.Context) (rate float64, why string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second+2*s.Limits.Latency)
	defer cancel()
	rate = float64(s.Rate)
	if throttle, err := LoadThrottle(ctx, s.Control); err == nil {
		if throttle.Value.Paused {
			return rate, throttle.Value.String()
		}
		if throttle.Value.Rate > 0 { // it overrules the worker's own, which cannot be changed while it runs
			rate = float64(throttle.Value.Rate) / float64(max(s.workers.Load(), 1))
		}
	}
	return rate, s.pressure(ctx)
}

func (s *stage) pressure(ctx context.Context) string {
	if limit := s.Limits.TrackerLag; limit > 0 {
		leases, _ := s.Control.Leases(ctx)
		lag := int64(0)
		for _, lease := range leases {
			lag += lease.Lag
		}
		if lag > limit {
			return fmt.Sprintf("the trackers lag by %d records, over --max-tracker-lag %d", lag, limit)
		}
	}
	for _, table := range s.Tables {
		if limit := s.Limits.ReplicaLag; limit > 0 {
			if lag, err := table.ReplicaLag(ctx); err == nil && lag > limit {
				return fmt.Sprintf("the replica of %s lags by %s, over --max-replica-lag %s", table.Name(), lag, limit)
			}
		}
	}
	for _, store := range s.Stores {
		store = repository.Own(store) // an old table may lack the index for this read
		if limit := s.Limits.Latency; limit > 0 && store != nil {
			start := time.Now()
			if _, err := store.Read(ctx, repository.History("crossfade latency probe"), repository.Everything(1)); err == nil && time.Since(start) > limit {
				return fmt.Sprintf("a read of %s took %s, over --max-latency %s", store.Name(), time.Since(start).Round(time.Millisecond), limit)
			}
		}
	}
	return ""
}
