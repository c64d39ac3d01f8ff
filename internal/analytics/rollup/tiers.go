package rollup

import (
	"math"
	"slices"
	"time"
)

// Bounds beyond every event's time, which leave room for arithmetic in microseconds.
const (
	dawn = -1 << 37
	dusk = 1 << 38
)

// clockSlack is how far clocks may differ.
const clockSlack = 24 * 3600

func floor(t, step int64) int64 { return t - (t%step+step)%step }
func ceil(t, step int64) int64  { return floor(t+step-1, step) }

// second returns the second that a time in microseconds lies in.
func second(micros int64) int64 { return floor(max(micros, dawn*1e6), 1e6) / 1e6 }

type tier struct {
	Step int64 `json:"step"`
	Keep int64 `json:"keep,omitempty"` // zero for ever
}

// tiers go from the finest to the coarsest. Each step divides the next, and is kept no longer than it.
type tiers []tier

// withScratch puts short-lived tiers below the finest, so that a busy series rereads seconds of events, and not the
// whole of its newest bucket.
func (ts tiers) withScratch() tiers {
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

// grain is the step of the next tier, or of this one if it is the last.
func (ts tiers) grain(i int) int64 { return ts[min(i+1, len(ts)-1)].Step }

// horizon returns the time from which a tier is kept. A bucket of the next tier has all of its parts or none.
func (ts tiers) horizon(i int, now int64) int64 {
	if ts[i].Keep == 0 {
		return dawn
	}
	return floor(now-ts[i].Keep, ts.grain(i))
}

// life returns the TTL of a tier's buckets up to end, which is not past the horizon.
func (ts tiers) life(i int, end, now int64) time.Duration {
	left := end + ts[i].Keep + ts.grain(i) + clockSlack - now
	if ts[i].Keep == 0 || left > math.MaxInt32 {
		return 0
	}
	return time.Duration(left) * time.Second
}
