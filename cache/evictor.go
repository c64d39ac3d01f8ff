package cache

import (
	"cmp"
	"container/heap"
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/state/lease"
)

const (
	// settleRounds is how long a page may still get records after it was turned: longer than a write may take.
	settleRounds = 12
	// The journal is condensed once reading it costs more than twice the index, and this many records.
	journalSlack = 10_000
	pageCost     = 100 // in records
	// forgetRounds is about five minutes. The journal is condensed that long after a key has left the index, since a key may name a person.
	forgetRounds = 600
	// sweepPages is how many old pages a round removes. A round opens at most one, so removal keeps up.
	sweepPages = 4

	evictionBatch   = 2000
	evictionWriters = 32
	leaseTTL        = 5 * time.Second
)

// rereadRounds are the ages at which a page that was turned is read again.
var rereadRounds = []int{1, 3, settleRounds}

// evictor holds a cache to its bound. Two at once do no harm: they remove the same entries.
type evictor struct {
	cache     *Cache
	index     *index // nil until the journal has been read
	pages     pages
	unsettled []turnedPage
	backlog   int     // what reading the settled pages would cost
	outdated  int     // the rounds since a key left the index, unless the journal was condensed after that
	removals  []*item // taken out of the index, but perhaps not out of the table
}

type turnedPage struct {
	number int64
	rounds int
}

// evictionTask evicts while this process holds the cache's lease. Release 0.1.0 uses the same cell for that.
func (c *Cache) evictionTask() periodic.Task {
	evictorLease := lease.Lease{Table: c.table, At: c.stateAddress("evictor"), Field: "lease", TTL: leaseTTL}
	try := func(ctx context.Context) error {
		// Only the request for the lease has a timeout, and not the work that follows.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		timeout := time.AfterFunc(tableTimeout, cancel)
		defer timeout.Stop()
		return evictorLease.Do(ctx, func(ctx context.Context) error {
			timeout.Stop()
			return c.evict(ctx)
		})
	}
	report := func(err error) { c.warn("the lease for eviction could not be checked", err) }
	return periodic.Task{Interval: 2 * c.timing.round, Do: try, Report: report}
}

// evict runs rounds until ctx ends.
func (c *Cache) evict(ctx context.Context) error {
	e := evictor{cache: c}
	report := func(err error) { c.warn("eviction failed and will be retried", err) }
	periodic.Run(ctx, periodic.Task{Interval: c.timing.round, Do: e.round, Report: report})
	return nil
}

// round can be repeated after any failure.
func (e *evictor) round(ctx context.Context) error {
	h, err := e.cache.freshHead(ctx)
	if err != nil {
		return err
	}
	if e.index == nil || h.pages != e.pages { // another evictor has been at work
		if err := e.rebuild(ctx, h.pages); err != nil {
			return err
		}
	}
	written, err := e.catchUp(ctx)
	if err != nil {
		return err
	}
	if err := e.removeExcess(ctx, h.generation); err != nil {
		return err
	}
	return e.tidy(ctx, written > 0)
}

func (e *evictor) rebuild(ctx context.Context, p pages) error {
	*e = evictor{cache: e.cache, pages: p}
	x := newIndex()
	for page := p.first; page < p.open; page++ {
		count, err := e.cache.readPage(ctx, page, x.apply)
		if err != nil {
			return err
		}
		if page >= p.open-settleRounds {
			e.unsettled = append(e.unsettled, turnedPage{number: page})
		} else {
			e.backlog += count + pageCost
		}
	}
	e.index = x
	return nil
}

// catchUp brings the index up to date, and returns the number of records in the open page.
func (e *evictor) catchUp(ctx context.Context) (int, error) {
	// A record from after this moment waits for the next round, since this round may miss the delete that made room for it.
	began := now()
	applyEarlier := func(r record) {
		if r.written <= began {
			e.index.apply(r)
		}
	}
	for i := range e.unsettled {
		page := &e.unsettled[i]
		apply := applyEarlier
		if page.rounds > 0 {
			apply = e.index.apply // whatever its writer's clock said
		}
		if slices.Contains(rereadRounds, page.rounds+1) {
			count, err := e.cache.readPage(ctx, page.number, apply)
			if err != nil {
				return 0, err
			}
			if page.rounds+1 == settleRounds {
				e.backlog += count + pageCost
			}
		}
		page.rounds++
	}
	e.unsettled = slices.DeleteFunc(e.unsettled, func(page turnedPage) bool { return page.rounds >= settleRounds })
	if forgot := e.index.beginRound(); forgot || e.outdated > 0 {
		e.outdated++
	}
	return e.cache.readPage(ctx, e.pages.open, applyEarlier)
}

