//go:build linux

package rig

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
)

// fate says what has become of an order.
type fate int

const (
	live    fate = iota
	history      // purged, or gone with its table: only Cassandra and the rollups still have it
	deleted      // hidden everywhere, and kept
)

// order is an entry of the shop's ledger.
type order struct {
	Event
	key   int
	month *month
	fate  fate
}

func (o *order) isYoung() bool { return time.Since(o.Time) < purgedAfter }

func (o *order) isPaid() bool { return o.Attributes.Cost > 0 }

// record notes an order's committed state.
func (s *Shop) record(o *order, now Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o.Event = now
	for _, index := range []string{"", "click_id", "campaign_id"} {
		s.lists[now.List(index)] = true
	}
}

func (s *Shop) events(fates ...fate) (events []Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range s.orders {
		if slices.Contains(fates, o.fate) && s.standings[o.UserID] == untouched {
			events = append(events, o.Event)
		}
	}
	return events
}

// Deleted returns the last state of each order that was deleted, and not purged.
func (s *Shop) Deleted() []Event { return s.events(deleted) }

// Lists returns every history and lookup that any order was ever in.
func (s *Shop) Lists() []List {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.lists))
}

// Judge returns what is wrong with a whole list, as the named store gave it after the last change to its orders.
func (s *Shop) Judge(list List, store string, answer []Event) error {
	fates := []fate{live}
	if store == "cassandra" {
		fates = append(fates, history)
	}
	want := map[string]Event{}
	for _, event := range s.events(fates...) {
		if event.shownIn(list) {
			want[event.ID] = event
		}
	}
	answer = s.withoutDoubts(answer)
	var faults []error
	seen := map[string]bool{}
	for i, event := range answer {
		event.Time, event.Version = instant(event.Time), 0
		switch wanted, belongs := want[event.ID]; {
		case !belongs:
			faults = append(faults, fmt.Errorf("resurrected: %+v", event))
		case seen[event.ID]:
			faults = append(faults, fmt.Errorf("doubled: %+v, want only %+v", event, wanted))
		case event != wanted:
			faults = append(faults, fmt.Errorf("stale or altered: %+v, want %+v", event, wanted))
		case i > 0 && event.Time.After(answer[i-1].Time):
			faults = append(faults, fmt.Errorf("out of order: %+v", event))
		}
		seen[event.ID] = true
	}
	for id, event := range want {
		if !seen[id] {
			faults = append(faults, fmt.Errorf("lost: %+v", event))
		}
	}
	if len(faults) == 0 {
		return nil
	}
	return fmt.Errorf("%s from %s has %d faults in %d orders, among them:\n%w",
		list.Path(), store, len(faults), len(answer), errors.Join(faults[:min(len(faults), 5)]...))
}

// AuditSome leaves a third of the buyers alone, until their histories agree with the ledger. The others' orders go on changing.
// Turn picks the third. The answers must come from the named store, or from either if that is empty.
func (s *Shop) AuditSome(tracker *Tracker, store string, turn int) {
	s.t.Helper()
	var names []string
	var lists []List
	for n := turn % 3; n < buyers; n += 3 {
		names, lists = append(names, Buyer(n)), append(lists, History(Buyer(n)))
	}
	defer s.Rest(names...)()
	s.audit(tracker, store, lists)
}

// Audit waits until every history and lookup agrees with the ledger. Call it after Stop.
func (s *Shop) Audit(tracker *Tracker, store string) {
	s.t.Helper()
	s.audit(tracker, store, s.Lists())
}

// AuditRollup waits until Spend agrees with the ledger. Call it after Stop.
func (s *Shop) AuditRollup(tracker *Tracker) {
	s.t.Helper()
	tracker.AuditRollup(s.events(live, history))
}

func (s *Shop) audit(tracker *Tracker, store string, lists []List) {
	s.t.Helper()
	for _, list := range lists {
		testenv.AwaitNoError(s.t, func() error { return s.compare(tracker, store, list) })
	}
}

func (s *Shop) compare(tracker *Tracker, store string, list List) error {
	var answer []Event
	for cursor := ""; ; {
		page := tracker.Page(list, 1000, cursor)
		if page.Code != http.StatusOK || (store != "" && page.Store != store) {
			return fmt.Errorf("tracker %s answered %s from %q, want %q, with %s", tracker.Name, list.Path(), page.Store, store, page.Response)
		}
		answer, cursor, store = append(answer, page.Events...), page.Next, page.Store
		if cursor == "" {
			return s.Judge(list, store, answer)
		}
	}
}
