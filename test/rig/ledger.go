//go:build linux

package rig

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Ledger knows every version that was sent and when it was acknowledged, and judges reads by that.
// Its methods are safe for concurrent use.
type Ledger struct {
	mu      sync.Mutex
	events  []*lineage // in the order of their first versions
	byID    map[string]*lineage
	byList  map[List][]*lineage // the events of which some version belongs in the list
	sent    int                 // versions
	acks    Mark
	sealed  int       // no event before this one is corrected any more
	horizon time.Time // events before it may have expired
	// superseded holds the versions whose successors are acknowledged, in that order.
	superseded []Event
	resent     map[string]*resending // by id
	lagLimit   time.Duration
	lag        Lag
	erasures   map[string][]*erasure // by user
	answers    int                   // to erasures
}

// Mark is a moment in the ledger: the number of versions and erasures that had been acknowledged by then.
type Mark int

// lineage holds an event's versions from 1 up.
type lineage []version

type version struct {
	Event
	ack     Mark // 0 until it is acknowledged
	ackTime time.Time
}

// NewLedger returns an empty ledger.
func NewLedger() *Ledger {
	return &Ledger{byID: map[string]*lineage{}, byList: map[List][]*lineage{}, resent: map[string]*resending{}, erasures: map[string][]*erasure{}}
}

// New makes up an event, which reads may show from now on. An empty user stands for the next of the traffic's.
func (l *Ledger) New(user string, at time.Time) Event { return l.NewLarge(user, at, 0) }

// NewLarge is New with about so many bytes of random text. Such events have a campaign that the reader does not poll.
func (l *Ledger) NewLarge(user string, at time.Time, bytes int) Event {
	return l.NewWith(user, at, func(event *Event) {
		if bytes > 0 {
			noise := make([]byte, base64.StdEncoding.DecodedLen(bytes))
			_, _ = rand.Read(noise) // it never fails
			event.Attributes.Padding = base64.StdEncoding.EncodeToString(noise)
			event.Attributes.CampaignID += campaigns
		}
	})
}

// NewWith is New with some attributes of the caller's choice.
func (l *Ledger) NewWith(user string, at time.Time, change func(*Event)) Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := len(l.events)
	if user == "" {
		user = User(n)
	}
	event := Event{ID: fmt.Sprint("e-", n), UserID: user, Time: instant(at), Type: "click", Version: 1, Attributes: Attributes{
		ClickID: fmt.Sprint("c-", n/2), CampaignID: n % campaigns, Region: fmt.Sprint("r-", n%19), Device: fmt.Sprint("d-", n%23), Cost: float64(n%100) / 100,
	}}
	if l.mayErase(user) {
		event.Attributes.Padding = tagOf(event.ID)
	}
	change(&event)
	versions := &lineage{}
	l.events = append(l.events, versions)
	l.byID[event.ID] = versions
	l.add(versions, event)
	return event
}

// add appends an event's next version. It needs l.mu.
func (l *Ledger) add(versions *lineage, next Event) {
	for _, index := range allIndexes {
		if list := next.List(index); !versions.belongsIn(list) {
			l.byList[list] = append(l.byList[list], versions)
		}
	}
	*versions = append(*versions, version{Event: next})
	l.sent++
}

func (versions lineage) belongsIn(list List) bool {
	return slices.ContainsFunc(versions, func(v version) bool { return v.List(list.Index) == list })
}

// Correct makes up the next version of the traffic's newest event whose last one is acknowledged, if there is one.
// Corrections take turns at changing the cost, the campaign and the time, and at retracting.
func (l *Ledger) Correct() (Event, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, versions := range slices.Backward(l.events[l.sealed:]) {
		last := (*versions)[len(*versions)-1]
		if last.ack == 0 || last.Retracted || !last.ofTraffic() {
			continue
		}
		next := last.Event
		next.Version++
		switch (l.sent - len(l.events)) % 4 {
		case 0:
			next.Attributes.Cost++
		case 1:
			next.Attributes.CampaignID = (next.Attributes.CampaignID + 1) % campaigns
		case 2:
			next.Time = next.Time.Add(time.Millisecond)
		case 3:
			next.Retracted = true
		}
		l.add(versions, next)
		return next, true
	}
	return Event{}, false
}

// Revise makes up the version that follows an event's last one.
func (l *Ledger) Revise(last Event, change func(*Event)) Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	last.Version++
	change(&last)
	l.add(l.byID[last.ID], last)
	return last
}

