package rollup

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// Bounds of one change to a series. Only a single bucket can take it past maxRows.
const (
	maxRows    = 50_000
	maxLeaves  = 1024
	leafPages  = 16
	readRows   = 5000
	bridgeRows = 500 // rows that may be read between two marked spans, to save a read for each
)

// computation makes one change to a series. A leaf is a bucket of the finest tier that is still kept at its time.
// Leaves are computed from events, and the buckets above them from their parts.
type computation struct {
	*series
	rollup *rollup
	tiers  tiers
	events driver.ReadWriter
	now    int64 // in microseconds
	// cutoff is where retention ends. A leaf that starts before it is left alone.
	cutoff int64
	// rewrite stores even the buckets that have not changed, which gives a changed tier its parts and its TTL.
	rewrite bool

	rows, leaves int
	purgedUpTo   *int64            // the start of the latest leaf that is known to be purged
	stale        []map[int64]int64 // by tier, the buckets that have a changed part, and the events that their parts gained
}

// run computes the newest of the marked times, and returns the rest.
func (c *computation) run(ctx context.Context, marked spans) (spans, error) {
	c.stale = make([]map[int64]int64, len(c.tiers))
	for i := range c.stale {
		c.stale[i] = map[int64]int64{}
	}
	for len(marked) > 0 && c.rows < maxRows && c.leaves < maxLeaves {
		newest, i := marked[len(marked)-1], 0
		for i < len(c.tiers) && newest.To <= c.tiers.horizon(i, c.Clock) {
			i++
		}
		if i == len(c.tiers) {
			marked = nil
			break
		}
		step := c.tiers[i].Step
		reached, err := c.computeLeaves(ctx, i, span{max(floor(marked[0].From, step), c.tiers.horizon(i, c.Clock)), ceil(newest.To, step)}, marked)
		if err != nil {
			return nil, err
		}
		marked = marked.before(reached)
	}
	for i := 1; i < len(c.tiers); i++ {
		if err := c.computeFromParts(ctx, i); err != nil {
			return nil, err
		}
	}
	return marked, nil
}

// computeLeaves goes back from the end of a span, by at least one leaf, and returns how far it came.
func (c *computation) computeLeaves(ctx context.Context, i int, within span, marked spans) (int64, error) {
	step := c.tiers[i].Step
	above := map[int][]summary{} // a rewrite must meet these too, although a new tier may have no leaf below them
	for j := i + 1; c.rewrite && j < len(c.tiers); j++ {
		var err error
		if above[j], within, err = c.newest(ctx, j, within); err != nil {
			return 0, err
		}
	}
	present := map[int64]int64{}
	counted, within, err := c.scan(ctx, step, within, marked[len(marked)-1].From, present)
	if err != nil {
		return 0, err
	}
	stored, within, err := c.newest(ctx, i, within)
	if err != nil {
		return 0, err
	}
	for j, buckets := range above {
		for _, b := range buckets {
			if within.holds(b.Start) {
				c.leaves++
				c.stale[j][b.Start] += 0
			}
		}
	}
	former := map[int64]summary{}
	for start := range counted {
		former[start] = summary{Start: start}
	}
	maps.Copy(former, byStart(stored))
	for start, old := range former {
		if !within.holds(start) || !marked.overlap(span{start, start + step}) {
			continue
		}
		next := old
		if start >= c.cutoff {
			t := counted[start]
			next = t.summary(start)
		}
		if start < c.guard() && next.Count < old.Count { // some of its events have expired
			next = old
		}
		if c.sparesPurged() && next.Count < old.Count && present[start] < old.Count { // no correction explains it
			if purged, err := c.wasPurged(ctx, start); err != nil {
				return 0, err
			} else if purged {
				next = old
			}
		}
		if next != old || c.rewrite {
			c.leaves++
			c.set(i, old, next)
		}
	}
	return within.From, nil
}

// newest returns as many of a tier's buckets as one change takes, from the end of a span, and the part that they cover.
func (c *computation) newest(ctx context.Context, i int, within span) ([]summary, span, error) {
	stored, within, err := c.buckets(ctx, c.tiers[i].Step, within, leafPages)
	if excess := len(stored) - maxLeaves; excess > 0 {
		stored, within.From = stored[excess:], stored[excess].Start
	}
	return stored, within, err
}

