package alert

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/bits"
	"time"

	"github.com/crossfade/crossfade/internal/config"
)

// The states of an alert.
const (
	Firing   = "firing"
	Resolved = "resolved"
	Expired  = "expired"
)

// forgetAfter is how long a series may have no judged events before its alert expires, unless the rule names the series.
const forgetAfter = 7 * 24 * time.Hour

// Alert is one series' breach of one rule, from firing to its end.
type Alert struct {
	ID   string `json:"id"`
	Rule string `json:"rule"`
	Kind string `json:"kind"`
	Measure
	Key   string `json:"key"`
	State string `json:"state"`
	// Time and Until are the starts of the buckets that fired and ended it.
	Time    time.Time `json:"time"`
	Until   time.Time `json:"until,omitzero"`
	FiredAt time.Time `json:"fired_at"`
	Value   float64   `json:"value"`
	bounds
	Summary string `json:"summary"`
}

// watch is what a rule remembers of a series. A series with no recent breach and no alert has none.
type watch struct {
	// Recent has a bit for each of the last verdicts, set for a breach. The lowest is the newest.
	Recent uint64 `json:"recent"`
	// Seen is the last bucket with events that got a verdict, or else the first breach.
	Seen  time.Time `json:"seen"`
	Alert *Alert    `json:"alert,omitzero"`
}

func (w *watch) troubled() bool { return w.Recent != 0 || w.Alert != nil }

// period is a stretch of time, without its end.
type period struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

// outages are the periods in which no tracker could take events in, on a site without Kafka to keep them for later.
type outages []period

// affect reports whether over a tenth of a bucket lies in an outage. Missing events then say nothing about the series.
func (o outages) affect(bucket time.Time, step time.Duration) bool {
	var lost time.Duration
	for _, p := range o {
		lost += max(0, min(p.To.Sub(bucket), step)-max(p.From.Sub(bucket), 0))
	}
	return lost > step/10
}

// evaluation is a rule applied to the buckets of a period.
type evaluation struct {
	*rule
	period
	outages outages
	now     time.Time
}

// silenceSteps is how many empty buckets in a row make a silence. A series that has been empty for longer is dormant.
func (r *rule) silenceSteps() int { return max(1, int(r.silence/r.step())) }

// start returns the first bucket that the verdicts depend on.
func (ev evaluation) start() time.Time {
	t := ev.From
	for steps, whole := 0, 0; whole < ev.silenceSteps() && steps < config.MaxWindowSteps; steps++ {
		t = t.Add(-ev.step())
		if !ev.outages.affect(t, ev.step()) {
			whole++
		}
	}
	return t
}

// memory is how long a series may have no events before it is forgotten. With long steps, dampening needs more than forgetAfter.
func (r *rule) memory() time.Duration {
	return r.silence + max(forgetAfter, time.Duration(r.dampening.Of+r.dampening.Recover)*r.step())
}

// owns reports whether an alert belongs to the rule as it is configured now. A threshold may have moved, but not from
// above to below.
func (r *rule) owns(a *Alert) bool {
	return a.Measure == r.Measure && a.Kind == r.kind && (r.kind != config.KindThreshold || (a.High == nil) == (r.limits.High == nil))
}

// outcome is what became of a series.
type outcome struct {
	watch            watch
	changes          []Alert // each alert as it fired and as it ended, in order
	judged, breaches int
}

