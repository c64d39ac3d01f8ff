package alert

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// probeTime outlasts the age of the figures in a lease.
	probeTime = 2 * time.Second
	maxMarks  = 1800

	pulseEvery = 5 * time.Second
	maxOutages = 100
)

// mark says that whatever had been sent by one time was stored by another.
type mark struct{ sent, stored time.Time }

// progress follows how far the trackers have caught up with Kafka. Under traffic their lag is never zero, so it notes
// each one's backlog, and waits until that much more is written.
type progress struct {
	mu      sync.Mutex
	marks   []mark
	outages outages
	trouble string
	// caughtUp is when the backlog of the last long halt was stored.
	caughtUp time.Time

	probe   []Intake
	probed  time.Time
	earlier time.Time // when the probe before began, unless something came between
}

// observe takes in the state of every tracker, in the same order each time.
func (p *progress) observe(now time.Time, fleet []Intake) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.trouble = ""; now.Before(p.probed) { // the clock was put back
		p.probe, p.marks = nil, nil
	}
	all := func(holds func(then, now Intake) bool) bool { return slices.EqualFunc(p.probe, fleet, holds) }
	switch {
	case p.probe == nil || !all(func(then, now Intake) bool { return now.Instance == then.Instance && now.Written >= then.Written }):
		p.earlier = time.Time{}
	case !all(func(then, now Intake) bool { return now.Lag == 0 || now.Written >= then.Written+then.Lag }):
		p.trouble = "the trackers are catching up with Kafka"
		return
	case now.Sub(p.probed) < probeTime:
		return
	default:
		// A first probe proves nothing alone: a tracker that has just joined does not know its backlog yet.
		if !p.earlier.IsZero() {
			if len(p.marks) == 0 || now.Sub(p.marks[len(p.marks)-1].sent) > rollup.LateAfter/2 {
				p.caughtUp = now
			}
			p.marks = append(newest(p.marks, maxMarks), mark{p.earlier, now})
		}
		p.earlier = p.probed
	}
	p.probe, p.probed = fleet, now
}

// stall notes that the trackers' figures cannot be had or trusted.
func (p *progress) stall(why string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trouble, p.probe = why, nil
}

// pause is stall for a tracker's problem. The probe stays, or one that comes and goes would stop all progress.
func (p *progress) pause(why string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trouble = why
}

// horizon returns the time before which every event that was sent is in a rollup of the given freshness, or else zero.
func (p *progress) horizon(fresh rollup.Freshness) (time.Time, outages) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A backfill must not hold alerts up, but the events of a long halt count as late too, and must be waited for.
	until := fresh.RecentUntil
	if fresh.Until.Before(p.caughtUp) {
		until = fresh.Until
	}
	for _, m := range slices.Backward(p.marks) {
		if !m.stored.After(until) {
			return m.sent, p.outages
		}
	}
	return time.Time{}, nil
}

func (p *progress) why() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.trouble == "" && len(p.marks) == 0 {
		return "this tracker has only just started"
	}
	return p.trouble
}

// pulse is the fleet's record of when it could take events in.
type pulse struct {
	Seen    time.Time `json:"seen"`
	Outages outages   `json:"outages"`
}

// beat records that events can be taken in now, and learns when they could not.
func (p *progress) beat(ctx context.Context, table driver.Table, now time.Time) error {
	d, err := document.Load[pulse](ctx, table, address, "pulse")
	if err != nil {
		return err
	}
	err = update(ctx, d, func(last *pulse) bool {
		gap := now.Sub(last.Seen)
		if d.Exists() && gap > 3*pulseEvery {
			last.Outages = newest(append(last.Outages, period{last.Seen, now}), maxOutages)
		}
		// One that ends in the future came from a wrong clock, and would excuse every silence until then.
		last.Outages = slices.DeleteFunc(last.Outages, func(p period) bool { return p.To.Sub(now) > 2*maxSkew })
		last.Seen = now
		return gap.Abs() >= pulseEvery
	})
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.outages = d.Value.Outages
	}
	return err
}
