package alert

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/state/document"
)

// maxCatchUp is how many buckets are judged after an interruption. Older ones are skipped.
const maxCatchUp = 240

// watcher judges the buckets of one rule.
type watcher struct {
	*Worker
	rule      *rule
	evaluator *evaluator
	learnt    map[string]learnt // kept from one evaluator to the next

	started, polled time.Time
	through         time.Time // as last read
}

// poll judges the buckets that have become complete, and reads what other trackers have stored.
func (w *watcher) poll(ctx context.Context) (err error) {
	if w.overdue(w.rule, w.through) >= 0 {
		err = w.judgeComplete(ctx)
	}
	if w.now().Sub(w.polled).Abs() >= pollEvery {
		if _, readErr := w.read(ctx); err == nil {
			err = readErr
		}
	}
	behind := w.now().Sub(w.started)
	if !w.through.IsZero() {
		behind = max(0, w.overdue(w.rule, w.through))
	}
	w.metrics.behind.WithLabelValues(w.rule.name).Set(behind.Seconds())
	return err
}

// read loads the rule's state, updates the metrics, and tells the notifier of waiting notices.
func (w *watcher) read(ctx context.Context) ([shardCount]shard, error) {
	shards, err := loadShards(ctx, w.table, w.rule.name)
	if err != nil {
		return shards, err
	}
	status := w.status(w.rule, &shards)
	w.polled = w.now()
	w.through = status.Through
	if w.fromWrongClock(w.through) {
		w.through = time.Time{}
	}
	w.metrics.firing.WithLabelValues(w.rule.name).Set(float64(status.Firing))
	w.metrics.undelivered.WithLabelValues(w.rule.name).Set(float64(status.Undelivered))
	for i, s := range shards {
		w.notifier.schedule(shardField(w.rule.name, i), &s)
	}
	return shards, nil
}

func (w *watcher) fromWrongClock(through time.Time) bool { return through.Sub(w.now()) > time.Hour }

// pending returns the buckets from through up to to, and whether there are any. A new rule begins with the last bucket.
func (w *watcher) pending(through, to time.Time) (_ period, some bool) {
	step := w.rule.step()
	from := rollup.Floor(through.Add(step-time.Second), step) // the rule's step may have changed
	if through.IsZero() || w.fromWrongClock(through) {
		from = to.Add(-step)
	} else if to.Sub(from)/step > maxCatchUp {
		from = to.Add(-maxCatchUp * step)
	}
	return period{from, to}, from.Before(to)
}

// judgeComplete judges the complete buckets. Each tracker takes the shards in random order and skips those that are done,
// so the trackers share the work without coordination.
func (w *watcher) judgeComplete(ctx context.Context) error {
	horizon, lost, err := w.horizon(ctx, w.rule.Rollup)
	to := rollup.Floor(horizon, w.rule.step())
	if _, some := w.pending(w.through, to); err != nil || horizon.IsZero() || !some {
		return err
	}
	if _, err := w.read(ctx); err != nil {
		return err
	}
	buckets, some := w.pending(w.through, to)
	if !some {
		return nil
	}
	if w.through.IsZero() { // other shards may be further back than the one that has not begun
		buckets.From = to.Add(-maxCatchUp * w.rule.step())
	}
	keys, err := w.keys(ctx, evaluation{rule: w.rule, period: buckets, outages: lost}.start())
	if err != nil {
		return err
	}
	if w.evaluator, err = w.newEvaluator(ctx, w.rule, w.learnt); err != nil {
		return err
	}
	w.evaluator.forget(to.Add(-w.rule.step()))
	w.polled = time.Time{}                    // so that the results are read back at once
	for _, i := range rand.Perm(shardCount) { // a shard that fails does not stop the others
		err = cmp.Or(w.judgeShard(ctx, i, keys[i], to, lost), err)
	}
	return err
}

// keys returns the series that the rule names, or else those that have had events since a time.
func (w *watcher) keys(ctx context.Context, since time.Time) (keys [shardCount][]string, err error) {
	add := func(key string) error {
		keys[shardOf(key)] = append(keys[shardOf(key)], key)
		return nil
	}
	for _, key := range w.rule.keys {
		_ = add(key)
	}
	if len(w.rule.keys) == 0 {
		err = w.eachKey(ctx, w.rule.Rollup, since, add)
	}
	return keys, err
}

