package phase_test

import (
	"fmt"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

// erasures is the list of erased users, and what has become of their events.
type erasures struct {
	segments []eventSet
	// hidden holds the events whose erasure was answered, and removed those that the eraser has deleted.
	hidden, removed eventSet
}

// erasedBy returns the events that a list of some length covers.
func (e *erasures) erasedBy(length int) (erased eventSet) {
	for _, segment := range e.segments[:length] {
		erased |= segment
	}
	return erased
}

// erase follows control.Erasures and the eraser. A world has one such operator at most.
func (o *operator) erase() {
	o.sleep(8 * time.Second)
	segment := o.acknowledged & eventSet(o.Uint64())
	o.segments = append(o.segments, segment)
	length := len(o.segments)
	_ = o.update(func(state phase.State) (phase.State, error) {
		state.Erasures = length
		return state, nil
	})
	_ = o.patiently(func() error {
		err := phase.RequireErasures(length, o.reports(o.load()))
		if err == nil || o.dropped == erasureBarrier {
			return nil
		}
		o.saw["an erasure waited for a tracker"] = true
		return err
	})
	o.hidden, o.saw["an erasure was answered"] = o.hidden|segment, true
	o.probe()
	for side := range o.stores {
		for o.step(); composite.Side(side) == composite.New && o.elapsed < o.downUntil; {
			o.sleep(time.Second)
		}
		o.stores[side] &^= segment
	}
	o.removed |= segment
}

// putAsJob follows erasure.Filter in a process for which no barrier waits.
// What a failed write leaves behind is hidden, and is the sweep's to remove.
func (w *world) putAsJob(side composite.Side, rows eventSet) bool {
	rows &^= w.erasedBy(w.state.Erasures)
	if !w.put(side, rows) {
		return false
	}
	afterTheEraser := rows & w.removed
	if late := rows & w.erasedBy(w.state.Erasures); late != 0 && w.dropped != lateWrites {
		w.step()
		w.stores[side], w.saw["a job took back a late write"] = w.stores[side]&^late, true
	}
	if back := afterTheEraser & w.stores[side]; back != 0 && w.violation == "" {
		w.violation = fmt.Sprintf("after %s, a job has brought back the erased events %b", w.elapsed, back)
	}
	return true
}

// showed is given the hidden events that a tracker has served or accepted.
func (t *tracker) showed(erased eventSet) {
	if erased != 0 && t.violation == "" {
		t.violation = fmt.Sprintf("after %s, in %s, tracker %s acknowledged the erased events %b", t.elapsed, t.state.Position, t.name, erased)
	}
}
