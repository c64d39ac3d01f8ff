// Package period describes any number of events in bounded space, by the periods of time in which they lie.
package period

import (
	"cmp"
	"slices"
	"time"
)

// Period runs from its first time through its second, in Unix microseconds.
type Period [2]int64

// Set is periods that are sorted and do not overlap.
type Set []Period

const (
	maxPeriods = 256
	// minGap is the gap below which copying the rows between two periods costs less than a second query.
	minGap = int64(time.Second / time.Microsecond)
)

// Union returns at most maxPeriods that cover both lists, closing the narrowest gaps first.
func (s Set) Union(other Set) Set {
	all := slices.Concat(s, other)
	slices.SortFunc(all, func(a, b Period) int { return cmp.Compare(a[0], b[0]) })
	all = all.closeGaps(minGap)
	if len(all) <= maxPeriods {
		return all
	}
	gaps := make([]int64, len(all)-1)
	for i := range gaps {
		gaps[i] = all[i+1][0] - all[i][1]
	}
	slices.Sort(gaps)
	return all.closeGaps(gaps[len(gaps)-maxPeriods])
}

func (s Set) closeGaps(upTo int64) Set {
	joined := s[:0]
	for _, next := range s {
		if last := len(joined) - 1; last >= 0 && next[0]-joined[last][1] <= upTo {
			joined[last][1] = max(joined[last][1], next[1])
		} else {
			joined = append(joined, next)
		}
	}
	return joined
}

// Covers reports whether every one of the other periods lies within one of these.
func (s Set) Covers(other Set) bool {
	return !slices.ContainsFunc(other, func(inner Period) bool { return !s.holds(inner) })
}

// Contains reports whether a time lies in one of the periods.
func (s Set) Contains(time int64) bool { return s.holds(Period{time, time}) }

func (s Set) holds(inner Period) bool {
	at, _ := slices.BinarySearchFunc(s, inner[0], func(outer Period, time int64) int { return cmp.Compare(outer[1], time) })
	return at < len(s) && s[at][0] <= inner[0] && inner[1] <= s[at][1]
}

// IsLive reports whether an event is dated about now, as most that trackers write are.
func IsLive(eventTime int64, now time.Time) bool {
	return now.Sub(time.UnixMicro(eventTime)).Abs() < time.Minute
}