func (w *watcher) judgeShard(ctx context.Context, index int, keys []string, to time.Time, lost outages) error {
	d, err := document.Load[shard](ctx, w.table, address, shardField(w.rule.name, index))
	if err != nil {
		return err
	}
	through := d.Value.Through
	buckets, some := w.pending(through, to)
	if !some {
		return nil
	}
	v, err := w.judgeSeries(ctx, evaluation{w.rule, buckets, lost, w.now()}, keys, &d.Value)
	if err != nil {
		return err
	}
	var first bool
	var dropped int
	err = d.Update(ctx, func(s *shard) error {
		first = s.Through.Equal(through)
		if !first { // another tracker has judged these buckets meanwhile
			return document.ErrUnchanged
		}
		s.Through, s.Watches, s.Waiting, s.Ignored = to, v.watches, v.waiting, v.ignored
		dropped = s.record(v.changes, w.notifier.webhook != nil, w.now())
		return nil
	})
	if err == nil && first {
		w.report(v, dropped)
	}
	return err
}

// verdicts is what became of a shard's series.
type verdicts struct {
	watches         map[string]watch
	waiting         map[string]time.Time
	changes         []Alert
	judged, ignored int
}

func (w *watcher) judgeSeries(ctx context.Context, all evaluation, keys []string, s *shard) (verdicts, error) {
	v := verdicts{watches: map[string]watch{}, waiting: map[string]time.Time{}}
	room := maxWatches
	for _, key := range s.order(keys) {
		ev := all
		o := outcome{watch: s.Watches[key]}
		if through, waited := s.Waiting[key]; waited {
			ev.period, _ = w.pending(through, all.To)
		}
		if len(ev.keys) > 0 && !slices.Contains(keys, key) { // the rule no longer names it
			o.end(Expired, ev.From)
		} else if judged, err := w.evaluator.evaluate(ctx, ev, key, o.watch); errors.Is(err, errFaultyKey) {
			v.waiting[key] = ev.From
		} else if err != nil {
			return v, err
		} else {
			o = judged
		}
		if o.watch.troubled() {
			if places(key) > room {
				v.ignored++
				continue
			}
			v.watches[key] = o.watch
			room -= places(key)
		}
		v.changes = append(v.changes, o.changes...)
		v.judged += o.judged
	}
	return v, nil
}

// order returns the series to judge, each once. The watched ones come first, so they keep their place when the shard is full.
func (s *shard) order(keys []string) []string {
	others := slices.AppendSeq(slices.Clone(keys), maps.Keys(s.Waiting))
	slices.Sort(others)
	others = slices.DeleteFunc(slices.Compact(others), func(key string) bool { _, known := s.Watches[key]; return known })
	return append(slices.Sorted(maps.Keys(s.Watches)), others...)
}

// record keeps the alerts that ended, and queues the notices. It returns how many old ones had to make room.
func (s *shard) record(changes []Alert, notify bool, now time.Time) (dropped int) {
	for _, a := range changes {
		if a.State != Firing {
			s.Ended = append(s.Ended, a)
		}
		if notify {
			s.Outbox = append(s.Outbox, newNotice(a, now))
		}
	}
	taken := 0
	for _, n := range slices.Backward(s.Outbox) {
		taken += places(n.Alert.Key)
		if taken > maxOutbox {
			dropped++
		}
	}
	s.Ended = newest(s.Ended, maxEnded)
	s.Outbox = s.Outbox[dropped:]
	return dropped
}

func (w *watcher) report(v verdicts, dropped int) {
	name := w.rule.name
	w.metrics.judged.WithLabelValues(name).Add(float64(v.judged))
	w.metrics.ignored.WithLabelValues(name).Add(float64(v.ignored))
	fired := w.metrics.fired.WithLabelValues(name)
	for _, a := range v.changes {
		w.Log.Info("alert "+a.State, "rule", name, "id", a.ID, "summary", a.Summary)
		if a.State == Firing {
			fired.Inc()
		}
	}
	if v.ignored > 0 {
		w.warnFull.Do(func() { w.Log.Warn("too many series breach a rule, and some raise no alert: loosen it", "rule", name) })
	}
	if dropped > 0 {
		w.notifier.drop(dropped, name, "too many are waiting")
	}
}
