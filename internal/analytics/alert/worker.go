package alert

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/crossfade/crossfade/internal/base/periodic"
)

const (
	tick = time.Second
	// lookEvery is how often a tracker reads what the others have stored, when it has nothing to judge.
	lookEvery = 10 * time.Second
)

// Options is what a worker needs of its tracker.
type Options struct {
	// Fleet returns the intake of every tracker, in order. If this one cannot tell, it says why instead.
	Fleet func(context.Context) (fleet []Intake, stalled string, err error)
	// Ready returns nil while the tracker may use the stores.
	Ready func() error
	// Queued says that events wait in Kafka while no tracker takes them.
	Queued   bool
	Registry prometheus.Registerer
	Log      *slog.Logger
}

// Worker does one tracker's share of the judging, ranking and delivery.
type Worker struct {
	*Service
	Options
	watchers []*watcher
	progress progress
	troubles troubles
	webhook  *webhook // nil if there is none
	rounds   rounds
	pace     *rate.Limiter // of the series that are read for rankings
	metrics  metrics

	warnWebhook, warnDrop, warnFull rate.Sometimes
}

// NewWorker returns a worker, from which the service then learns why a rule is overdue.
func NewWorker(s *Service, options Options) (w *Worker, err error) {
	w = &Worker{Service: s, Options: options, rounds: rounds{next: map[string]time.Time{}}, metrics: newMetrics(options.Registry)}
	w.pace = rate.NewLimiter(rankPace, rankBurst)
	w.warnWebhook.Interval, w.warnDrop.Interval, w.warnFull.Interval = time.Minute, time.Minute, time.Minute
	for _, r := range s.rules {
		w.watchers = append(w.watchers, &watcher{Worker: w, rule: r, started: s.now()})
	}
	s.why = func(r *rule) string {
		if why := w.progress.why(); why != "" {
			return why
		}
		return "the rollup " + r.Rollup + " is not up to date, or judging is slow or failing: see the tracker's log"
	}
	if c := s.config.Alerts.Webhook; c != nil {
		w.webhook, err = newWebhook(*c)
	}
	return w, err
}

// Run works until ctx ends.
func (w *Worker) Run(ctx context.Context) error {
	var jobs sync.WaitGroup
	every := func(pause, afterFailure time.Duration, job func(context.Context) error) {
		warn := periodic.Warner(w.Log, "work on alerts")
		jobs.Go(func() {
			for next := tick; periodic.Sleep(ctx, next) == nil; {
				if next = pause; w.Ready() != nil {
					w.progress.stall("this tracker is not ready")
				} else if err := job(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, errMoving) {
					next = afterFailure
					warn(err)
				}
			}
		})
	}
	if len(w.watchers) == 0 { // a ranking is in no hurry
		every(pulseEvery, tick, w.observe)
	} else {
		every(tick, tick, w.observe)
		every(tick, tick, w.deliver)
	}
	for _, watcher := range w.watchers {
		every(tick, lookEvery/2, watcher.look) // each attempt lists all of the rollup's keys
	}
	measures, _ := w.rankedBy("") // only a name can be unknown
	for _, m := range measures {
		every(lookEvery/2, lookEvery, func(ctx context.Context) error { return w.refreshRanking(ctx, m) })
	}
	jobs.Wait()
	return nil
}

// observe finds out how far the trackers have got with their events.
func (w *Worker) observe(ctx context.Context) error {
	fleet, stalled, err := w.Fleet(ctx)
	if err == nil && stalled == "" {
		if holder := w.troubles.weigh(w.now(), fleet); holder != "" {
			w.progress.pause("tracker " + holder + " has trouble taking events in: see `migrator status`")
			return nil
		}
		if !inStep(w.now(), fleet) {
			stalled = "this tracker's clock is over a minute away from those of the others"
		}
	}
	if err == nil && stalled == "" && !w.Queued {
		err = w.progress.beat(ctx, w.table, w.now())
	}
	switch {
	case errors.Is(err, errMoving):
		w.progress.stall(errMoving.Detail)
	case err != nil:
		w.progress.stall("the control state cannot be reached")
	case stalled != "":
		w.progress.stall(stalled)
	default:
		w.progress.observe(w.now(), fleet)
	}
	return err
}

// horizon returns the time by which a rollup's buckets must end to be whole, or else zero.
func (w *Worker) horizon(ctx context.Context, rollup string) (time.Time, outages, error) {
	fresh, err := w.rollups.freshness(ctx, rollup)
	sent, lost := w.progress.horizon(fresh)
	if err != nil || sent.IsZero() {
		return time.Time{}, nil, err
	}
	return sent.Add(-w.delay()), lost, nil
}
