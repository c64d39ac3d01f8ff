package job

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

const throttleField = "jobs"

// Throttle limits every job of a site, also while it runs.
type Throttle struct {
	// Rate is the rows a second that a job's workers scan in all, or 0 for no limit.
	Rate   int64 `json:"rate"`
	Paused bool  `json:"paused"`
}

func (t Throttle) String() string {
	switch {
	case t.Paused:
		return "jobs are paused until `migrator throttle --resume`"
	case t.Rate > 0:
		return fmt.Sprintf("jobs are limited to %d rows a second", t.Rate)
	default:
		return "jobs are not throttled"
	}
}

// LoadThrottle returns the site's throttle.
func LoadThrottle(ctx context.Context, table driver.Table) (Throttle, error) {
	d, err := document.Load[Throttle](ctx, table, family.Throttle.Row(""), throttleField)
	return d.Value, err
}

// UpdateThrottle changes the site's throttle, and returns the result.
func UpdateThrottle(ctx context.Context, table driver.Table, change func(*Throttle)) (result Throttle, err error) {
	err = document.Update(ctx, table, family.Throttle.Row(""), throttleField, func(t *Throttle) error {
		change(t)
		result = *t
		return nil
	})
	return result, err
}

// Pace says how fast one worker may read.
type Pace struct {
	// Table holds the site's throttle.
	Table driver.Table
	// Rate is the worker's own limit in rows a second, or 0. The throttle's rate overrules it.
	Rate int64
	// Yield, if not nil, is called every second, and returns why the worker must wait for live traffic, if it must.
	Yield func(context.Context) string
}

// Pacer holds back all that one worker reads. The zero value never waits.
type Pacer struct {
	workers atomic.Int64 // that share the throttle's rate

	mu      sync.Mutex
	rate    float64 // rows a second, or 0
	why     string  // the worker waits, unless this is empty
	ahead   float64 // rows that were read ahead of the rate
	updated time.Time
}

// Obey applies the pace at once, and then every second until it is stopped.
func (p *Pacer) Obey(ctx context.Context, pace Pace) (stop func()) {
	refresh := func(ctx context.Context) error {
		rate, why := p.measure(ctx, pace)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.catchUp()
		p.rate, p.why = rate, why
		return nil
	}
	_ = refresh(ctx)
	return periodic.Start(ctx, periodic.Task{Delay: pollEvery, Interval: pollEvery, Do: refresh})
}

// ShareRate says how many workers share the throttle's rate. It is one until this is called.
func (p *Pacer) ShareRate(workers int) { p.workers.Store(int64(workers)) }

// measure returns the rate, and why the worker must wait if it must.
func (p *Pacer) measure(ctx context.Context, pace Pace) (rate float64, why string) {
	loading, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	throttle, err := LoadThrottle(loading, pace.Table)
	rate = float64(pace.Rate)
	if throttle.Rate > 0 {
		rate = float64(throttle.Rate) / float64(max(p.workers.Load(), 1))
	}
	switch {
	case err != nil:
		why = "the throttle cannot be read, and may be paused: " + err.Error()
	case throttle.Paused:
		why = throttle.String()
	case pace.Yield != nil:
		why = pace.Yield(ctx)
	}
	return rate, why
}

// catchUp accounts for the time that has passed. The caller holds mu.
func (p *Pacer) catchUp() {
	p.ahead = max(p.ahead-p.rate*time.Since(p.updated).Seconds(), 0)
	if p.rate == 0 {
		p.ahead = 0
	}
	p.updated = time.Now()
}

func (p *Pacer) whyWaiting() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.why
}

// reserve waits until rows may be read, and returns how many. It charges for them.
func (p *Pacer) reserve(ctx context.Context) (rows int, err error) {
	for {
		if rows := p.tryReserve(); rows > 0 {
			return rows, nil
		}
		if err := periodic.Sleep(ctx, 20*time.Millisecond); err != nil {
			return 0, err
		}
	}
}

func (p *Pacer) tryReserve() (rows int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.catchUp()
	if p.why != "" || p.ahead > 0 {
		return 0
	}
	rows = WindowRows
	if p.rate > 0 {
		rows = min(max(int(p.rate), 1), WindowRows)
	}
	p.ahead += float64(rows)
	return rows
}

// charge corrects a reservation by the rows that were read beyond it, which may be negative.
func (p *Pacer) charge(rows int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ahead += float64(rows)
}

// Wait charges for rows that were read by other means, and returns when more may be read.
func (p *Pacer) Wait(ctx context.Context, rows int) error {
	p.charge(rows)
	reserved, err := p.reserve(ctx)
	p.charge(-reserved)
	return err
}

// Step waits until rows may be read, and calls read with a deadline. That is told how many, and returns how many it read.
func (p *Pacer) Step(ctx context.Context, read func(ctx context.Context, allowed int) (int, error)) error {
	allowed, err := p.reserve(ctx)
	if err != nil {
		return err
	}
	return runStep(ctx, func(ctx context.Context) error {
		rows, err := read(ctx, allowed)
		p.charge(rows - allowed)
		return err
	})
}
