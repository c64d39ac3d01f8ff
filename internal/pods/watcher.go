package pods

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

const (
	// downAfter is how long a pod must fail before a tracker stops using it.
	downAfter = 3 * time.Second
	// steadyAfter is how long writes must fail to arrive in a pod before it is away, or arrive before it catches up.
	steadyAfter = 5 * time.Second
)

// streak is a run of probes with one outcome.
type streak struct {
	good  bool
	count int
	since time.Time
}

func (s streak) plus(good bool, start time.Time) streak {
	if s.count == 0 || s.good != good {
		return streak{good, 1, start}
	}
	return streak{good, s.count + 1, s.since}
}

// lasted needs two probes, as one may fail because this process stood still.
func (s streak) lasted(d time.Duration) bool { return s.count > 1 && time.Since(s.since) >= d }

// Sight is what a watcher last saw.
type Sight struct {
	From string
	// Up says which pods answered.
	Up map[string]bool
	// Delays is how long after From each other pod showed a write, or else for how long it has shown none.
	Delays map[string]time.Duration
}

// Watcher is a tracker's eye on the pods. Only Sight may be called concurrently.
type Watcher struct {
	router            *Router
	probe             *Probe
	answers, arrivals map[string]streak
	down              map[string]error
	overdue           []string
	sight             atomic.Pointer[Sight]
}

// NewWatcher returns a watcher that steers the router.
func NewWatcher(router *Router) *Watcher {
	w := &Watcher{router: router, probe: NewProbe(router.cluster), answers: map[string]streak{}, arrivals: map[string]streak{}}
	w.sight.Store(&Sight{})
	return w
}

// Sight returns the last round's readings.
func (w *Watcher) Sight() Sight { return *w.sight.Load() }

// Watch probes the pods once, and records in the control state those that are lost or back. It returns what it recorded.
func (w *Watcher) Watch(ctx context.Context, c *control.Control, state phase.State) (changes []string, err error) {
	if state.Rung == phase.MySQL || len(state.Pods) == 0 {
		return nil, nil
	}
	view := w.look(ctx, state)
	if _, changes = state.Observe(view, nil, time.Now()); len(changes) == 0 {
		w.overdue = nil
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	_, err = c.Update(ctx, func(state phase.State) (next phase.State, _ control.Change, err error) {
		reports, err := c.Reports(ctx)
		next, changes = state.Observe(view, reports, time.Now().UTC())
		return next, control.Change{Action: strings.Join(changes, "; "), Reason: "automatic"}, err
	})
	if w.overdue = nil; err != nil {
		w.overdue = slices.Compact(slices.Sorted(slices.Values(slices.Concat(view.Overdue, view.Missed))))
		return nil, err
	}
	return changes, nil
}

func (w *Watcher) look(ctx context.Context, state phase.State) phase.View {
	// A tracker with no pod looks from another, so that it can have its own caught up.
	home, serving := w.router.Reach().Pod, state.PodsIn(phase.Serving)
	answering := max(0, slices.IndexFunc(serving, func(name string) bool { return w.down[name] == nil }))
	view := phase.View{From: cmp.Or(home, serving[answering]), Home: home != "", Overdue: w.overdue}
	var names, reaches []string
	for _, pod := range state.Pods {
		names = append(names, pod.Name)
	}

	start := time.Now()
	readings := w.probe.Measure(ctx, view.From, names)
	written := readings[view.From].Arrived
	if !written || view.From != w.Sight().From {
		clear(w.arrivals)
	}
	sight, down := &Sight{view.From, map[string]bool{}, map[string]time.Duration{}}, map[string]error{}
	for _, name := range names {
		reading, before := readings[name], w.answers[name]
		w.answers[name], sight.Up[name] = before.plus(reading.Err == nil, start), reading.Err == nil
		if reading.Err != nil && (before.count == 0 || w.down[name] != nil || w.answers[name].lasted(downAfter)) {
			down[name] = reading.Err
		}
		if reading.Arrived {
			reaches = append(reaches, name)
		}
		if !written || name == view.From {
			continue
		}
		arrivals := w.arrivals[name].plus(reading.Arrived, start)
		if w.arrivals[name], sight.Delays[name] = arrivals, reading.Delay; !reading.Arrived {
			sight.Delays[name] = time.Since(arrivals.since)
		}
		if arrivals.lasted(steadyAfter) && arrivals.good {
			view.Reached = append(view.Reached, name)
		} else if arrivals.lasted(steadyAfter) {
			view.Missed = append(view.Missed, name)
		}
	}
	w.down = down
	w.sight.Store(sight)
	w.router.see(down, view.From, reaches)
	return view
}
