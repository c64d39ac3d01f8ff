package alert

import (
	"slices"
	"time"
)

const (
	// maxHold is how long a tracker's problem holds the rules while events are being written in spite of it.
	maxHold = 5 * time.Minute
	// maxLull is how long after a write events still count as flowing.
	maxLull = time.Minute
	maxSkew = time.Minute
)

// Intake is how one tracker is taking events in.
type Intake struct {
	Instance     string
	Written, Lag int64
	Troubled     bool      // it reports a problem
	Clock        time.Time // what its own said, a few seconds ago at most
}

// inStep reports whether a clock agrees with the fleet's middle one, which of two is the slower. One that is ahead
// would judge buckets before they are whole, and one that is far behind would judge them again.
func inStep(now time.Time, fleet []Intake) bool {
	sorted := slices.SortedFunc(slices.Values(fleet), func(a, b Intake) int { return a.Clock.Compare(b.Clock) })
	return len(fleet) == 0 || now.Sub(sorted[(len(sorted)-1)/2].Clock).Abs() <= maxSkew
}

// troubles tells a halt, whose events are worth waiting for, from a problem that the site is living with. A stopped
// partition or a missing topic may last for days, and must not silence every rule for that long.
type troubles struct {
	written int64 // by the whole fleet
	wrote   time.Time
	// flowed is, by troubled tracker, for how long events have been written since its problem began.
	flowed map[string]time.Duration
}

// weigh returns a tracker whose problem holds the rules, if there is one. It clears the lag of those whose problem no
// longer does, since that may never be written.
func (t *troubles) weigh(now time.Time, fleet []Intake) (holder string) {
	var written int64
	for _, one := range fleet {
		written += one.Written
	}
	var passed time.Duration
	if written > t.written {
		passed, t.wrote = min(now.Sub(t.wrote).Abs(), maxLull), now
	}
	flowed := map[string]time.Duration{}
	for i, one := range fleet {
		if !one.Troubled {
			continue
		}
		flowed[one.Instance] = t.flowed[one.Instance] + passed
		if flowed[one.Instance] < maxHold || now.Sub(t.wrote) > maxLull {
			holder = one.Instance
		} else {
			fleet[i].Lag = 0
		}
	}
	t.written, t.flowed = written, flowed
	return holder
}
