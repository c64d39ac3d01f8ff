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
	// probeTime is the least time between two probes. It is longer than the figures in a lease are old.
	probeTime      = 2 * time.Second
	maxCheckpoints = 1800

	heartbeatEvery = 5 * time.Second
	maxOutages     = 100
)

// checkpoint records that every event sent before one time was stored by another.
type checkpoint struct{ sent, stored time.Time }

// progress follows how far the trackers have caught up with Kafka. Under traffic their lag is never zero. So a probe
// records each tracker's backlog, and is complete once the tracker has written that many more events.
type progress struct {
	mu          sync.Mutex
	checkpoints []checkpoint
	outages     outages
	trouble     string
	// caughtUp is when the backlog of the last long interruption was stored.
	caughtUp time.Time

	probe   []Intake
	probed  time.Time
	earlier time.Time // when the previous probe began, or zero if the fleet has changed since
}

// observe takes in the state of every tracker, which must come in the same order each time.
func (p *progress) observe(now time.Time, fleet []Intake) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trouble = ""
	if now.Before(p.probed) { // the clock was put back
		p.probe, p.checkpoints = nil, nil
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
			if len(p.checkpoints) == 0 || now.Sub(p.checkpoints[len(p.checkpoints)-1].sent) > rollup.LateAfter/2 {
				p.caughtUp = now
			}
			p.checkpoints = append(newest(p.checkpoints, maxCheckpoints), checkpoint{p.earlier, now})
		}
		p.earlier = p.probed
	}
	p.probe, p.probed = fleet, now
}

// stall records that the trackers' figures are unavailable or unreliable, and discards the probe.
func (p *progress) stall(why string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trouble = why
	p.probe = nil
}

// pause is like stall, but keeps the probe. Otherwise a problem that comes and goes would prevent all progress.
func (p *progress) pause(why string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trouble = why
}

// horizon returns the time before which every event that was sent is in a rollup of the given freshness, or else zero.
func (p *progress) horizon(fresh rollup.Freshness) (time.Time, outages) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Late events are not waited for, so that a backfill does not delay alerts. But the backlog of a long interruption
	// also counts as late, and that must be waited for.
	until := fresh.RecentUntil
	if fresh.Until.Before(p.caughtUp) {
		until = fresh.Until
	}
	for _, m := range slices.Backward(p.checkpoints) {
		if !m.stored.After(until) {
			return m.sent, p.outages
		}
	}
	return time.Time{}, nil
}

func (p *progress) why() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.trouble == "" && len(p.checkpoints) == 0 {
		return "this tracker has only just started"
	}
	return p.trouble
}

// heartbeat is a time that the trackers keep renewing while they can take events in. A gap in it is an outage.
type heartbeat struct {
	Seen    time.Time `json:"seen"`
	Outages outages   `json:"outages"`
}

// beat renews the heartbeat, and reads the outages so far.
func (p *progress) beat(ctx context.Context, table driver.Table, now time.Time) error {
	d, err := document.Load[heartbeat](ctx, table, address, "pulse")
	if err != nil {
		return err
	}
	err = d.Update(ctx, func(last *heartbeat) error {
		gap := now.Sub(last.Seen)
		if d.Exists() && gap > 3*heartbeatEvery {
			last.Outages = newest(append(last.Outages, period{last.Seen, now}), maxOutages)
		}
		// An outage that ends in the future came from a wrong clock, and would suppress every silence alert until then.
		last.Outages = slices.DeleteFunc(last.Outages, func(p period) bool { return p.To.Sub(now) > 2*maxSkew })
		if gap.Abs() < heartbeatEvery {
			return document.ErrUnchanged
		}
		last.Seen = now
		return nil
	})
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.outages = d.Value.Outages
	}
	return err
}

const (
	// maxHold is how long a tracker's problem holds the rules while events are being written in spite of it.
	maxHold = 5 * time.Minute
	// maxWriteGap is how long after a write events still count as flowing.
	maxWriteGap = time.Minute
	maxSkew     = time.Minute
)

// Intake is how one tracker is taking events in.
type Intake struct {
	Instance     string
	Written, Lag int64
	Troubled     bool      // it reports a problem
	Clock        time.Time // the tracker's own time, a few seconds ago at most
}

// clockAgrees reports whether a clock agrees with the median clock of the fleet (of two, the slower). A tracker whose clock is
// ahead would judge incomplete buckets, and one whose clock is far behind would judge buckets again.
func clockAgrees(now time.Time, fleet []Intake) bool {
	sorted := slices.SortedFunc(slices.Values(fleet), func(a, b Intake) int { return a.Clock.Compare(b.Clock) })
	return len(fleet) == 0 || now.Sub(sorted[(len(sorted)-1)/2].Clock).Abs() <= maxSkew
}

// troubles decides whether the rules should wait for a tracker that reports a problem. They wait while no events are
// written, since those may only be delayed. But a stopped partition or a missing topic may last for days while other
// events flow, and must not silence every rule for that long.
type troubles struct {
	written int64 // by the whole fleet
	wrote   time.Time
	// flowed says, for each troubled tracker, how long the fleet has been writing events since its problem began.
	flowed map[string]time.Duration
}

// blocker returns a tracker that the rules must wait for, if there is one. It clears the lag of the troubled trackers
// that they no longer wait for, since those events may never be written.
func (t *troubles) blocker(now time.Time, fleet []Intake) (waitFor string) {
	var written int64
	for _, one := range fleet {
		written += one.Written
	}
	var passed time.Duration
	if written > t.written {
		passed = min(now.Sub(t.wrote).Abs(), maxWriteGap)
		t.wrote = now
	}
	flowed := map[string]time.Duration{}
	for i, one := range fleet {
		if !one.Troubled {
			continue
		}
		flowed[one.Instance] = t.flowed[one.Instance] + passed
		if flowed[one.Instance] < maxHold || now.Sub(t.wrote) > maxWriteGap {
			waitFor = one.Instance
		} else {
			fleet[i].Lag = 0
		}
	}
	t.written, t.flowed = written, flowed
	return waitFor
}
