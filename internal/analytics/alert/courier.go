package alert

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/state/document"
)

const (
	// roundTime is how long a tracker goes on starting requests for one outbox. Its claim outlasts the last of them.
	roundTime = 5 * time.Second
	claimTime = roundTime + sendTimeout + 5*time.Second

	maxRetryPause = time.Minute
	giveUpAfter   = 72 * time.Hour
)

// rounds holds the shards whose outbox is not known to be empty, by field, with the time to look at each.
type rounds struct {
	mu   sync.Mutex
	next map[string]time.Time
}

func (r *rounds) plan(field string, at time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next[field] = at
}

// take removes and returns those whose time has come.
func (r *rounds) take(now time.Time) (fields []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.next, func(field string, at time.Time) bool {
		if !due(at, now, maxRetryPause) {
			return false
		}
		fields = append(fields, field)
		return true
	})
	return fields
}

// deliver sends the outboxes that are due. One that meets an error is planned again when its rule is next looked at.
func (w *Worker) deliver(ctx context.Context) error {
	for _, field := range w.rounds.take(w.now()) {
		if err := w.round(ctx, field); err != nil {
			return err
		}
	}
	return nil
}

// round claims an outbox and sends from it in order, up to the first failure.
func (w *Worker) round(ctx context.Context, field string) error {
	d, err := document.Load[shard](ctx, w.table, address, field)
	if err != nil {
		return err
	}
	start, claimed := w.now(), false
	err = update(ctx, d, func(s *shard) bool {
		if claimed = len(s.Outbox) > 0 && due(s.SendAfter, start, maxRetryPause); claimed {
			s.SendAfter = start.Add(claimTime)
		}
		return claimed
	})
	if err == nil && claimed {
		err = w.sendOutbox(ctx, d, start)
	}
	if err == nil && len(d.Value.Outbox) > 0 {
		w.rounds.plan(field, d.Value.SendAfter)
	}
	return err
}

func (w *Worker) sendOutbox(ctx context.Context, d *document.Document[shard], start time.Time) error {
	// A tracker that is stopping finishes its request and records it, or the next one would repeat it.
	finish, cancel := context.WithTimeout(context.WithoutCancel(ctx), claimTime)
	defer cancel()
	done := map[string]bool{}
	var failed *notice
	for _, n := range d.Value.Outbox {
		if ctx.Err() != nil || w.now().Sub(start) > roundTime {
			break
		}
		if start.Sub(n.Queued) > giveUpAfter {
			w.drop(1, n.Alert.Rule, "it could not be delivered within "+giveUpAfter.String())
		} else if err := w.webhook.send(finish, n); err != nil {
			w.metrics.failures.Inc()
			w.warnWebhook.Do(func() { w.Log.Warn("the webhook failed and will be retried", "notice", n.ID, "cause", err) })
			failed = &n
			break
		} else {
			w.metrics.delivered.Inc()
		}
		done[n.ID] = true
	}
	return update(finish, d, func(s *shard) bool {
		s.settle(done, failed, w.now())
		return true
	})
}

// settle records a round, and ends its claim.
func (s *shard) settle(done map[string]bool, failed *notice, now time.Time) {
	s.Outbox = slices.DeleteFunc(s.Outbox, func(n notice) bool { return done[n.ID] })
	if s.SendAfter = now; len(done) > 0 {
		s.Failures = 0
	}
	if failed == nil {
		return
	}
	s.SendAfter = now.Add(min(time.Second<<min(s.Failures, 10), maxRetryPause))
	s.Failures++
	// The series goes to the back, in order, so that a notice which the receiver never takes holds up no other.
	var others, own []notice
	for _, n := range s.Outbox {
		if n.Alert.Key == failed.Alert.Key {
			own = append(own, n)
		} else {
			others = append(others, n)
		}
	}
	s.Outbox = append(others, own...)
}

func (w *Worker) drop(count int, rule, why string) {
	w.metrics.dropped.Add(float64(count))
	w.warnDrop.Do(func() { w.Log.Warn("a notice for the webhook was dropped", "rule", rule, "why", why) })
}