// removeExcess overwrites entries as gone, with stamps that lose to whatever has been written to their keys meanwhile.
func (e *evictor) removeExcess(ctx context.Context, generation int64) error {
	c := e.cache
	for {
		if len(e.removals) == 0 {
			e.index.expire(now())
			e.removals = e.index.takeExcess(generation, c.options.MaxEntries, evictionBatch)
		}
		if len(e.removals) == 0 {
			return nil
		}
		group, groupCtx := errgroup.WithContext(ctx)
		group.SetLimit(evictionWriters)
		var evicted int64
		for _, r := range e.removals {
			if r.generation >= generation {
				evicted++
			}
			group.Go(func() error {
				return c.ask(groupCtx, tableTimeout, func(ctx context.Context) error { return c.writeEntry(ctx, r.key, entry{stamp: r.stamp}, 0) })
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
		if err := c.addRecords(ctx, e.pages.open, slices.Values(e.removals)); err != nil {
			return err
		}
		c.evictions.Add(evicted)
		e.removals = nil
	}
}

// tidy turns the open page if it has records, and keeps the journal in proportion to the cache.
func (e *evictor) tidy(ctx context.Context, turn bool) error {
	c, next := e.cache, e.pages
	for ; next.swept < min(next.first, e.pages.swept+sweepPages); next.swept++ {
		if err := c.removePage(ctx, next.swept); err != nil {
			return err
		}
	}
	condense := e.backlog > 2*len(e.index.items)+journalSlack || e.outdated > forgetRounds
	if condense {
		if err := c.addRecords(ctx, next.open, maps.Values(e.index.items)); err != nil {
			return err
		}
		next.first = next.open
		if len(e.unsettled) > 0 {
			next.first = e.unsettled[0].number
		}
	}
	turn = turn || condense // or the next condensation would keep these records
	if turn {
		next.open++
	}
	if next == e.pages {
		return nil
	}
	next.stamp++ // a count and not a time, so that an evictor which was held up cannot turn the pages back
	if err := c.ask(ctx, tableTimeout, func(ctx context.Context) error { return c.writePages(ctx, next) }); err != nil {
		return err
	}
	if condense {
		e.backlog, e.outdated = 0, 0
	}
	if turn {
		e.unsettled = append(e.unsettled, turnedPage{number: e.pages.open})
	}
	e.pages = next
	return nil
}

// index is what the evictor knows of a cache: the latest record of each key. Records may come in any order, and again.
type index struct {
	items           map[string]*item
	byAge, byExpiry queue // of the live ones
	// removed holds, by round, the items that were deleted, evicted or expired. They stay in items while an earlier
	// record of theirs may still be read.
	removed [settleRounds + 4][]*item
}

type item struct {
	record
	places [2]int // in byAge and byExpiry
}

func (i *item) isLive() bool { return i.expires != 0 }

func newIndex() *index {
	return &index{
		items: map[string]*item{},
		byAge: queue{place: 0, compare: func(a, b *item) int {
			return cmp.Or(cmp.Compare(a.generation, b.generation), cmp.Compare(a.written, b.written))
		}},
		byExpiry: queue{place: 1, compare: func(a, b *item) int { return cmp.Compare(a.expires, b.expires) }},
	}
}

func (x *index) apply(r record) {
	old := x.items[r.key]
	if old != nil && old.stamp >= r.stamp {
		return
	}
	if old != nil && old.isLive() {
		x.unqueue(old)
	}
	it := &item{record: r}
	x.items[r.key] = it
	if it.isLive() {
		heap.Push(&x.byAge, it)
		heap.Push(&x.byExpiry, it)
	} else {
		x.removed[0] = append(x.removed[0], it)
	}
}

func (x *index) unqueue(it *item) {
	heap.Remove(&x.byAge, it.places[0])
	heap.Remove(&x.byExpiry, it.places[1])
}

func (x *index) remove(it *item) {
	x.unqueue(it)
	it.expires = 0
	x.removed[0] = append(x.removed[0], it)
}

// beginRound forgets the items that were removed long enough ago, and reports whether there were any.
func (x *index) beginRound() (forgot bool) {
	for _, it := range x.removed[len(x.removed)-1] {
		if x.items[it.key] == it {
			delete(x.items, it.key)
			forgot = true
		}
	}
	copy(x.removed[1:], x.removed[:])
	x.removed[0] = nil
	return forgot
}

func (x *index) expire(now int64) {
	for x.byExpiry.Len() > 0 && x.byExpiry.items[0].expires <= now {
		x.remove(x.byExpiry.items[0])
	}
}

// takeExcess takes up to limit entries out: those that were cleared, and then the oldest, until keep are left.
// It returns them as the records of their removal, whose stamps beat theirs and no later one.
func (x *index) takeExcess(generation int64, keep, limit int) (removals []*item) {
	for len(removals) < limit && x.byAge.Len() > 0 && (x.byAge.Len() > keep || x.byAge.items[0].generation < generation) {
		oldest := x.byAge.items[0]
		x.remove(oldest)
		oldest.stamp++
		removals = append(removals, oldest)
	}
	return removals
}

// queue is a heap that tells its items where they are.
type queue struct {
	items   []*item
	place   int
	compare func(a, b *item) int
}

func (q *queue) Len() int           { return len(q.items) }
func (q *queue) Less(i, j int) bool { return q.compare(q.items[i], q.items[j]) < 0 }

func (q *queue) Swap(i, j int) {
	q.items[i], q.items[j] = q.items[j], q.items[i]
	q.items[i].places[q.place], q.items[j].places[q.place] = i, j
}

func (q *queue) Push(it any) {
	it.(*item).places[q.place] = len(q.items)
	q.items = append(q.items, it.(*item))
}

func (q *queue) Pop() any {
	last := len(q.items) - 1
	it := q.items[last]
	q.items[last] = nil
	q.items = q.items[:last]
	return it
}
