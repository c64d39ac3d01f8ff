package alert

import (
	"math"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/config"
)

const (
	// minSamples is how many buckets with events a window needs, unless that is more than half of it.
	minSamples = 24
	// tail is the share of a window at each end that does not widen the band, so that one incident does not hide the next.
	tail = 0.05
	// relearnings is how many times a band is learnt anew in the length of one window.
	relearnings = 24
	maxScore    = 1e6
)

// Band is the range that a series is expected to stay in.
type Band struct {
	Low    float64 `json:"low"`
	Median float64 `json:"median"`
	High   float64 `json:"high"`
}

func fixedBand(low, high float64) *Band { return &Band{low, rounded((low + high) / 2), high} }

// score is the value's distance from the median, divided by that of the bound on its side.
func (b *Band) score(value float64) float64 {
	bound := b.High
	if value < b.Median {
		bound = b.Low
	}
	return min(math.Abs(value-b.Median)/math.Abs(bound-b.Median), maxScore)
}

// learner makes bands from a trailing window.
type learner struct {
	Measure
	window    time.Duration
	tolerance float64
}

// windowFor returns the window that the band for the bucket at t is learnt from. It moves in steps of several buckets, so that
// a band can be cached and is still the same on every tracker. It never includes the bucket itself.
func (l learner) windowFor(t time.Time) (from, to time.Time) {
	to = rollup.Floor(t, max(1, l.window/l.step()/relearnings)*l.step())
	return to.Add(-l.window), to
}

// learn returns the band for the bucket at t, or nil if its window has too few samples.
//
// Each side has its own width, since costs and counts are skewed: one deviation for both would be too wide below
// and too narrow above.
func (l learner) learn(points []Point, t time.Time) (_ *Band, samples int) {
	from, to := l.windowFor(t)
	points = between(points, from, to)
	if len(points) < min(minSamples, int(l.window/l.step()/2)) {
		return nil, len(points)
	}
	size := len(points)
	if l.additive() { // empty buckets count as 0 from the first event on
		size = int(to.Sub(points[0].Time) / l.step())
	}
	values := make([]float64, size)
	for i, p := range points {
		values[i] = p.Value
	}
	slices.Sort(values)
	median := quantile(values, 0.5)
	reach := func(edge, extreme float64) float64 {
		distance := math.Abs(quantile(values, edge) - median)
		if distance == 0 { // nearly all on this side are the same
			distance = max(math.Abs(extreme-median)/l.tolerance, math.Abs(median)/100)
		}
		if l.Stat == config.StatCount { // chance alone moves a count by its square root
			distance = max(distance, math.Sqrt(max(median, 1)))
		}
		return l.tolerance * distance
	}
	return &Band{rounded(median - reach(tail, values[0])), rounded(median), rounded(median + reach(1-tail, values[size-1]))}, len(points)
}

// quantile interpolates between the two nearest of the sorted values.
func quantile(sorted []float64, q float64) float64 {
	whole, part := math.Modf(q * float64(len(sorted)-1))
	low, high := sorted[int(whole)], sorted[min(int(whole)+1, len(sorted)-1)]
	return low + part*(high-low)
}