func byStart(buckets []summary) map[int64]summary {
	index := make(map[int64]summary, len(buckets))
	for _, b := range buckets {
		index[b.Start] = b
	}
	return index
}

// scan adds up a span's events by leaf, newest first, and returns the part that it has covered. Leaves that end by
// the time needed are read only while they are cheap. Present gets the number of rows with a value, hidden ones included.
func (c *computation) scan(ctx context.Context, step int64, within span, needed int64, present map[int64]int64) (map[int64]tally, span, error) {
	counted := map[int64]tally{}
	keys := driver.Range{From: events.Key{Time: max(within.From, ceil(c.cutoff, step)) * 1e6}, Before: events.Key{Time: within.To * 1e6}, Limit: readRows}
	if floor(needed, step) > within.From {
		keys.Limit = 2 * bridgeRows
	}
	if keys.From.Time >= keys.Before.Time {
		return counted, within, nil
	}
	var resolver driver.Resolver
	var t tally
	leaf, bridged := int64(math.MaxInt64), 0
	err := driver.EachRow(ctx, c.events, driver.Partition{Index: c.rollup.Index, Value: c.key}, keys, func(row *driver.Row) bool {
		start := floor(second(row.Key.Time), step)
		if start+step <= needed {
			bridged++
		}
		full := start != leaf && leaf != math.MaxInt64 && (c.rows >= maxRows || len(counted) >= maxLeaves)
		if full || bridged > bridgeRows {
			within.From = start + step
			return false
		}
		if start != leaf {
			if t.count > 0 {
				counted[leaf] = t
			}
			leaf, t = start, tally{}
		}
		c.rows++
		visible := resolver.Visible(row)
		value, ok := c.rollup.valueOf(row)
		if ok && c.sparesPurged() {
			present[start]++
		}
		if ok && visible {
			t.add(tally{1, value, value, value})
			if at := min(row.Key.Time, c.now); !c.Counted || at > c.Last {
				c.Last, c.Counted = at, true
			}
		}
		return true
	})
	if t.count > 0 {
		counted[leaf] = t
	}
	return counted, within, err
}

// computeFromParts brings a tier up to date with the one below it. A bucket that had counted more than its parts,
// because they were made after some events had expired, is not lowered to them.
func (c *computation) computeFromParts(ctx context.Context, i int) error {
	step, partStep := c.tiers[i].Step, c.tiers[i-1].Step
	expired := max(c.guard(), c.cutoff)
	for starts := slices.Sorted(maps.Keys(c.stale[i])); len(starts) > 0; {
		near, _ := slices.BinarySearch(starts, starts[0]+pageBuckets*partStep)
		within := span{starts[0], starts[near-1] + step}
		parts, _, err := c.buckets(ctx, partStep, within, math.MaxInt)
		if err != nil {
			return err
		}
		var stored []summary
		if floor(within.From, c.tiers[len(c.tiers)-1].Step) < expired {
			if stored, _, err = c.buckets(ctx, step, within, math.MaxInt); err != nil {
				return err
			}
		}
		former, grouped := byStart(stored), map[int64][]summary{}
		for _, part := range parts {
			grouped[floor(part.Start, step)] = append(grouped[floor(part.Start, step)], part)
		}
		for _, start := range starts[:near] {
			old, next := former[start], combine(start, grouped[start])
			if lackedParts := next.Count-c.stale[i][start] < old.Count; start < expired && lackedParts && next.Count < old.Count {
				next = old
			}
			c.set(i, old, next)
		}
		starts = starts[near:]
	}
	return nil
}

func (c *computation) guard() int64 { return c.rollup.guard(c.Clock) }

// set changes a bucket.
func (c *computation) set(i int, old, next summary) {
	step := c.tiers[i].Step
	if c.Changes[step] == nil {
		c.Changes[step] = map[int64]summary{}
	}
	c.Changes[step][next.Start] = next
	if i+1 < len(c.tiers) {
		c.stale[i+1][floor(next.Start, c.tiers[i+1].Step)] += next.Count - old.Count
	}
}
