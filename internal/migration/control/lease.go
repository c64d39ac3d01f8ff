package control

import (
	"context"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

var leaseAddress = family.Leases.Row("")

// RoleServe is the role of a tracker. A command that holds a lease has its own name as its role.
const RoleServe = "serve"

// Lease is what one process that reads or writes events last said about itself. It is a fencing lease: no move goes
// on until the process has reported the current generation, or the lease has been removed.
type Lease struct {
	phase.Report
	// Role is "serve", or the command that the process runs.
	Role string `json:"role"`
	// Journals is set by a process that records its writes for open verifications, which release 0.1.0 does not.
	Journals bool `json:"journals,omitempty"`
	// Erases is set by a process that heeds the list of erased users, which release 0.1.0 does not.
	Erases bool `json:"erases,omitempty"`
	// Beat grows with each renewal.
	Beat int64 `json:"beat"`
	// Renewed is by the process's own clock, so it is shown and never relied on.
	Renewed time.Time `json:"renewed"`
	Health  Health    `json:"health"`
	// Load is how many events a second it has written lately.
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
	// Kafka is set if its config has Kafka, and so dead letters.
	Kafka bool `json:"kafka,omitempty"`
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
	seen := c.trackBeats(at, all)
	var leases []Lease
	for _, d := range all {
		if start.Sub(seen[d.Field].since) > phase.LeaseTime {
			// It counts until it is removed, since a late renewal could still succeed. The removal may time out
			// in Cassandra when several processes try at once.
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

// seenBeat is a lease's Beat, and when this process first read that value.
type seenBeat struct {
	beat  int64
	since time.Time
}

// trackBeats tells, by this process's clock alone, since when each lease has gone unrenewed.
func (c *Control) trackBeats(at driver.Address, leases []*document.Document[Lease]) map[string]seenBeat {
	c.mu.Lock()
	defer c.mu.Unlock()
	seen := make(map[string]seenBeat, len(leases))
	for _, d := range leases {
		last, known := c.beats[at][d.Field]
		if !known || last.beat != d.Value.Beat {
			last = seenBeat{d.Value.Beat, time.Now()}
		}
		seen[d.Field] = last
	}
	c.beats[at] = seen
	return seen
}

// Reports returns the part of each lease that the rules need, for the state that was read last.
// Where that state calls for it, they include the leases in Cassandra.
func (c *Control) Reports(ctx context.Context) ([]phase.Report, error) {
	leases, err := c.allLeases(ctx)
	return reportsOf(leases), err
}

func (c *Control) allLeases(ctx context.Context) ([]Lease, error) {
	var inCassandra []Lease
	// Those are read first, because a tracker that returns to the control server writes its lease there before it removes the other.
	if state := c.newestState(); state.CountsStandby() {
		var err error
		if inCassandra, err = c.standbyLeases(ctx, state); err != nil {
			return nil, fmt.Errorf("look in Cassandra for trackers that cannot reach the control server: %w", err)
		}
	}
	leases, err := c.Leases(ctx)
	return append(inCassandra, leases...), err
}

func reportsOf(leases []Lease) []phase.Report {
	reports := make([]phase.Report, len(leases))
	for i, lease := range leases {
		reports[i] = lease.Report
	}
	return reports
}

// renewLease stores a process's own lease, even if it was removed, or a renewal that seemed to fail was stored.
func renewLease(ctx context.Context, d *document.Document[Lease], lease Lease) error {
	return d.Update(ctx, func(stored *Lease) error {
		*stored = lease
		return nil
	})
}

// releaseLease removes a process's own lease. If that fails, others remove it once it has run out.
func releaseLease(ctx context.Context, d *document.Document[Lease]) {
	if d.Reload(ctx) == nil {
		_, _ = d.Delete(ctx)
	}
}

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
		*m = loadMeter{since: now, count: count}
	} else if took := now.Sub(m.since); took >= loadPeriod {
		*m = loadMeter{now, count, float64(count-m.count) / took.Seconds()}
	}
	return m.rate
}
