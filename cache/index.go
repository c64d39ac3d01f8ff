package cache

import (
	"cmp"
	"container/heap"
	"iter"
)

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

// beginRound forgets the items that were removed long enough ago.
func (x *index) beginRound() {
	for _, it := range x.removed[len(x.removed)-1] {
		if x.items[it.key] == it {
			delete(x.items, it.key)
		}
	}
	copy(x.removed[1:], x.removed[:])
	x.removed[0] = nil
}

func (x *index) expire(now int64) {
	for x.byExpiry.Len() > 0 && x.byExpiry.items[0].expires <= now {
		x.remove(x.byExpiry.items[0])
	}
}

// takeExcess takes up to limit entries out: those that were cleared, and then the oldest, until keep are left.
// It returns the records of their removal, whose stamps beat theirs and no later one.
func (x *index) takeExcess(generation int64, keep, limit int) (removals []record) {
	for len(removals) < limit && x.byAge.Len() > 0 && (x.byAge.Len() > keep || x.byAge.items[0].generation < generation) {
		oldest := x.byAge.items[0]
		x.remove(oldest)
		oldest.stamp++
		removals = append(removals, oldest.record)
	}
	return removals
}

func (x *index) records() iter.Seq[record] {
	return func(yield func(record) bool) {
		for _, it := range x.items {
			if !yield(it.record) {
				return
			}
		}
	}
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
