package phase_test

import (
	"strconv"
	"time"

	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

// lease does not exist while its beat is 0.
type lease struct {
	beat   int64
	report phase.Report
}

// tracker follows control.Member and composite.Store.
type tracker struct {
	*world
	process
	id     int
	name   string
	tenure phase.Tenure
	plan   composite.Plan
	beats  int64
}

var siteKeys = site.Keys()

func (w *world) join() {
	t := &tracker{world: w, id: len(w.trackers), name: strconv.Itoa(len(w.trackers))}
	w.trackers, w.leases = append(w.trackers, t), append(w.leases, lease{})
	w.repeat(&t.process, t.heartbeat)
	w.repeat(&t.process, t.write)
	w.repeat(&t.process, t.read)
}

func (t *tracker) heartbeat() {
	t.beats++
	start, renewed := t.now(), lease{t.beats, phase.Report{Instance: t.name, Flags: t.tenure.Flags(), Parts: siteKeys}}
	if t.oneIn(t.oneSlowIn) {
		old := t.leases[t.id].beat
		t.later(func() {
			if t.leases[t.id].beat == old {
				t.leases[t.id] = renewed
			}
		})
		t.sleep(phase.LeaseTime)
		return
	}
	t.step()
	t.leases[t.id] = renewed
	t.step()
	state := t.state
	t.step()
	if err := t.tenure.Renew(state, start, t.now()); err != nil {
		panic(err)
	}
	t.plan = state.Plan(t.name)
	t.probe()
	if renewed.report.Flags == state.Flags {
		t.sleep(time.Second)
	}
}

// attempt reports whether work succeeded and may be acknowledged.
func (t *tracker) attempt(work func(composite.Plan) bool) bool {
	ticket, err := t.tenure.Begin(t.now())
	if err != nil {
		return false
	}
	succeeded := work(t.plan)
	t.step()
	if t.tenure.End(ticket, t.now()) != nil && t.dropped != leaseCheck {
		t.saw["a broken lease stopped an acknowledgement"] = true
		return false
	}
	return succeeded
}

// write delivers the event that is due now, so that a history's 64 are spread over its length.
func (t *tracker) write() {
	t.sleep(3 * time.Second)
	event := eventSet(1) << (64 * t.elapsed / historyLength)
	stored := t.attempt(func(plan composite.Plan) bool {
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
		t.acknowledged |= event
		t.probe()
	}
}

// read takes its time, unlike those of probe.
func (t *tracker) read() {
	t.sleep(10 * time.Second)
	var missed eventSet
	before := t.acknowledged
	if t.attempt(func(plan composite.Plan) bool {
		t.step()
		missed = t.missed(plan, before)
		return true
	}) {
		t.served(missed)
	}
}
