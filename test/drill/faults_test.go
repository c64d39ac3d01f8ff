//go:build linux

package drill

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// injector starts a fault, and returns the function that ends it.
type injector func(*drill, fault) (end func())

// kind is a kind of fault.
type kind struct {
	name string
	// weight is how often it is drawn after its first time.
	weight int
	inject injector
	// costly keeps it out of the short drill: it restarts a server, or needs three of one, much time or a build of its own.
	costly bool
	// fits, if set, limits it to some stages.
	fits func(stage) bool
	// tidy, if set, runs once the site has recovered.
	tidy func(*drill, fault)
	// ofFollower makes the shop's changes in Cassandra a part of recovery, unless it leavesGap for tidy to repair.
	ofFollower, leavesGap bool
	// erases says that it starts an erasure of its own.
	erases bool
}

const year = 365 * day

func kinds() []kind {
	backfillJob, verifyJob := func(s stage) string { return s.backfill }, func(s stage) string { return s.verify }
	all := []kind{
		{name: "tracker killed", weight: 16, inject: replaceTracker((*rig.Tracker).Kill)},
		{name: "tracker frozen", weight: 32, inject: freezeTracker},
		{name: "rebalance: one leaves", weight: 20, inject: replaceTracker((*rig.Tracker).Stop)},
		{name: "rebalance: one joins", weight: 20, inject: func(d *drill, _ fault) func() { return d.startTracker("guest").Stop }},
		{name: "clock jumps forward", weight: 20, costly: true, inject: jumpClock(5 * year)},
		{name: "clock jumps back", weight: 20, costly: true, inject: jumpClock(-5 * year)},
		workerKind("backfill killed", backfillJob, syscall.SIGKILL),
		workerKind("backfill frozen", backfillJob, syscall.SIGSTOP),
		workerKind("verifier killed", verifyJob, syscall.SIGKILL),
		workerKind("verifier frozen", verifyJob, syscall.SIGSTOP),
		{name: "Kafka killed", costly: true, inject: killKafka},
		{name: "Kafka frozen", weight: 12, inject: interrupt("pause", "resume", brokers()...)},
		{name: "Cassandra frozen", weight: 16, inject: interrupt("pause", "resume", nodes()...)},
		{name: "Cassandra killed", costly: true, inject: interrupt("kill", "start", nodes()...)},
		{name: "Cassandra node frozen", weight: 16, costly: true, inject: func(d *drill, f fault) func() {
			return interrupt("pause", "resume", f.node())(d, f)
		}},
		// The site has to recover without the node.
		{name: "Cassandra node lost", weight: 1, costly: true,
			inject: func(d *drill, f fault) func() { d.servers.Do("kill " + f.node()); return func() {} },
			tidy:   func(d *drill, f fault) { d.servers.Do("start " + f.node()) }},
	}
	all = append(all, networkKinds("Kafka", brokers()...)...)
	all = append(all, failoverKinds("leader", leader)...)
	all = append(all, failoverKinds("coordinator", coordinator)...)
	all = append(all, enduredKinds()...)
	all = append(all, followerKinds()...)
	all = append(all, erasureKinds()...)
	all = append(all, networkKinds("Cassandra", nodes()...)...)
	all = append(all, mysqlKinds("control MySQL", "mysql1")...)
	return append(all, mysqlKinds("other MySQL", "mysql2")...)
}

func networkKinds(label string, servers ...string) []kind {
	return []kind{
		{name: label + " slow", weight: 10, inject: impair(slow, servers...)},
		{name: label + " cut off", weight: 10, inject: impair(cut, servers...)},
		{name: label + " half-open", weight: 5, inject: impair(halfOpen, servers...)},
	}
}

func impair(state link, servers ...string) injector {
	return func(d *drill, _ fault) func() {
		set := func(state link) {
			for _, name := range servers {
				d.proxies[name].set(state)
			}
		}
		set(state)
		return func() { set(healthy) }
	}
}

