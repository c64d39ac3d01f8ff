//go:build linux

package drill

import (
	"fmt"
	"net/http"
	"time"

	"github.com/crossfade/crossfade/test/rig"
)

// pastLease is how long an outage must last to show whether trackers keep their leases through it.
const pastLease = 6 * time.Second

// enduredKinds are the faults under which the site must go on working. Each lasts until it has shown that.
func enduredKinds() []kind {
	inCassandra := func(s stage) bool { return s.phase == "cassandra" }
	writesMySQL := func(s stage) bool { return s.phase != "cassandra" && s.phase != "" }
	return []kind{
		{name: "MySQL at 1 MB/s", costly: true, fits: writesMySQL, inject: drainThroughNarrowLink(900, "mysql1", "mysql2")},
		{name: "Cassandra at 1 MB/s", costly: true, fits: inCassandra, inject: drainThroughNarrowLink(400, nodes()...)},
		{name: "other MySQL lost", weight: 1, costly: true, fits: writesMySQL, inject: writeWithoutOtherMySQL},
		{name: "control MySQL lost", costly: true, fits: inCassandra, inject: serveThrough(interrupt("pause", "resume", "mysql1"))},
		{name: "all MySQL lost", costly: true, fits: inCassandra, inject: serveThrough(interrupt("kill", "start", "mysql1", "mysql2"))},
	}
}

// drainThroughNarrowLink gives one tracker a backlog that takes longer to cross the link than one attempt to write may last.
// Cassandra needs fewer events for that, since each of its index entries holds a copy.
func drainThroughNarrowLink(count int, servers ...string) injector {
	const bytes = 14_000
	return func(d *drill, f fault) func() {
		widen := impair(narrow, servers...)(d, f)
		backlog := make([]rig.Event, count)
		for i := range backlog {
			backlog[i] = d.Ledger.NewLarge(fmt.Sprint("large-", i%8), time.Now(), bytes)
		}
		reconnect := impair(cut, brokers()...)(d, f)
		d.SendToOnePartition(backlog...)
		reconnect()
		d.Settle()
		return widen
	}
}

// writeWithoutOtherMySQL sees corrections acknowledged whose earlier versions may lie on a server that is down.
func writeWithoutOtherMySQL(d *drill, f fault) func() {
	restart := interrupt("kill", "start", "mysql2")(d, f)
	time.Sleep(2 * time.Second) // for several corrections
	d.awaitWrites()
	return restart
}

// serveThrough needs every read to be answered during an outage, writes to go on, and a tracker to start.
func serveThrough(outage injector) injector {
	return func(d *drill, f fault) func() {
		end := outage(d, f)
		for began := time.Now(); time.Since(began) < pastLease; time.Sleep(100 * time.Millisecond) {
			for _, tracker := range d.Trackers() {
				if page := tracker.Page(rig.History(rig.User(0)), 1, ""); page.Code != http.StatusOK {
					d.T.Fatalf("%s into the outage, tracker %s answered %s", time.Since(began), tracker.Name, page.Response)
				}
			}
		}
		d.awaitRecovery()
		replaceTracker((*rig.Tracker).Stop)(d, f)()
		d.awaitRecovery()
		return end
	}
}
