package phase_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

const (
	histories     = 10_000
	historyLength = 30 * time.Second
)

// rule names one that a simulation may drop, by what it passes to the real code or restores afterwards.
type rule string

const (
	barrier        rule = "1 barrier"
	leaseCheck     rule = "2 lease check"
	completeness   rule = "3 completeness gate"
	debtGate       rule = "3 debt gate"
	reset          rule = "4 reset"
	epoch          rule = "5 epoch"
	standbyBarrier rule = "6 the barrier counts leases in Cassandra"
	erasureBarrier rule = "7 an erasure awaits the trackers"
	lateWrites     rule = "7 a job looks at the list again after its write"
)

// eventSet has one bit for each event of a history.
type eventSet uint64

// world is one history: the control table, the two stores, and all that works on them.
type world struct {
	scheduler
	dropped rule

	state         phase.State
	backup        phase.State // in Cassandra
	leases        [2][]lease  // by place and tracker
	debt, claimed eventSet

	stores       [2]eventSet
	acknowledged eventSet
	erasures
	// Cassandra fails every write until then.
	downUntil time.Duration
	// A blind verifier finds no difference, so that it cannot cover for a broken rule.
	blindVerifier bool

	trackers  []*tracker
	reached   [phase.Cassandra + 1]bool
	saw       map[string]bool
	violation string
}

func simulate(seed uint64, dropped rule) *world {
	w := &world{scheduler: scheduler{Rand: rand.New(rand.NewPCG(seed, 0))}, dropped: dropped, saw: map[string]bool{}}
	w.oneSlowIn, w.blindVerifier = 10<<w.IntN(8), w.oneIn(2)
	w.state = fresh()
	for range 2 + w.IntN(2) {
		w.join()
	}
	for range 2 {
		w.repeat(&process{}, (&operator{world: w, sightings: map[[2]int]seenBeat{}}).work)
	}
	w.repeat(&process{}, w.payDebt)
	w.repeat(&process{}, w.disturb)
	if seed%2 == 1 {
		w.repeat(&process{}, (&operator{world: w, sightings: map[[2]int]seenBeat{}}).erase)
	}
	w.run(historyLength)
	return w
}

// disturb pauses or replaces a tracker, or takes Cassandra down.
func (w *world) disturb() {
	w.sleep(historyLength / 2)
	switch victim := w.trackers[w.IntN(len(w.trackers))]; w.IntN(4) {
	case 0:
		victim.pausedUntil = max(victim.pausedUntil, w.elapsed+w.upTo(3*phase.LeaseTime))
	case 1:
		victim.pausedUntil = 2 * historyLength
		w.sleep(phase.LeaseTime)
		w.join()
	default:
		w.downUntil = w.elapsed + w.upTo(5*time.Second)
	}
}

func (w *world) payDebt() {
	w.sleep(4 * time.Second)
	if w.debt|w.claimed == 0 || !w.state.Rung.Writes(composite.Old) || !w.state.Rung.Writes(composite.New) {
		return
	}
	w.step()
	w.claimed, w.debt = w.claimed|w.debt, 0
	w.step()
	if w.putAsJob(composite.New, w.stores[composite.Old]&w.claimed) {
		w.step()
		w.claimed, w.saw["a debt was paid"] = 0, true
	}
}

// put reports whether the write succeeded. One that failed may land all the same.
func (w *world) put(side composite.Side, rows eventSet) bool {
	w.step()
	if !w.oneIn(20) && (side == composite.Old || w.elapsed >= w.downUntil) {
		w.stores[side] |= rows
		return true
	}
	if w.oneIn(3) {
		w.later(func() { w.stores[side], w.saw["a write landed late"] = w.stores[side]|rows, true })
	}
	return false
}

// missed returns those of the events that some read under the plan would not find now.
func (w *world) missed(plan composite.Plan, events eventSet) (missed eventSet) {
	events &^= w.erasedBy(w.state.Erasures)
	if plan.ReadPercent < 100 || plan.Fallback {
		missed |= events &^ w.stores[composite.Old]
	}
	if plan.ReadPercent > 0 {
		missed |= events &^ w.stores[composite.New]
	}
	return missed
}

// probe tries every read that could be served at this instant.
func (w *world) probe() {
	for _, t := range w.trackers {
		if t.leaseState.Valid(w.now()) {
			t.served(w.missed(t.plan, w.acknowledged))
			t.showed(w.hidden &^ w.erasedBy(t.leaseState.State().Erasures))
		}
	}
}

func (t *tracker) served(missed eventSet) {
	if missed != 0 && t.violation == "" {
		t.violation = fmt.Sprintf("after %s, in %s, tracker %s missed the events %b", t.elapsed, t.state.Position, t.name, missed)
	}
}

func TestNoReadMissesAnAcknowledgedWrite(t *testing.T) {
	counts := map[string]int{}
	for seed := range uint64(histories) {
		w := simulate(seed, "")
		if w.violation != "" {
			t.Fatalf("seed %d: %s", seed, w.violation)
		}
		for what := range w.saw {
			counts[what]++
		}
	}
	wanted := []string{
		"a debt was paid", "a write landed late", "a lease was removed", "a broken lease stopped an acknowledgement",
		"an operator lost a compare-and-set", "an epoch voided a job", "a verification differed", "the keyspace was recreated",
		"a round trip to cassandra and back",
	}
	wanted = append(wanted, "a write was acknowledged without the control server", "the way back ended a lease in Cassandra")
	wanted = append(wanted, "an erasure was answered", "an erasure waited for a tracker", "a job took back a late write", "a move overlapped an erasure")
	for rung := range phase.Cassandra {
		wanted = append(wanted, stepName(rung, rung+1), stepName(rung+1, rung))
	}
	for _, what := range wanted {
		t.Logf("%5d histories: %s", counts[what], what)
		if counts[what] < histories/100 {
			t.Errorf("too few histories had this: %s", what)
		}
	}
}

func stepName(from, to phase.Rung) string { return fmt.Sprintf("a step from rung %d to %d", from, to) }

func TestDroppingAnyRuleLosesARead(t *testing.T) {
	for _, dropped := range []rule{barrier, leaseCheck, completeness, debtGate, reset, epoch, standbyBarrier, erasureBarrier, lateWrites} {
		t.Run(string(dropped), func(t *testing.T) {
			for seed := range uint64(histories) {
				if w := simulate(seed, dropped); w.violation != "" {
					t.Logf("seed %d: %s", seed, w.violation)
					return
				}
			}
			t.Error("no history failed")
		})
	}
}
