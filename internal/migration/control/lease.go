package control

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

var leaseAddress = family.Leases.Row("")

// Lease is what one process that reads or writes events last said about itself.
type Lease struct {
	phase.Report
	// Role is "serve", or the command that the process runs.
	Role string `json:"role"`
	// Journals is set by a process that records its writes for open verifications, which release 0.1.0 does not.
	Journals bool `json:"journals,omitempty"`
	// Beat grows with each renewal.
	Beat int64 `json:"beat"`
	// Renewed is by the process's own clock, so it is shown and never relied on.
	Renewed time.Time `json:"renewed"`
	Health  Health    `json:"health"`
	// Load is the events that it wrote in a second, of late.
	Load float64 `json:"load,omitempty"`
	Activity
	// Stuck is why the lease could not be removed, if it has run out. Until it is, it counts as live.
	Stuck error `json:"-"`
}

// Activity is what a tracker adds to its lease for status to show.
type Activity struct {
	Address  string   `json:"address,omitempty"`
	Written  int64    `json:"written"`
	Lag      int64    `json:"lag"` // records waiting in its Kafka partitions
	HotUsers []string `json:"hot_users,omitempty"`
	Problems []string `json:"problems,omitempty"`
}

// Leases returns the leases that may still be live, and removes those that it has watched go unrenewed for too long.
func (c *Control) Leases(ctx context.Context) ([]Lease, error) {
	return c.leasesAt(ctx, c.table, leaseAddress)
}

func (c *Control) leasesAt(ctx context.Context, table driver.Table, at driver.Address) ([]Lease, error) {
	start := time.Now()
	all, err := document.LoadAll[Lease](ctx, table, at)
	if err != nil {
		return nil, fmt.Errorf("read the leases: %w", err)
	}
	still := make(map[string]time.Time, len(all))
	c.mu.Lock()
	if c.beats[at] == nil {
		c.beats[at] = Beats[string]{}
	}
	for _, d := range all {
		still[d.Field] = c.beats[at].StillSince(d.Field, d.Value.Beat)
	}
	maps.DeleteFunc(c.beats[at], func(field string, _ sighting) bool { return still[field].IsZero() })
	c.mu.Unlock()

	var leases []Lease
	for _, d := range all {
		if start.Sub(still[d.Field]) > phase.LeaseTime {
			// Only its removal stops a late renewal, and Cassandra may time out when several try at once.
			if removed, err := d.Delete(ctx); err != nil {
				d.Value.Stuck = fmt.Errorf("remove the lease of %s: %w", d.Value.Instance, err)
			} else if removed {
				continue
			}
		}
		leases = append(leases, d.Value)
	}
	return leases, nil
}

// Reports returns the part of each lease that the rules need, for the state that was read last.
// Where that state calls for it, they include the leases in Cassandra.
func (c *Control) Reports(ctx context.Context) ([]phase.Report, error) {
	var standby []Lease
	// Those come first: a tracker that returns to the control server writes its lease there before it removes the other.
	if state := c.newestState(); state.CountsStandby() {
		var err error
		if standby, err = c.standbyLeases(ctx, state); err != nil {
			return nil, fmt.Errorf("look in Cassandra for trackers that cannot reach the control server: %w", err)
		}
	}
	leases, err := c.Leases(ctx)
	return reportsOf(append(standby, leases...)), err
}

func reportsOf(leases []Lease) []phase.Report {
	reports := make([]phase.Report, len(leases))
	for i, lease := range leases {
		reports[i] = lease.Report
	}
	return reports
}
