//go:build linux

package rig

import (
	"math/rand/v2"
	"net/http"
	"slices"
)

// goodRead is a whole list that was read and found right.
type goodRead struct {
	tracker *Tracker
	list    List
	began   Mark
	stores  []string // of its pages
}

// Watch has the reader poll an index that is being added. That may refuse reads, but must never give a wrong answer.
func (t *Traffic) Watch(index string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.indexes = append(t.indexes, index)
}

// Unwatch has the reader and the audits leave out an index that is being dropped.
func (t *Traffic) Unwatch(index string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.indexes = slices.DeleteFunc(slices.Clone(t.indexes), func(name string) bool { return name == index })
}

func (t *Traffic) watched() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.indexes
}

// poll keeps asking a frozen tracker too: what it answers first on waking is where an outdated phase would show.
func (t *Traffic) poll(round int) {
	indexes := t.watched()
	recent := slices.DeleteFunc(t.site.Ledger.originals(2*Users), func(e Event) bool { return !e.ofTraffic() })
	if len(recent) == 0 {
		return
	}
	for _, tracker := range t.site.Trackers() {
		if tracker.reading.Load() >= maxReading && !tracker.frozen.Load() {
			continue
		}
		tracker.reading.Add(1)
		t.other.Go(func() {
			defer tracker.reading.Add(-1)
			t.read(tracker, recent[rand.IntN(len(recent))].List(indexes[round%len(indexes)]))
		})
	}
}

// read reads a whole list, and has the ledger judge it.
func (t *Traffic) read(tracker *Tracker, list List) (answered bool) {
	read := goodRead{tracker: tracker, list: list, began: t.site.Ledger.Mark()}
	var events []Event
	for cursor := ""; cursor != "" || read.stores == nil; {
		page := tracker.page(t.life, list, pageSize, cursor)
		if page.Code != http.StatusOK {
			unbuilt := !slices.Contains(t.built, list.Index) && (page.Code == http.StatusNotFound || page.Code == http.StatusConflict)
			if !unbuilt && !tracker.unavailable(page.Response) && t.life.Err() == nil {
				t.site.T.Errorf("%s tracker %s answered %s with %s", clock(), tracker.Name, list.Path(), page.Response)
			}
			return false
		}
		events, cursor, read.stores = append(events, page.Events...), page.Next, append(read.stores, page.Store)
	}
	if err := t.site.Ledger.Judge(list, read.began, withoutOrders(events)); err != nil {
		t.site.T.Errorf("%s tracker %s answered %s from %v with %v", clock(), tracker.Name, list.Path(), read.stores, err)
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reads = append(t.reads, read)
	return true
}

// withoutOrders leaves out the rows of old tables, which are not in the traffic's ledger.
func withoutOrders(events []Event) []Event {
	return slices.DeleteFunc(events, func(e Event) bool { return e.Type == orderType })
}
