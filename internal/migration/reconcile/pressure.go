package reconcile

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/repository/driver"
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

// govern sets a pacer from the site's throttle and its load, at once and then every second, until it is stopped.
// The throttle's rate is shared among as many workers as sharers returns.
func (w *Worker) govern(ctx context.Context, p *pacer, sharers func(context.Context) int) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	p.set(w.measure(ctx, sharers))
	var loop sync.WaitGroup
	loop.Go(func() {
		for periodic.Sleep(ctx, beatEvery) == nil {
			p.set(w.measure(ctx, sharers))
		}
	})
	return func() {
		cancel()
		loop.Wait()
	}
}

// measure returns the rate, and why the worker must wait if it must.
func (w *Worker) measure(ctx context.Context, sharers func(context.Context) int) (rate float64, why string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second+2*w.Limits.Latency)
	defer cancel()
	throttle, err := LoadThrottle(ctx, w.Control)
	if err != nil {
		return float64(w.Rate), "the throttle cannot be read, and may be paused: " + err.Error()
	}
	rate = float64(w.Rate)
	if throttle.Value.Rate > 0 { // it overrules the worker's own, which cannot be changed while it runs
		rate = float64(throttle.Value.Rate) / float64(max(sharers(ctx), 1))
	}
	if throttle.Value.Paused {
		return rate, throttle.Value.String()
	}
	return rate, w.pressure(ctx)
}

// pressure takes a failure for no pressure: the job meets it too, and reports it better.
func (w *Worker) pressure(ctx context.Context) string {
	if limit := w.Limits.TrackerLag; limit > 0 {
		leases, _ := w.Control.Leases(ctx)
		lag := int64(0)
		for _, lease := range leases {
			lag += lease.Lag
		}
		if lag > limit {
			return fmt.Sprintf("the trackers lag by %d records, over --max-tracker-lag %d", lag, limit)
		}
	}
	for _, table := range w.Tables {
		if limit := w.Limits.ReplicaLag; limit > 0 {
			if lag, err := table.ReplicaLag(ctx); err == nil && lag > limit {
				return fmt.Sprintf("the replica of %s lags by %s, over --max-replica-lag %s", table.Name(), lag, limit)
			}
		}
	}
	for _, store := range w.Stores {
		store = driver.Own(store) // an old table may lack the index for this read
		if limit := w.Limits.Latency; limit > 0 && store != nil {
			start := time.Now()
			if _, err := store.Read(ctx, driver.History("crossfade latency probe"), driver.Everything(1)); err == nil && time.Since(start) > limit {
				return fmt.Sprintf("a read of %s took %s, over --max-latency %s", store.Name(), time.Since(start).Round(time.Millisecond), limit)
			}
		}
	}
	return ""
}
