package control

import (
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
)

// Placement says which pod a process uses, on a site that has several.
type Placement interface {
	// Adopt is called with each state that the process reads, in any order.
	Adopt(phase.State)
	// Problem returns why the process has no pod, or nil if it has one.
	Problem() error
	// Reach returns what a lease says of it.
	Reach() phase.Reach
}

// Place has a placement follow each state that is read, and the leases report it. Call it before the control is in use.
func (c *Control) Place(placement Placement) { c.placement = placement }

type onePod struct{}

func (onePod) Adopt(phase.State)  {}
func (onePod) Problem() error     { return nil }
func (onePod) Reach() phase.Reach { return phase.Reach{} }

// loadPeriod is long enough to even out batches.
const loadPeriod = 10 * time.Second

// loadMeter turns a growing count into its rate in the last whole period.
type loadMeter struct {
	since time.Time
	count int64
	rate  float64
}

func (m *loadMeter) take(count int64, now time.Time) float64 {
	if m.since.IsZero() {
		m.since, m.count = now, count
	} else if took := now.Sub(m.since); took >= loadPeriod {
		*m = loadMeter{now, count, float64(count-m.count) / took.Seconds()}
	}
	return m.rate
}
