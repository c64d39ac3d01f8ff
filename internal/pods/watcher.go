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

// lasted needs two probes, since a single one may fail because this process was frozen.
func (s streak) lasted(d time.Duration) bool { return s.count > 1 && time.Since(s.since) >= d }

// round is the outcome of one probe.
type round struct {
	from string          // the pod that was written
	up   map[string]bool // which pods answered
	// delays is how long each other pod took to show the write, or else for how long it has shown none.
	delays map[string]time.Duration
}

// Watcher probes the pods for a tracker. Only last may be used concurrently.
type Watcher struct {
	router            *Router
	probe             *Probe
	answers, arrivals map[string]streak // by pod: whether it answers, and whether writes arrive there
	down              map[string]error
	overdue           []string // pods that missed writes while that could not be recorded
	last              atomic.Pointer[round]
}

// NewWatcher returns a watcher that tells the router which pods are down.
func NewWatcher(router *Router) *Watcher {
	w := &Watcher{router: router, probe: NewProbe(router.cluster), answers: map[string]streak{}, arrivals: map[string]streak{}}
	w.last.Store(&round{})
	return w
}

// Watch probes the pods once, and records in the control state those that are lost or back. It returns what it recorded.
func (w *Watcher) Watch(ctx context.Context, c *control.Control, state phase.State) (changes []string, err error) {
	if state.Rung == phase.MySQL || len(state.Pods) == 0 {
		return nil, nil
	}
	view := w.look(ctx, state)
	w.overdue = nil
	if _, due := state.Observe(view, nil, time.Now()); len(due) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err = c.Update(ctx, func(state phase.State) (next phase.State, _ control.Change, err error) {
		reports, err := c.Reports(ctx)
		next, changes = state.Observe(view, reports, time.Now().UTC())
		return next, control.Change{Action: strings.Join(changes, "; "), Reason: "automatic"}, err
	})
	if err != nil {
		w.overdue = slices.Compact(slices.Sorted(slices.Values(slices.Concat(view.Overdue, view.Missed))))
		return nil, err
	}
	return changes, nil
}

// look makes one probe, and returns the pods that its writes have steadily reached or missed.
func (w *Watcher) look(ctx context.Context, state phase.State) phase.View {
	// A tracker with no pod probes from a serving one, so that it can report that its own is back.
	inUse, serving := w.router.Reach().Pod, state.PodsIn(phase.Serving)
	answering := max(0, slices.IndexFunc(serving, func(name string) bool { return w.down[name] == nil }))
	view := phase.View{From: cmp.Or(inUse, serving[answering]), Home: inUse != "", Overdue: w.overdue}

	names := namesOf(state)
	start := time.Now()
	readings := w.probe.Measure(ctx, view.From, names)
	written := readings[view.From].Arrived
	if !written || view.From != w.last.Load().from {
		clear(w.arrivals)
	}
	outcome := &round{from: view.From, up: map[string]bool{}, delays: map[string]time.Duration{}}
	down := map[string]error{}
	var reaches []string
	for _, name := range names {
		reading := readings[name]
		isFirst := w.answers[name].count == 0
		outcome.up[name] = reading.Err == nil
		w.answers[name] = w.answers[name].plus(reading.Err == nil, start)
		if reading.Err != nil && (isFirst || w.down[name] != nil || w.answers[name].lasted(downAfter)) {
			down[name] = reading.Err
		}
		if reading.Arrived {
			reaches = append(reaches, name)
		}
		if !written || name == view.From {
			continue
		}
		arrivals := w.arrivals[name].plus(reading.Arrived, start)
		w.arrivals[name] = arrivals
		outcome.delays[name] = reading.Delay
		if !reading.Arrived {
			outcome.delays[name] = time.Since(arrivals.since)
		}
		if arrivals.lasted(steadyAfter) && arrivals.good {
			view.Reached = append(view.Reached, name)
		} else if arrivals.lasted(steadyAfter) {
			view.Missed = append(view.Missed, name)
		}
	}
	w.down = down
	w.last.Store(outcome)
	w.router.update(down, view.From, reaches)
	return view
}

func namesOf(state phase.State) (names []string) {
	for _, pod := range state.Pods {
		names = append(names, pod.Name)
	}
	return names
}
