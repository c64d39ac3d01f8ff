//go:build linux

package rig

import "time"

// Lag describes the answers that showed a replaced version, and were excused.
type Lag struct {
	// Corrections counts the versions that showed after their successor was acknowledged, and Longest is how long after.
	Corrections int
	Longest     time.Duration
	// Resends counts those that showed while they were being stored again.
	Resends int
}

// resending follows the copies of an event's replaced versions that are sent again.
type resending struct {
	unacknowledged int
	lastAck        Mark
}

// MayLag excuses a replaced version for some time after its successor was acknowledged. During an outage a correction
// is acknowledged without the read that hides it.
func (l *Ledger) MayLag(limit time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lagLimit = limit
}

// Lag returns what has been excused so far.
func (l *Ledger) Lag() Lag {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lag
}

// excuse reports whether a read may show a version although its successor was acknowledged before. It needs l.mu.
func (l *Ledger) excuse(list List, began Mark, event Event) bool {
	versions := l.byID[event.ID]
	if versions == nil || event.Version < 1 || event.Version >= len(*versions) || !event.shownIn(list) {
		return false
	}
	sent, successor := (*versions)[event.Version-1], (*versions)[event.Version]
	if successor.ack == 0 || successor.ack > began {
		return false // it needs no excuse
	}
	if since := time.Since(successor.ackTime); event == sent.Event && since < l.lagLimit {
		l.lag.Corrections++
		l.lag.Longest = max(l.lag.Longest, since)
		return true
	}
	if again := l.resent[event.ID]; again != nil && event != sent.Event && (again.unacknowledged > 0 || again.lastAck >= began) {
		l.lag.Resends++
		return true
	}
	return false
}