// judge applies the rule to each bucket of a series. The points must reach back to start. Only a baseline rule calls band.
func (ev evaluation) judge(key string, w watch, points []Point, band func(time.Time) *Band) (o outcome) {
	o.watch = w
	if w.Alert != nil && !ev.owns(w.Alert) { // the rule has changed, and the old alert would hide a breach of the new condition
		o.end(Expired, ev.From)
	}
	named, start := len(ev.keys) > 0, ev.start()
	points = between(points, start, ev.To)
	quiet, hadEvents := 0, false // whole buckets since the last events, and whether there were any
	var before *float64
	for t := start; t.Before(ev.To); t = t.Add(ev.step()) {
		b := bucket{time: t, before: before, inOutage: ev.outages.affect(t, ev.step())}
		if len(points) > 0 && points[0].Time.Equal(t) {
			b.value, b.filled = points[0].Value, true
			points = points[1:]
			quiet, hadEvents = 0, true
		} else if !b.inOutage {
			quiet++
		}
		before = nil
		if b.filled && !ev.additive() || ev.additive() && !b.inOutage {
			before = &b.value
		}
		if t.Before(ev.From) {
			continue
		}
		b.quiet = quiet
		b.expected = named || o.watch.troubled() || hadEvents && quiet <= ev.silenceSteps()
		against, breach, ok := ev.verdict(b, o.watch, band)
		if ok {
			ev.dampen(&o, key, b, against, breach)
		}
		if b.filled && ok || o.watch.Seen.IsZero() {
			o.watch.Seen = t
		}
		if !named && t.Sub(o.watch.Seen) >= ev.memory() {
			o.end(Expired, t)
		}
		if !o.watch.troubled() {
			o.watch = watch{}
		}
	}
	return o
}

type bucket struct {
	time             time.Time
	value            float64
	before           *float64 // the value of the bucket before, if it has one
	filled, inOutage bool
	quiet            int
	expected         bool // the series is not dormant
}

// verdict reports whether a bucket breaches the rule, and which bounds applied. If it cannot be judged, ok is false.
func (r *rule) verdict(b bucket, w watch, band func(time.Time) *Band) (against bounds, breach, ok bool) {
	if !b.filled && (b.inOutage || !b.expected || !r.additive()) {
		return against, false, false
	}
	against, ok = r.limits, true
	switch r.kind {
	case config.KindSilence:
		// Only an event in this bucket ends a silence. If a late event in an earlier one did, the alert would fire again.
		breach = !b.filled && (b.quiet >= r.silenceSteps() || w.Alert != nil)
		return against, breach, b.filled || breach
	case config.KindBaseline:
		learnt := band(b.time)
		ok = learnt != nil
		if ok {
			against = r.facing(learnt.Low, learnt.High)
		}
	case config.KindChange:
		ok = b.before != nil
		if ok {
			against, ok = r.around(*b.before)
		}
	}
	if b.inOutage && r.additive() { // a total that lacks events may be wrongly low, but not wrongly high
		return against, true, ok && !r.inside && against.over(b.value)
	}
	return against, (against.under(b.value) || against.over(b.value)) != r.inside, ok
}

// dampen fires once enough of the last verdicts are breaches, and not again until the series has recovered.
func (ev evaluation) dampen(o *outcome, key string, b bucket, against bounds, breach bool) {
	w := &o.watch
	d := ev.dampening
	last := func(n int) int { return bits.OnesCount64(w.Recent << (64 - n)) }
	o.judged++
	w.Recent <<= 1
	if breach {
		w.Recent |= 1
		o.breaches++
	}
	switch {
	case w.Alert != nil:
		if last(d.Recover) == 0 {
			o.end(Resolved, b.time)
		}
	case breach && last(d.Of) >= d.Breaches:
		id := sha256.Sum256(fmt.Appendf(nil, "%s %s %d %s", ev.name, ev.Rollup, b.time.Unix(), key))
		w.Alert = &Alert{
			ID: hex.EncodeToString(id[:12]), Rule: ev.name, Kind: ev.kind, Measure: ev.Measure, Key: key, State: Firing,
			Time: b.time, FiredAt: ev.now, Value: b.value, bounds: against, Summary: ev.summary(key, b.value, against),
		}
		o.changes = append(o.changes, *w.Alert)
	case last(d.Of) == 0:
		w.Recent = 0
	}
}

// end forgets the series, and ends its alert if it has one.
func (o *outcome) end(state string, t time.Time) {
	if o.watch.Alert != nil {
		ended := *o.watch.Alert
		ended.State, ended.Until = state, t
		o.changes = append(o.changes, ended)
	}
	o.watch = watch{}
}
