// Package alert watches rollups: it learns baselines, ranks the series that leave theirs, and raises and delivers alerts.
//
// On each tracker a Worker runs a watcher for each rule, which judges buckets once they are complete, and a notifier,
// which sends the resulting notices. A Service answers the API and the commands.
//
// The rules (rule.go, band.go, judge.go) do no I/O and read no clock. All state is documents that change by
// compare-and-set, so any tracker may do any piece of the work, and none of it counts twice.
package alert

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/crossfade/crossfade/internal/config"
)

// Measure is one figure of a rollup's buckets.
type Measure struct {
	Rollup string          `json:"rollup"`
	Stat   string          `json:"stat"`
	Step   config.Duration `json:"step"`
}

func (m Measure) step() time.Duration { return time.Duration(m.Step) }

// additive reports whether a bucket with no events has the value 0. Otherwise it has none.
func (m Measure) additive() bool { return m.Stat == config.StatCount || m.Stat == config.StatSum }

// Point is a measure's value in a bucket that has events.
type Point struct {
	Time  time.Time
	Value float64
}

// between returns those of the points, which are oldest first, from one time and before another.
func between(points []Point, from, to time.Time) []Point {
	index := func(t time.Time) int {
		i, _ := slices.BinarySearchFunc(points, t, func(p Point, t time.Time) int { return p.Time.Compare(t) })
		return i
	}
	return points[index(from):index(to)]
}

type rule struct {
	Measure
	name, kind string
	keys       []string // empty for every series
	dampening  config.Dampening

	limits           bounds // of a threshold or a range
	inside, up, down bool
	change           float64
	relative         bool          // change is in percent
	silence          time.Duration // a whole number of steps
}

func newRule(c config.AlertRule) *rule {
	r := &rule{
		Measure: Measure{c.Rollup, c.Stat, c.Step}, name: c.Name, kind: c.Kind(), keys: c.Keys, dampening: c.Dampening,
		limits: bounds{c.Below.Value(), c.Above.Value()}, inside: c.Inside != nil,
		up: c.Direction != config.Down, down: c.Direction != config.Up, silence: time.Duration(c.Silence),
	}
	if ends := slices.Concat(c.Outside, c.Inside); len(ends) == 2 {
		r.limits = bounds{&ends[0], &ends[1]}
	}
	r.change, r.relative = c.Change.Value()
	return r
}

// bounds are the values that a bucket is compared with. Both count as inside the range.
type bounds struct {
	Low  *float64 `json:"low,omitzero"`
	High *float64 `json:"high,omitzero"`
}

func (b bounds) under(value float64) bool { return b.Low != nil && value < *b.Low }
func (b bounds) over(value float64) bool  { return b.High != nil && value > *b.High }

// facing keeps the bounds in the rule's direction.
func (r *rule) facing(low, high float64) (b bounds) {
	if r.down {
		b.Low = &low
	}
	if r.up {
		b.High = &high
	}
	return b
}

// around returns the bounds of a change rule, given the previous value. A percentage of zero gives no bounds.
func (r *rule) around(before float64) (_ bounds, ok bool) {
	by := r.change
	if r.relative {
		by *= math.Abs(before) / 100
	}
	return r.facing(rounded(before-by), rounded(before+by)), by > 0
}

// rounded drops the noise of float arithmetic, so that 0.1 and 0.7 make 0.8, and keeps the result finite.
func rounded(value float64) float64 {
	value, _ = strconv.ParseFloat(strconv.FormatFloat(finite(value), 'g', 15, 64), 64)
	return value
}

func finite(value float64) float64 { return max(-config.MaxBound, min(value, config.MaxBound)) }

// Number writes a value for people.
func Number(value float64) string {
	if size := math.Abs(value); size >= 1e5 && size < 1e15 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 6, 64)
}

// condition says in words when the rule is breached.
func (r *rule) condition() string {
	measure := fmt.Sprintf("%s per %s", r.Stat, r.Step)
	way := func(up, down, both string) string {
		switch {
		case !r.down:
			return up
		case !r.up:
			return down
		default:
			return both
		}
	}
	switch r.kind {
	case config.KindSilence:
		return "no events for " + config.Duration(r.silence).String()
	case config.KindBaseline:
		return measure + " is " + way("above", "below", "outside") + " its baseline"
	case config.KindChange:
		by := Number(r.change)
		if r.relative {
			by += "%"
		}
		return measure + " " + way("rises", "falls", "changes") + " by more than " + by
	default:
		return measure + " is " + r.against(r.limits)
	}
}

// against says where a value lies that breaches the bounds.
func (r *rule) against(b bounds) string {
	switch {
	case b.Low == nil:
		return "above " + Number(*b.High)
	case b.High == nil:
		return "below " + Number(*b.Low)
	case r.inside:
		return "inside " + Number(*b.Low) + " to " + Number(*b.High)
	default:
		return "outside " + Number(*b.Low) + " to " + Number(*b.High)
	}
}

func (r *rule) summary(key string, value float64, b bounds) string {
	if r.kind == config.KindSilence {
		return fmt.Sprintf("%s %q: %s", r.Rollup, key, r.condition())
	}
	text := fmt.Sprintf("%s %q: %s per %s is %s, %s", r.Rollup, key, r.Stat, r.Step, Number(value), r.against(b))
	if r.kind == config.KindBaseline || r.kind == config.KindChange {
		text += " (" + r.kind + ")"
	}
	return text
}
