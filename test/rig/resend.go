//go:build linux

package rig

import (
	"math/rand/v2"
	"time"
)

const (
	resendEvery = 5 // batches
	// resendCopies go to consecutive partitions, so that they reach another tracker than the correction did.
	resendCopies = 2
)

// StartResending has the producer also send versions again that a correction or a retraction has replaced.
// None may show once it is acknowledged.
func (t *Traffic) StartResending() {
	t.producing.Go(func() {
		t.every(t.untilStopped, func(round int) {
			if round%resendEvery != 0 {
				return
			}
			if event, ok := t.site.Ledger.replaced(); ok {
				for range resendCopies {
					t.Send(event)
				}
			}
		})
	})
}

// replaced picks a version whose successor is acknowledged. Half of the first versions come without their time, as from
// a producer that leaves it to Kafka. After an erasure that would be a new event, so users who may be erased send none.
func (l *Ledger) replaced() (Event, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.superseded) == 0 {
		return Event{}, false
	}
	const recent = 4
	candidates := l.superseded
	if rand.IntN(2) == 0 {
		candidates = candidates[max(0, len(candidates)-recent):]
	}
	event := candidates[rand.IntN(len(candidates))]
	if event.Version == 1 && !l.mayErase(event.UserID) && rand.IntN(2) == 0 {
		event.Time = time.Time{}
	}
	if l.resent[event.ID] == nil {
		l.resent[event.ID] = &resending{}
	}
	l.resent[event.ID].unacknowledged += resendCopies
	return event, true
}
