package reconcile

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

var throttleAddress = family.Throttle.Row("")

const throttleField = "jobs"

// Throttle limits every backfill, verification and replay of debt of a site, also while they run.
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

// LoadThrottle returns the site's throttle, which its Swap changes.
func LoadThrottle(ctx context.Context, c *control.Control) (*document.Document[Throttle], error) {
	return document.Load[Throttle](ctx, c.Table(), throttleAddress, throttleField)
}

// ThrottleTransfer takes the throttle along when MySQL is retired.
type ThrottleTransfer struct{}

// Prepare copies it, over what an earlier attempt may have left.
func (ThrottleTransfer) Prepare(ctx context.Context, from, to driver.Table) error {
	throttle, err := from.Get(ctx, throttleAddress, throttleField)
	for swapped := false; err == nil && !swapped; {
		var former []byte
		if former, err = to.Get(ctx, throttleAddress, throttleField); err == nil {
			swapped, err = to.Swap(ctx, throttleAddress, throttleField, former, throttle, 0)
		}
	}
	return err
}

// Complete does nothing, as the copy may have been changed by then.
func (ThrottleTransfer) Complete(context.Context, driver.Table, driver.Table) error { return nil }

// pacer holds one worker's lanes back.
type pacer struct {
	mu      sync.Mutex
	rate    float64 // rows a second, or 0
	why     string  // the worker waits, unless it is empty
	owed    float64 // rows that were scanned ahead of the rate
	updated time.Time
}

func (p *pacer) set(rate float64, why string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.settle()
	p.rate, p.why = rate, why
}

func (p *pacer) settle() {
	if p.owed = max(p.owed-p.rate*time.Since(p.updated).Seconds(), 0); p.rate == 0 {
		p.owed = 0
	}
	p.updated = time.Now()
}

func (p *pacer) reason() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.why
}

// wait returns how many rows the caller may scan, and reserves them.
func (p *pacer) wait(ctx context.Context) (rows int, err error) {
	for {
		p.mu.Lock()
		p.settle()
		if rows = 0; p.why == "" && p.owed == 0 {
			if rows = windowRows; p.rate > 0 {
				rows = min(max(int(p.rate), 1), windowRows)
			}
			p.owed += float64(rows)
		}
		p.mu.Unlock()
		if rows > 0 {
			return rows, nil
		}
		if err := periodic.Sleep(ctx, 20*time.Millisecond); err != nil {
			return 0, err
		}
	}
}

// adjust corrects a reservation, as a store returns whole pages.
func (p *pacer) adjust(rows int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.owed += float64(rows)
}
