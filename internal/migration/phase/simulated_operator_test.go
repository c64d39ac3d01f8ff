package phase_test

import (
	"errors"
	"math/bits"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

// operator follows control.Control and reconcile.Worker.
type operator struct {
	*world
	sightings map[[2]int]seenBeat // by place and tracker
}

type seenBeat struct {
	beat int64
	at   time.Duration
}

// work mostly pushes on to Cassandra, or back once the site has been there, and sometimes gets in the other's way.
func (o *operator) work() {
	o.sleep(time.Second)
	switch o.IntN(12) {
	case 0:
		_ = o.move(phase.At(phase.Rung(o.IntN(len(o.reached)))))
	case 1:
		_ = o.move(phase.Position{Rung: phase.SomeReads, Percent: 1 + o.IntN(100), Instances: []string{"0", "1"}[:o.IntN(3)]})
	case 2:
		o.backfill(composite.Side(o.IntN(2)))
	case 3:
		if o.oneIn(2) {
			o.recreateKeyspace()
		}
	default:
		o.pushOn()
	}
}

// pushOn does what each refusal says comes next.
func (o *operator) pushOn() {
	goal, near, side := phase.Cassandra, phase.DualWrite, composite.New
	if o.reached[phase.Cassandra] {
		goal, near, side = phase.MySQL, phase.AllReads, composite.Old
	}
	for range 4 {
		var refusal *phase.Refusal
		if !errors.As(o.move(phase.At(goal)), &refusal) {
			return
		}
		switch blocker := refusal.Blockers[0]; {
		case blocker.Gate == phase.GateVerify:
			o.verify()
		case blocker.Gate != phase.GateBackfill:
			return
		case !o.state.Rung.Writes(side):
			_ = o.move(phase.At(near))
		default:
			o.backfill(side)
		}
	}
}

// reports is what a job waits for: the leases in Cassandra, where the state calls for them, and then the others.
func (o *operator) reports(state phase.State) (reports []phase.Report) {
	if state.CountsStandby() && o.dropped != standbyBarrier {
		o.step()
		if state.Supersedes(o.backup) {
			o.backup = state
		}
		reports = o.reportsIn(onStandby)
	}
	return append(reports, o.reportsIn(onControl)...)
}

// reportsIn reads the leases in one place, and removes those that it has watched stand still for too long.
func (o *operator) reportsIn(place int) (reports []phase.Report) {
	start := o.elapsed
	o.step()
	for id, l := range append([]lease(nil), o.leases[place]...) {
		if seen := o.sightings[[2]int{place, id}]; seen.beat != l.beat {
			o.sightings[[2]int{place, id}] = seenBeat{l.beat, o.elapsed}
		} else if l.beat != 0 && start-seen.at > phase.LeaseTime {
			o.step()
			if o.leases[place][id].beat == l.beat {
				o.leases[place][id], o.saw["a lease was removed"] = lease{}, true
				continue
			}
		}
		if l.beat != 0 && o.dropped != barrier {
			reports = append(reports, l.report)
		}
	}
	return reports
}

func (o *operator) load() phase.State {
	o.step()
	return o.state
}

var errNoChange = errors.New("nothing to change")

// update applies a rule by compare-and-set.
func (o *operator) update(apply func(phase.State) (phase.State, error)) error {
	for {
		before := o.load()
		next, err := apply(before)
		if err != nil {
			return err
		}
		o.step()
		if o.state.OnlyErasedSince(before) {
			before, next.Revision, next.Erasures = o.state, o.state.Revision, o.state.Erasures
			o.saw["a move overlapped an erasure"] = true
		}
		if o.state.Revision == before.Revision {
			o.store(next)
			return nil
		}
		o.saw["an operator lost a compare-and-set"] = true
	}
}

func (w *world) store(next phase.State) {
	if next.Rung != w.state.Rung {
		w.saw[stepName(w.state.Rung, next.Rung)], w.reached[next.Rung] = true, true
	}
	if next.Rung == phase.MySQL && w.reached[phase.Cassandra] {
		w.saw["a round trip to cassandra and back"], w.reached[phase.Cassandra] = true, false
	}
	w.state = next
	w.state.Revision++
}

// patiently repeats a request while trackers are behind.
func (o *operator) patiently(request func() error) error {
	for {
		var refusal *phase.Refusal
		if err := request(); !errors.As(err, &refusal) || !refusal.Only(phase.GateTrackers) {
			return err
		}
		o.sleep(time.Second)
	}
}

func (o *operator) move(to phase.Position) error {
	move := phase.Move{To: to}
	if o.dropped == completeness {
		move.Override = []phase.Gate{phase.GateBackfill, phase.GateVerify}
	}
	step := func(state phase.State) (phase.State, error) {
		if state.Equal(to) {
			return state, errNoChange
		}
		facts := phase.Facts{Reports: o.reportsIn(onControl)}
		o.step()
		if o.dropped != debtGate {
			facts.Debt = int64(bits.OnesCount64(uint64(o.debt | o.claimed)))
		}
		next, err := state.Step(move, facts, o.now())
		if o.dropped == reset {
			next.MySQL, next.Cassandra = state.MySQL, state.Cassandra
		}
		return next, err
	}
	for {
		if err := o.patiently(func() error { return o.update(step) }); err != nil {
			return err
		}
	}
}

// job gets a token, does the work and records it.
func (o *operator) job(start func(phase.State, []phase.Report) (phase.FencingToken, error), work func(phase.FencingToken) bool,
	record func(phase.State, phase.FencingToken) (phase.State, error),
) {
	var token phase.FencingToken
	err := o.patiently(func() (err error) {
		state := o.load()
		token, err = start(state, o.reports(state))
		return err
	})
	if err != nil || !work(token) {
		return
	}
	o.sleep(time.Second << o.IntN(3))
	err = o.update(func(state phase.State) (phase.State, error) {
		if o.dropped == epoch {
			token.Epoch = state.Epoch
		}
		return record(state, token)
	})
	if err != nil {
		o.saw["an epoch voided a job"] = true
	}
}

func (o *operator) backfill(target composite.Side) {
	o.job(func(state phase.State, reports []phase.Report) (phase.FencingToken, error) {
		return state.StartBackfill(target, reports)
	}, func(w phase.FencingToken) bool {
		o.step()
		return o.putAsJob(w.Target, o.stores[w.Source])
	}, func(state phase.State, w phase.FencingToken) (phase.State, error) {
		return state.RecordBackfill(w, o.now())
	})
}

func (o *operator) verify() {
	var right bool
	o.job(phase.State.StartVerify, func(w phase.FencingToken) bool {
		o.step()
		source := o.stores[w.Source]
		o.step()
		right = o.blindVerifier || source&^o.stores[w.Target]&^o.erasedBy(o.state.Erasures) == 0
		if !right {
			o.saw["a verification differed"] = true
			o.putAsJob(w.Target, source)
		}
		return true
	}, func(state phase.State, w phase.FencingToken) (phase.State, error) {
		var wrong [2]bool
		wrong[w.Target] = !right
		return state.RecordVerdict(w, wrong, o.now())
	})
}

// recreateKeyspace empties Cassandra and records that in one step, while nobody reads it: no rule can save a read
// from a store that is emptied under it.
func (o *operator) recreateKeyspace() {
	if state := o.load(); state.Rung == phase.DualWrite {
		next, _, err := state.Reconfigure(site, []phase.Part{keyspace}, o.now())
		if err != nil {
			panic(err)
		}
		o.stores[composite.New], o.saw["the keyspace was recreated"] = 0, true
		o.store(next)
	}
}
