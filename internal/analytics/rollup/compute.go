package rollup

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// Bounds of one change to a series. Only a single bucket can take it past maxRows.
const (
	maxRows   = 50_000
	maxLeaves = 1024
	leafPages = 16
	readRows  = 5000
	gapRows   = 500 // unmarked rows that may be read between two marked periods, to save a separate read for each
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
	stale        []map[int64]int64 // by tier, the starts of the buckets that have a changed part, and how many events their parts gained
}

// run computes the newest of the marked times, and returns the rest.
func (c *computation) run(ctx context.Context, marked periods) (periods, error) {
	c.stale = make([]map[int64]int64, len(c.tiers))
	for i := range c.stale {
		c.stale[i] = map[int64]int64{}
	}
	for len(marked) > 0 && c.rows < maxRows && c.leaves < maxLeaves {
		newest := marked[len(marked)-1]
		i := 0
		for i < len(c.tiers) && newest.To <= c.tiers.horizon(i, c.Clock) {
			i++
		}
		if i == len(c.tiers) {
			marked = nil
			break
		}
		step := c.tiers[i].Step
		from := max(floor(marked[0].From, step), c.tiers.horizon(i, c.Clock))
		reached, err := c.computeLeaves(ctx, i, period{from, ceil(newest.To, step)}, marked)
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

// computeLeaves computes at least one leaf, going back from the end of a period, and returns the time that it reached.
func (c *computation) computeLeaves(ctx context.Context, i int, within period, marked periods) (int64, error) {
	step := c.tiers[i].Step
	above := map[int][]summary{} // by tier: a rewrite must visit these too, even if a new finer tier has no leaf for them
	for j := i + 1; c.rewrite && j < len(c.tiers); j++ {
		var err error
		above[j], within, err = c.newest(ctx, j, within)
		if err != nil {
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
				c.stale[j][b.Start] += 0 // adds the key
			}
		}
	}
	former := map[int64]summary{}
	for start := range counted {
		former[start] = summary{Start: start}
	}
	maps.Copy(former, byStart(stored))
	for start, old := range former {
		if !within.holds(start) || !marked.overlap(period{start, start + step}) {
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
		if c.keepsPurged() && next.Count < old.Count && present[start] < old.Count { // no correction explains it
			purged, err := c.wasPurged(ctx, start)
			if err != nil {
				return 0, err
			}
			if purged {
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

// newest returns as many of a tier's buckets as one change takes, from the end of a period, and the part that they cover.
func (c *computation) newest(ctx context.Context, i int, within period) ([]summary, period, error) {
	stored, within, err := c.buckets(ctx, c.tiers[i].Step, within, leafPages)
	if excess := len(stored) - maxLeaves; excess > 0 {
		stored = stored[excess:]
		within.From = stored[0].Start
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

// scan adds up a period's events by leaf, newest first, and returns the part that it has covered. Of the leaves that
// end by the time needed, it reads at most gapRows rows. It adds to present the rows that have a value, even hidden ones.
func (c *computation) scan(ctx context.Context, step int64, within period, needed int64, present map[int64]int64) (map[int64]tally, period, error) {
	counted := map[int64]tally{}
	keys := driver.Range{From: events.Key{Time: max(within.From, ceil(c.cutoff, step)) * 1e6}, Before: events.Key{Time: within.To * 1e6}, Limit: readRows}
	if floor(needed, step) > within.From {
		keys.Limit = 2 * gapRows
	}
	if keys.From.Time >= keys.Before.Time {
		return counted, within, nil
	}
	var resolver driver.Resolver
	var t tally
	leaf := int64(math.MaxInt64)
	inGap := 0
	err := driver.EachRow(ctx, c.events, driver.Partition{Index: c.rollup.Index, Value: c.key}, keys, func(row *driver.Row) bool {
		start := floor(second(row.Key.Time), step)
		if start+step <= needed {
			inGap++
		}
		full := start != leaf && leaf != math.MaxInt64 && (c.rows >= maxRows || len(counted) >= maxLeaves)
		if full || inGap > gapRows {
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
		if ok && c.keepsPurged() {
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

// computeFromParts brings a tier up to date with the one below it. A bucket may count more than its parts, if they
// were made after some events had expired. Such a bucket is not lowered.
func (c *computation) computeFromParts(ctx context.Context, i int) error {
	step, partStep := c.tiers[i].Step, c.tiers[i-1].Step
	expired := max(c.guard(), c.cutoff)
	for starts := slices.Sorted(maps.Keys(c.stale[i])); len(starts) > 0; {
		near, _ := slices.BinarySearch(starts, starts[0]+pageBuckets*partStep)
		within := period{starts[0], starts[near-1] + step}
		parts, _, err := c.buckets(ctx, partStep, within, math.MaxInt)
		if err != nil {
			return err
		}
		var stored []summary
		if floor(within.From, c.tiers[len(c.tiers)-1].Step) < expired {
			stored, _, err = c.buckets(ctx, step, within, math.MaxInt)
			if err != nil {
				return err
			}
		}
		former := byStart(stored)
		grouped := map[int64][]summary{}
		for _, part := range parts {
			grouped[floor(part.Start, step)] = append(grouped[floor(part.Start, step)], part)
		}
		for _, start := range starts[:near] {
			old, next := former[start], combine(start, grouped[start])
			lackedParts := next.Count-c.stale[i][start] < old.Count
			if start < expired && lackedParts && next.Count < old.Count {
				next = old
			}
			c.set(i, old, next)
		}
		starts = starts[near:]
	}
	return nil
}

func (c *computation) guard() int64 { return c.rollup.guard(c.Clock) }

// set changes a bucket of tier i, and notes that the bucket above it is stale.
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

func (w *Worker) computation(s *series, r *rollup, now time.Time, rewrite bool) *computation {
	return &computation{series: s, rollup: r, tiers: r.Tiers.withHidden(), events: w.site.Events(), now: now.UnixMicro(), cutoff: w.cutoff(r, now), rewrite: rewrite}
}

// cutoff returns where retention ends. A longer retention counts only once the catalog has it, since only then does
// Guard protect the buckets whose events have expired.
func (w *Worker) cutoff(r *rollup, now time.Time) int64 {
	cutoff := int64(minTime)
	for _, retention := range []time.Duration{w.site.Schema().Retention, time.Duration(r.retention) * time.Second} {
		if retention != 0 {
			cutoff = max(cutoff, now.Add(-retention).Unix()+1)
		}
	}
	return cutoff
}

// keepsPurged reports whether a leaf stays as it is if an application has purged rows that Cassandra has no copy of.
func (c *computation) keepsPurged() bool { return c.rewrite && c.rollup.mayBePurged }

// wasPurged reports whether a leaf that has lost rows lost them to a purge. A purge takes the oldest rows first, so
// no row of an old table is left before the leaf. If it would take many reads to tell, the answer is yes.
func (c *computation) wasPurged(ctx context.Context, start int64) (bool, error) {
	if start >= c.rollup.purges.horizon(second(c.now)) {
		return false, nil
	}
	if c.purgedUpTo != nil && start <= *c.purgedUpTo {
		return true, nil
	}
	before := driver.Range{From: events.Key{Time: c.cutoff * 1e6}, Before: events.Key{Time: start * 1e6}, Limit: gapRows}
	purged := true
	read := 0
	err := driver.EachRow(ctx, c.events, driver.Partition{Index: c.rollup.Index, Value: c.key}, before, func(row *driver.Row) bool {
		read++
		purged = !row.Foreign()
		return purged && read < readRows
	})
	c.rows += read
	if purged {
		c.purgedUpTo = &start
	}
	return purged, err
}