// Seal ends the corrections of the events that exist now, and returns a function that reports whether all their
// versions are acknowledged.
func (l *Ledger) Seal() (settled func() bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	sealed := l.events
	l.sealed = len(sealed)
	return func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return !slices.ContainsFunc(sealed, func(versions *lineage) bool { return (*versions)[len(*versions)-1].ack == 0 })
	}
}

// Acknowledge records that reads which begin from now on must show these versions, or later ones.
func (l *Ledger) Acknowledge(events ...Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, event := range events {
		versions := *l.byID[event.ID]
		if versions[event.Version-1].ack != 0 {
			if again := l.resent[event.ID]; again != nil {
				again.unacknowledged--
				again.lastAck = l.acks
			}
			continue
		}
		l.acks++
		versions[event.Version-1].ack = l.acks
		versions[event.Version-1].ackTime = time.Now()
		if event.Version > 1 {
			l.superseded = append(l.superseded, versions[event.Version-2].Event)
		}
	}
}

// Mark returns the present moment. Take it before a read begins.
func (l *Ledger) Mark() Mark {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.acks
}

// Acknowledged returns how many versions have been acknowledged.
func (l *Ledger) Acknowledged() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return int(l.acks) - l.answers
}

// MayExpire excuses reads that miss events older than a time. The zero time excuses none.
func (l *Ledger) MayExpire(before time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.horizon = before
}

// originals returns the first versions of the last events, at most count of them.
func (l *Ledger) originals(count int) (events []Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, versions := range l.events[max(0, len(l.events)-count):] {
		events = append(events, (*versions)[0].Event)
	}
	return events
}

// Judge returns what is wrong with a whole list, as a read that began at a mark gave it.
func (l *Ledger) Judge(list List, began Mark, answer []Event) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var faults []error
	shown := make(map[string][]Event, len(answer))
	for i, event := range answer {
		event.Time = instant(event.Time)
		if !l.excuse(list, began, event) {
			shown[event.ID] = append(shown[event.ID], event)
		}
		if versions := l.byID[event.ID]; versions == nil {
			faults = append(faults, fmt.Errorf("never sent: %+v", event))
		} else if !versions.belongsIn(list) {
			faults = append(faults, fmt.Errorf("stale or altered: %+v never belonged in this list", event))
		} else if l.standingOf(*versions, began) == erased {
			faults = append(faults, fmt.Errorf("resurrected: %+v was erased", event))
		}
		if i > 0 && list != everything && event.Time.After(answer[i-1].Time) {
			faults = append(faults, fmt.Errorf("out of order: %+v", event))
		}
	}
	for _, versions := range l.byList[list] {
		first := (*versions)[0]
		mayBeGone := first.Time.Before(l.horizon) || l.standingOf(*versions, began) != untouched
		if err := versions.judge(list, began, shown[first.ID], mayBeGone); err != nil {
			faults = append(faults, err)
		}
	}
	if len(faults) == 0 {
		return nil
	}
	return fmt.Errorf("%d faults in %d events, among them:\n%w", len(faults), len(answer), errors.Join(faults[:min(len(faults), 5)]...))
}

func (versions lineage) judge(list List, began Mark, shown []Event, mayBeGone bool) error {
	// A read may show the last version that was acknowledged before it, or any later one.
	allowed, acknowledged := versions, false
	for i, v := range versions {
		if v.ack != 0 && v.ack <= began {
			allowed, acknowledged = versions[i:], true
		}
	}
	// A correction that changes the time moves the event within the list, so while it is under way a reader
	// can pass both places, or neither.
	moving := slices.ContainsFunc(allowed, func(v version) bool { return !v.Time.Equal(allowed[0].Time) })
	for i, event := range shown {
		if event.Version < allowed[0].Version {
			return fmt.Errorf("resurrected: %+v is stale, want one of %+v", event, allowed)
		}
		if !event.shownIn(list) || !slices.ContainsFunc(allowed, func(v version) bool { return v.Event == event }) {
			return fmt.Errorf("stale or altered: %+v, want one of %+v", event, allowed)
		}
		if slices.ContainsFunc(shown[:i], func(earlier Event) bool { return earlier.Time.Equal(event.Time) }) {
			return fmt.Errorf("doubled: %+v", shown)
		}
	}
	mayLack := !acknowledged || mayBeGone || moving || slices.ContainsFunc(allowed, func(v version) bool { return !v.shownIn(list) })
	if len(shown) == 0 && !mayLack {
		return fmt.Errorf("lost: %+v", allowed)
	}
	return nil
}
