package phase_test

import (
	"strconv"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

// lease does not exist while its beat is 0.
type lease struct {
	beat   int64
	report phase.Report
}

// The places where a lease may lie.
const (
	onControl = iota
	onStandby
)

// tracker follows control.Member and composite.Store.
type tracker struct {
	*world
	process
	id         int
	name       string
	leaseState phase.LeaseState
	plan       composite.Plan
	beats      int64
	// It cannot reach the control server until then.
	cutOffUntil time.Duration
}

var siteKeys = site.Keys()

func (w *world) join() {
	t := &tracker{world: w, id: len(w.trackers), name: strconv.Itoa(len(w.trackers))}
	w.trackers = append(w.trackers, t)
	for place := range w.leases {
		w.leases[place] = append(w.leases[place], lease{})
	}
	w.repeat(&t.process, t.heartbeat)
	w.repeat(&t.process, t.write)
	w.repeat(&t.process, t.read)
}

func (t *tracker) heartbeat() {
	t.beats++
	start, renewed := t.now(), lease{t.beats, phase.Report{Instance: t.name, Generation: t.leaseState.Generation(), Erasures: t.leaseState.Erasures(), Parts: siteKeys}}
	place := onControl
	if t.elapsed < t.cutOffUntil {
		place = onStandby
	}
	if place == onStandby && !t.leaseState.State().AllowsStandby() {
		t.sleep(time.Second)
		return
	}
	if t.oneIn(t.oneSlowIn) {
		old := t.leases[place][t.id].beat
		t.later(func() {
			if t.leases[place][t.id].beat == old {
				t.leases[place][t.id] = renewed
			}
		})
		t.sleep(phase.LeaseTime)
		return
	}
	t.step()
	t.leases[place][t.id] = renewed
	if place == onControl {
		t.renewOnControl(start)
	} else {
		t.renewOnStandby(start)
	}
	state := t.leaseState.State()
	t.plan = state.Plan(t.name)
	t.probe()
	if renewed.report.Generation == state.Generation && renewed.report.Erasures == state.Erasures {
		t.sleep(time.Second)
	}
}

func (t *tracker) renewOnControl(start time.Time) {
	t.step()
	state := t.state
	t.step()
	if err := t.leaseState.Renew(state, start, t.now()); err != nil {
		panic(err)
	}
	t.leases[onStandby][t.id] = lease{}
	// Histories spend little time at the top, so the outages that matter there are made more likely.
	if state.AllowsStandby() && t.oneIn(6) {
		t.cutOffUntil = t.elapsed + t.upTo(historyLength/2)
	}
}

func (t *tracker) renewOnStandby(start time.Time) {
	t.step()
	backup := t.backup
	t.step()
	if !t.leaseState.RenewStandby(backup, start, t.now()) {
		t.saw["the way back ended a lease in Cassandra"] = true
	}
}

// attempt reports whether work succeeded and may be acknowledged.
func (t *tracker) attempt(work func(composite.Plan) bool) bool {
	ticket, err := t.leaseState.Begin(t.now())
	if err != nil {
		return false
	}
	succeeded := work(t.plan)
	t.step()
	if t.leaseState.End(ticket, t.now()) != nil && t.dropped != leaseCheck {
		t.saw["a broken lease stopped an acknowledgement"] = true
		return false
	}
	return succeeded
}

// write delivers the event that is due now, so that a history's 64 are spread over its length.
func (t *tracker) write() {
	t.sleep(3 * time.Second)
	event := eventSet(1) << (64 * t.elapsed / historyLength)
	if len(t.segments) > 0 && t.oneIn(4) { // Kafka delivers again
		event |= t.segments[len(t.segments)-1]
	}
	stored := t.attempt(func(plan composite.Plan) bool {
		event &^= t.erasedBy(t.leaseState.State().Erasures)
		newFirst := plan.WriteNew && t.oneIn(2)
		inNew := newFirst && t.put(composite.New, event)
		if plan.WriteOld && !t.put(composite.Old, event) {
			return false
		}
		if !plan.WriteNew || inNew || (!newFirst && t.put(composite.New, event)) {
			return true
		}
		if plan.Owe {
			t.step()
			t.debt |= event
		}
		return plan.Owe
	})
	if stored {
		t.showed(event & t.hidden)
		t.acknowledged |= event
		if t.leases[onControl][t.id].beat == 0 {
			t.saw["a write was acknowledged without the control server"] = true
		}
		t.probe()
	}
}

// read takes its time, unlike those of probe.
func (t *tracker) read() {
	t.sleep(10 * time.Second)
	var missed, shown eventSet
	before := t.acknowledged
	if t.attempt(func(plan composite.Plan) bool {
		shown = (t.stores[composite.Old] | t.stores[composite.New]) &^ t.erasedBy(t.leaseState.State().Erasures)
		t.step()
		missed = t.missed(plan, before)
		return true
	}) {
		t.served(missed)
		t.showed(shown & t.hidden)
	}
}
