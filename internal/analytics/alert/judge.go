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

// forgetAfter is how long a series that the rule does not name may go without a verdict on new events before its alert expires.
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

// watch is what a rule remembers of a series. Of one that is well it remembers nothing.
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

// outages are the periods in which no tracker could take events in, and nothing kept them for later.
type outages []period

// spoil reports whether over a tenth of a bucket lies in an outage, so that a lack of events says nothing of the series.
func (o outages) spoil(bucket time.Time, step time.Duration) bool {
	var lost time.Duration
	for _, p := range o {
		lost += max(0, min(p.To.Sub(bucket), step)-max(p.From.Sub(bucket), 0))
	}
	return lost > step/10
}

// hearing is what a rule needs to judge some buckets of any series.
type hearing struct {
	*rule
	period
	outages outages
	now     time.Time
}

// patience is how many empty buckets in a row it takes to judge one. A series that was empty before that is dormant.
func (r *rule) patience() int { return max(1, int(r.silence/r.step())) }

// start returns the first bucket that the verdicts depend on.
func (h hearing) start() time.Time {
	t := h.From
	for steps, whole := 0, 0; whole < h.patience() && steps < config.MaxWindowSteps; steps++ {
		if t = t.Add(-h.step()); !h.outages.spoil(t, h.step()) {
			whole++
		}
	}
	return t
}

// memory is how long a series may be gone before it is forgotten. With long steps, dampening needs more than forgetAfter.
func (r *rule) memory() time.Duration {
	return r.silence + max(forgetAfter, time.Duration(r.dampening.Of+r.dampening.Recover)*r.step())
}

// owns reports whether an alert is of the rule as it is now. A bound may have moved, but not changed sides.
func (r *rule) owns(a *Alert) bool {
	return a.Measure == r.Measure && a.Kind == r.kind && (r.kind != config.KindThreshold || (a.High == nil) == (r.limits.High == nil))
}

// outcome is what became of a series.
type outcome struct {
	watch            watch
	changes          []Alert // each alert as it fired and as it ended, in order
	judged, breaches int
}

// judge takes a series through the hearing's buckets. The points reach back to start, and only a baseline rule calls band.
func (h hearing) judge(key string, w watch, points []Point, band func(time.Time) *Band) (o outcome) {
	if o.watch = w; w.Alert != nil && !h.owns(w.Alert) { // or it would hide a breach of the new condition
		o.end(Expired, h.From)
	}
	named, start := len(h.keys) > 0, h.start()
	points = between(points, start, h.To)
	quiet, awake := 0, false // whole buckets since the last events, and whether there were any
	var before *float64
	for t := start; t.Before(h.To); t = t.Add(h.step()) {
		b := bucket{time: t, before: before, spoilt: h.outages.spoil(t, h.step())}
		if len(points) > 0 && points[0].Time.Equal(t) {
			b.value, b.filled, points = points[0].Value, true, points[1:]
			quiet, awake = 0, true
		} else if !b.spoilt {
			quiet++
		}
		if before = nil; b.filled && !h.additive() || h.additive() && !b.spoilt {
			before = &b.value
		}
		if t.Before(h.From) {
			continue
		}
		b.quiet, b.expected = quiet, named || o.watch.troubled() || awake && quiet <= h.patience()
		against, breach, ok := h.verdict(b, o.watch, band)
		if ok {
			h.dampen(&o, key, b, against, breach)
		}
		if b.filled && ok || o.watch.Seen.IsZero() {
			o.watch.Seen = t
		}
		if !named && t.Sub(o.watch.Seen) >= h.memory() {
			o.end(Expired, t)
		}
		if !o.watch.troubled() {
			o.watch = watch{}
		}
	}
	return o
}

type bucket struct {
	time           time.Time
	value          float64
	before         *float64 // the value of the bucket before, if it has one
	filled, spoilt bool
	quiet          int
	expected       bool // the series is not dormant
}

// verdict reports whether a bucket breaches the rule, unless it lacks what the rule needs.
func (r *rule) verdict(b bucket, w watch, band func(time.Time) *Band) (against bounds, breach, ok bool) {
	if !b.filled && (b.spoilt || !b.expected || !r.additive()) {
		return against, false, false
	}
	switch against, ok = r.limits, true; r.kind {
	case config.KindSilence:
		// Only new events end a silence. If late ones did, it would fire again.
		breach = !b.filled && (b.quiet >= r.patience() || w.Alert != nil)
		return against, breach, b.filled || breach
	case config.KindBaseline:
		learnt := band(b.time)
		if ok = learnt != nil; ok {
			against = r.facing(learnt.Low, learnt.High)
		}
	case config.KindChange:
		if ok = b.before != nil; ok {
			against, ok = r.around(*b.before)
		}
	}
	if b.spoilt && r.additive() { // a total that lacks events can only prove itself too high
		return against, true, ok && !r.inside && against.over(b.value)
	}
	return against, (against.under(b.value) || against.over(b.value)) != r.inside, ok
}

// dampen fires once enough of the last verdicts are breaches, and not again until the series has recovered.
func (h hearing) dampen(o *outcome, key string, b bucket, against bounds, breach bool) {
	w, d := &o.watch, h.dampening
	last := func(n int) int { return bits.OnesCount64(w.Recent << (64 - n)) }
	o.judged++
	if w.Recent <<= 1; breach {
		w.Recent |= 1
		o.breaches++
	}
	switch {
	case w.Alert != nil:
		if last(d.Recover) == 0 {
			o.end(Resolved, b.time)
		}
	case breach && last(d.Of) >= d.Breaches:
		id := sha256.Sum256(fmt.Appendf(nil, "%s %s %d %s", h.name, h.Rollup, b.time.Unix(), key))
		w.Alert = &Alert{
			ID: hex.EncodeToString(id[:12]), Rule: h.name, Kind: h.kind, Measure: h.Measure, Key: key, State: Firing,
			Time: b.time, FiredAt: h.now, Value: b.value, bounds: against, Summary: h.summary(key, b.value, against),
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
