package rollup

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"
)

// Bounds beyond every event's time, which leave room for arithmetic in microseconds.
const (
	minTime = -1 << 37
	maxTime = 1 << 38
)

// clockSlack is how far clocks may differ.
const clockSlack = 24 * 3600

func floor(t, step int64) int64 { return t - (t%step+step)%step }
func ceil(t, step int64) int64  { return floor(t+step-1, step) }

// Floor returns the start of the bucket that t lies in.
func Floor(t time.Time, step time.Duration) time.Time {
	return time.Unix(floor(t.Unix(), int64(step/time.Second)), 0).UTC()
}

// second returns the second that a time in microseconds lies in.
func second(micros int64) int64 { return floor(max(micros, minTime*1e6), 1e6) / 1e6 }

type tier struct {
	Step int64 `json:"step"`
	Keep int64 `json:"keep,omitempty"` // zero for ever
}

// tiers go from the finest to the coarsest. Each step divides the next, and is kept no longer than it.
type tiers []tier

// withHidden adds short-lived tiers below the finest, so that a busy series rereads only seconds of events, and not
// all of its newest bucket.
func (ts tiers) withHidden() tiers {
	for _, step := range []int64{3600, 60, 5} {
		if finest := ts[0]; finest.Step > step && finest.Step%step == 0 {
			keep := int64(600)
			if finest.Keep != 0 {
				keep = min(keep, finest.Keep)
			}
			ts = slices.Concat(tiers{{step, keep}}, ts)
		}
	}
	return ts
}

// nextStep is the step of the next tier, or of this one if it is the last.
func (ts tiers) nextStep(i int) int64 { return ts[min(i+1, len(ts)-1)].Step }

// horizon returns the time from which a tier is kept. It is aligned so that a bucket of the next tier has all its parts or none.
func (ts tiers) horizon(i int, now int64) int64 {
	if ts[i].Keep == 0 {
		return minTime
	}
	return floor(now-ts[i].Keep, ts.nextStep(i))
}

// ttl returns how long a page of a tier must be kept, if it ends at end. That must be later than the horizon.
func (ts tiers) ttl(i int, end, now int64) time.Duration {
	left := end + ts[i].Keep + ts.nextStep(i) + clockSlack - now
	if ts[i].Keep == 0 || left > math.MaxInt32 {
		return 0
	}
	return time.Duration(left) * time.Second
}

// period is the time from From up to, but not including, To.
type period struct{ From, To int64 }

func (s period) holds(t int64) bool { return s.From <= t && t < s.To }

// allTime holds every event.
var allTime = period{minTime, maxTime}

type periods []period

// maxPeriods keeps the marks of a series within a fixed size, however much was written.
const maxPeriods = 256

// merged sorts the periods in place and joins those that touch. While there are too many, it joins ever more distant ones.
func (list periods) merged() periods {
	slices.SortFunc(list, func(a, b period) int { return cmp.Compare(a.From, b.From) })
	for gap := int64(0); gap == 0 || len(list) > maxPeriods; gap = 2*gap + 1 {
		joined := list[:0]
		for _, s := range list {
			if last := len(joined) - 1; last >= 0 && s.From <= joined[last].To+gap {
				joined[last].To = max(joined[last].To, s.To)
			} else {
				joined = append(joined, s)
			}
		}
		list = joined
	}
	return list
}

// overlap reports whether any of the merged periods overlaps s.
func (list periods) overlap(s period) bool {
	i := sort.Search(len(list), func(i int) bool { return list[i].To > s.From })
	return i < len(list) && list[i].From < s.To
}

// before returns a copy of the merged periods, cut off at t.
func (list periods) before(t int64) periods {
	list = slices.Clone(list[:sort.Search(len(list), func(i int) bool { return list[i].From >= t })])
	if last := len(list) - 1; last >= 0 {
		list[last].To = min(list[last].To, t)
	}
	return list
}