func mysqlKinds(label, server string) []kind {
	return append(networkKinds(label, server),
		kind{name: label + " killed", weight: 3, costly: true, inject: interrupt("kill", "start", server)},
		kind{name: label + " frozen", weight: 12, inject: interrupt("pause", "resume", server)},
		kind{name: label + " full", weight: 4, inject: func(d *drill, _ fault) func() { return d.fill(server) }},
		kind{name: label + " read-only", weight: 10, inject: func(d *drill, _ fault) func() {
			must(d.T, d.sql(server, "SET GLOBAL super_read_only = ON"))
			return func() { must(d.T, d.sql(server, "SET GLOBAL read_only = OFF")) }
		}},
	)
}

func (f fault) node() string { return nodes()[f.victim%len(nodes())] }

func (d *drill) victim(f fault) *rig.Tracker { return d.Trackers()[f.victim%len(d.Trackers())] }

func interrupt(begin, end string, servers ...string) injector {
	return func(d *drill, _ fault) func() {
		d.servers.Do(begin + " " + strings.Join(servers, " "))
		return func() { d.servers.Do(end + " " + strings.Join(servers, " ")) }
	}
}

func replaceTracker(remove func(*rig.Tracker)) injector {
	return func(d *drill, f fault) func() {
		tracker := d.victim(f)
		remove(tracker)
		return func() { d.startTracker(tracker.Name) }
	}
}

func freezeTracker(d *drill, f fault) func() {
	tracker := d.victim(f)
	tracker.Freeze()
	return tracker.Thaw
}

func jumpClock(by time.Duration) injector {
	return func(d *drill, f fault) func() {
		tracker := d.victim(f)
		d.setClock(tracker.Name, by)
		return func() { d.setClock(tracker.Name, 0) }
	}
}

// workerKind signals a job that is throttled so as to be under way. The next run of the job has to finish it.
func workerKind(name string, job func(stage) string, signal syscall.Signal) kind {
	return kind{
		name: name, weight: 6,
		fits: func(s stage) bool { return job(s) != "" },
		inject: func(d *drill, f fault) func() {
			file := filepath.Join(d.scratch, "worker.pid")
			must(d.T, os.WriteFile(file, nil, 0o600))
			d.worker = d.Start(fmt.Sprintf(`sh -c 'echo $$ >"$0"; exec %s --rate 20' '%s'`, job(f.stage), file))
			var pid int
			testenv.Await(d.T, "the worker to start", func() bool {
				text, _ := os.ReadFile(file)
				pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
				return pid > 0
			})
			time.Sleep(time.Second)
			if d.worker.Ended() {
				d.T.Fatalf("the worker ended before its fault: %+v", d.worker.Wait())
			}
			must(d.T, syscall.Kill(pid, signal))
			return func() {
				if signal == syscall.SIGSTOP {
					must(d.T, syscall.Kill(pid, syscall.SIGCONT))
				}
			}
		},
		tidy: func(d *drill, _ fault) {
			if !d.worker.Ended() {
				d.worker.Kill()
			}
		},
	}
}

// fill uses up a server's tablespace, whose size is fixed, with ever smaller rows.
func (d *drill) fill(server string) (free func()) {
	const errTableFull = 1114
	must(d.T, d.sql(server, "CREATE DATABASE ballast"))
	must(d.T, d.sql(server, "CREATE TABLE ballast.weights (weight LONGBLOB)"))
	for _, size := range []int{4 << 20, 256 << 10, 6 << 10} {
		var err error
		for err == nil {
			err = d.sql(server, fmt.Sprintf("INSERT INTO ballast.weights VALUES (REPEAT('x', %d))", size))
		}
		if !errors.Is(err, &mysql.MySQLError{Number: errTableFull}) {
			d.T.Fatalf("filling %s: %v", server, err)
		}
	}
	return func() { must(d.T, d.sql(server, "DROP DATABASE ballast")) }
}
