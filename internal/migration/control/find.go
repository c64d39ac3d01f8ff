package control

import (
	"context"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
)

// Options says where a site keeps its control state.
type Options struct {
	// Actor is who the history names for each change.
	Actor string
	// MySQL and Cassandra are the tables in which each store can hold the state. One of them may be nil.
	MySQL, Cassandra driver.Table
	// Backup is the table in Cassandra that holds the state backup. It must answer while only one pod is up.
	Backup driver.Table
	Hosts  []Host
	// Placement is nil, and PodTable is not called, unless the site has several pods.
	Placement Placement
	PodTable  func(pod string) driver.Table
	// Transfers move the families that Retire does not copy by itself.
	Transfers []StateTransfer
}

// Placement says which pod a process uses, on a site that has several.
type Placement interface {
	// Adopt is called with each state that the process reads, in any order.
	Adopt(phase.State)
	// Problem returns why the process has no pod, or nil if it has one.
	Problem() error
	// Reach returns what the process reports about pods in its lease.
	Reach() phase.Reach
}

type onePod struct{}

func (onePod) Adopt(phase.State)  {}
func (onePod) Problem() error     { return nil }
func (onePod) Reach() phase.Reach { return phase.Reach{} }

// Find looks for the control state in MySQL and then in Cassandra. It returns a Control even with an error,
// for a caller that goes on to Create the state or to use BackupState.
func Find(ctx context.Context, options Options) (*Control, phase.State, error) {
	read := func(home, successor driver.Table, timeout time.Duration) (*Control, phase.State, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		c := newControl(home, successor, options)
		state, err := c.State(ctx)
		return c, state, err
	}
	if options.MySQL == nil {
		return read(options.Cassandra, nil, 2*probeTimeout)
	}
	c, state, err := read(options.MySQL, options.Cassandra, 2*probeTimeout)
	if err != nil && options.Cassandra != nil {
		// Cassandra holds a state only once MySQL is retired, and then MySQL may be gone.
		if moved, state, err := read(options.Cassandra, nil, probeTimeout); err == nil {
			return moved, state, nil
		}
	}
	return c, state, err
}
