package control

import (
	"cmp"
	"slices"
	"time"
)

// period runs from its first time through its second, in Unix microseconds.
type period [2]int64

// periods are in order and apart.
type periods []period

const (
	maxPeriods = 256
	// minGap is the gap below which copying the rows between two periods costs less than a second query.
	minGap = int64(time.Second / time.Microsecond)
)

// union returns at most maxPeriods that cover both lists, closing the narrowest gaps first.
func (p periods) union(other periods) periods {
	all := slices.Concat(p, other)
	slices.SortFunc(all, func(a, b period) int { return cmp.Compare(a[0], b[0]) })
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

func (p periods) closeGaps(upTo int64) periods {
	joined := p[:0]
	for _, next := range p {
		if last := len(joined) - 1; last >= 0 && next[0]-joined[last][1] <= upTo {
			joined[last][1] = max(joined[last][1], next[1])
		} else {
			joined = append(joined, next)
		}
	}
	return joined
}
