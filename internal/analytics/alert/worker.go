package alert

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/base/periodic"
)

const (
	tick = time.Second
	// pollEvery is how often a tracker reads what the others have stored, when it has nothing to judge.
	pollEvery = 10 * time.Second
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
	notifier *notifier
	pace     *rate.Limiter // of the series that are read for rankings
	metrics  metrics
	warnFull rate.Sometimes
}

// NewWorker returns a worker. From then on, the service asks it why a rule is overdue.
func NewWorker(s *Service, options Options) (w *Worker, err error) {
	w = &Worker{Service: s, Options: options, pace: rate.NewLimiter(rankPace, rankBurst), metrics: newMetrics(options.Registry)}
	w.warnFull.Interval = time.Minute
	for _, r := range s.rules {
		w.watchers = append(w.watchers, &watcher{Worker: w, rule: r, learnt: map[string]learnt{}, started: s.now()})
	}
	s.why = func(r *rule) string {
		if why := w.progress.why(); why != "" {
			return why
		}
		return "the rollup " + r.Rollup + " is not up to date, or judging is slow or failing: see the tracker's log"
	}
	w.notifier, err = newNotifier(s, w.metrics, w.Log)
	return w, err
}

// Run works until ctx ends.
func (w *Worker) Run(ctx context.Context) error {
	var tasks []periodic.Task
	every := func(interval, afterFailure time.Duration, job func(context.Context) error) {
		warn := periodic.Warner(w.Log, "work on alerts")
		tasks = append(tasks, periodic.Task{Do: w.whenReady(job), Delay: tick, Interval: interval, AfterFailure: afterFailure, Report: warn})
	}
	if len(w.watchers) == 0 { // only rankings need the progress, and they are not urgent
		every(heartbeatEvery, 0, w.observe)
	} else {
		every(tick, 0, w.observe)
		every(tick, 0, w.notifier.deliver)
	}
	for _, watcher := range w.watchers {
		every(tick, pollEvery/2, watcher.poll) // a retry is costly, as it lists all of the rollup's keys
	}
	for _, m := range w.rankedBy("") {
		every(pollEvery/2, pollEvery, func(ctx context.Context) error { return w.refreshRanking(ctx, m) })
	}
	periodic.Run(ctx, tasks...)
	return nil
}

// whenReady skips a job while the tracker may not use the stores. It does not count errMoving as a failure.
func (w *Worker) whenReady(job func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if w.Ready() != nil {
			w.progress.stall("this tracker is not ready")
		} else if err := job(ctx); !errors.Is(err, errMoving) {
			return err
		}
		return nil
	}
}

// observe finds out how far the trackers have got with their events.
func (w *Worker) observe(ctx context.Context) error {
	fleet, stalled, err := w.Fleet(ctx)
	if err == nil && stalled == "" {
		if waitFor := w.troubles.blocker(w.now(), fleet); waitFor != "" {
			w.progress.pause("tracker " + waitFor + " has trouble taking events in: see `migrator status`")
			return nil
		}
		if !clockAgrees(w.now(), fleet) {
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

// horizon returns the time up to which a rollup's buckets are complete, or zero if that is not known.
func (w *Worker) horizon(ctx context.Context, name string) (time.Time, outages, error) {
	list, err := w.rollups.List(ctx)
	isBuilt := slices.ContainsFunc(list.Rollups, func(r rollup.Info) bool { return r.Name == name && r.Built })
	sent, lost := w.progress.horizon(list.Freshness)
	if err != nil || !isBuilt || sent.IsZero() {
		return time.Time{}, nil, err
	}
	return sent.Add(-w.delay()), lost, nil
}

// metrics have no label but the rule, since the number of keys is unbounded.
type metrics struct {
	firing, undelivered, behind  *prometheus.GaugeVec
	fired, judged, ignored       *prometheus.CounterVec
	delivered, failures, dropped prometheus.Counter
}

func newMetrics(registry prometheus.Registerer) metrics {
	register := promauto.With(registry)
	byRule := []string{"rule"}
	gauge := func(name, help string) *prometheus.GaugeVec {
		return register.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, byRule)
	}
	counter := func(name, help string) *prometheus.CounterVec {
		return register.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, byRule)
	}
	total := func(name, help string) prometheus.Counter {
		return register.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return metrics{
		firing:      gauge("crossfade_alerts_firing", "Series of the whole site for which the rule is firing."),
		undelivered: gauge("crossfade_alert_webhook_pending", "The rule's notices that wait for the webhook, in the whole site."),
		behind:      gauge("crossfade_alerts_behind_seconds", "How long the rule's next bucket has been due."),
		fired:       counter("crossfade_alerts_fired_total", "Alerts that this tracker raised."),
		judged:      counter("crossfade_alert_buckets_judged_total", "Buckets that this tracker judged."),
		ignored:     counter("crossfade_alert_breaches_ignored_total", "Breaches that this tracker ignored, as too many series breach the rule."),
		delivered:   total("crossfade_alert_webhook_deliveries_total", "Notices that this tracker delivered."),
		failures:    total("crossfade_alert_webhook_failures_total", "This tracker's requests to the webhook that failed."),
		dropped:     total("crossfade_alert_webhook_dropped_total", "Notices that this tracker gave up on."),
	}
}
