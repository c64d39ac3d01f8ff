package control

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

// erasureListTTL is how long a process without a lease may use its list before it reads the state again.
const erasureListTTL = 250 * time.Millisecond

// Erasures is a process's view of the site's list of erased users. Its methods are safe for concurrent use.
type Erasures struct {
	control *Control
	list    atomic.Pointer[erasure.List]
	member  atomic.Pointer[Member]    // the last that renewed a lease
	checked atomic.Pointer[time.Time] // when the last successful refresh began

	loading, refreshing turn
	onBackup            bool // under refreshing
}

// turn is a mutex whose wait can be cancelled.
type turn chan struct{}

func (t turn) do(ctx context.Context, work func() error) error {
	select {
	case t <- struct{}{}:
		defer func() { <-t }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func newErasures(c *Control) *Erasures {
	return &Erasures{control: c, loading: make(turn, 1), refreshing: make(turn, 1)}
}

// Erasures returns the site's list of erased users.
func (c *Control) Erasures() *Erasures { return c.erasures }

// Current returns the list as it was last loaded. That is nil, and so cannot hash, until somebody has called Prepare.
func (e *Erasures) Current() *erasure.List { return e.list.Load() }

// Refresh returns a list with every segment that was appended before the call.
func (e *Erasures) Refresh(ctx context.Context) (*erasure.List, error) {
	state, err := e.control.State(ctx)
	if err == nil {
		err = e.load(ctx, state)
	}
	return e.Current(), err
}

// Recent returns a list with every segment for which Await returned before the call. It is cheap enough for each read and write.
func (e *Erasures) Recent(ctx context.Context) (*erasure.List, error) {
	if member := e.member.Load(); member != nil && member.Leased() == nil {
		return e.Current(), nil
	}
	called := time.Now()
	isRecent := func() bool {
		checked := e.checked.Load()
		// The monotonic clock stops while a machine sleeps.
		return checked != nil && called.Sub(*checked) < erasureListTTL && called.Round(0).Sub(checked.Round(0)) < erasureListTTL
	}
	if isRecent() {
		return e.Current(), nil
	}
	err := e.refreshing.do(ctx, func() error {
		if isRecent() {
			return nil
		}
		start := time.Now()
		state, err := e.stateOrBackup(ctx)
		if err == nil {
			err = e.load(ctx, state)
		}
		if err == nil {
			e.checked.Store(&start)
		}
		return err
	})
	return e.Current(), err
}

// stateOrBackup keeps to the backup for as long as that allows it, so that an export does not wait for the control server again and again.
func (e *Erasures) stateOrBackup(ctx context.Context) (phase.State, error) {
	if e.onBackup {
		if backup, err := e.control.mainStandby().backup(ctx); err == nil && backup.AllowsStandby() {
			return backup, nil
		}
	}
	stateCtx, cancel := context.WithTimeout(ctx, AttemptTimeout)
	defer cancel()
	state, err := e.control.State(stateCtx)
	var backup phase.State
	if backup, e.onBackup = e.control.BackupState(ctx, err); e.onBackup {
		return backup, nil
	}
	return state, err
}

// Prepare is Refresh for a caller that will Append. It gives the site its secret key if there is none, and from then on
// release 0.1.0 refuses the site. It refuses while a process of that release holds a lease.
func (e *Erasures) Prepare(ctx context.Context) (*erasure.List, error) {
	if list, err := e.Refresh(ctx); err != nil || list != nil {
		return list, err
	}
	if err := e.checkRestore(ctx); err != nil {
		return nil, err
	}
	if err := e.refuseOlderRelease(ctx); err != nil {
		return nil, err
	}
	_, err := e.control.Update(ctx, func(state phase.State) (phase.State, Change, error) {
		if state.Erasures > 0 {
			return state, Change{}, nil
		}
		table := e.control.table.home // where this state was read, even if it has moved since
		if state.Retired {
			table = e.control.table.current()
		}
		// A rival's key is as good.
		_, err := table.Swap(ctx, segmentsAddress, segmentField(0), nil, erasure.EncodeNewKey(), 0)
		state.Erasures = 1
		return state, Change{Action: "began the list of erased users"}, err
	})
	if err != nil {
		return nil, err
	}
	return e.Refresh(ctx)
}

// refuseOlderRelease watches such a lease until it is seen to be renewed, or has been removed.
// A process that starts later cannot read the state, and so never serves.
func (e *Erasures) refuseOlderRelease(ctx context.Context) error {
	const pause = 100 * time.Millisecond
	for start := time.Now(); ; {
		leases, err := e.control.allLeases(ctx)
		if err != nil {
			return err
		}
		older := ""
		for _, lease := range leases {
			if !lease.Erases && lease.Role != roleRetire {
				older = lease.Instance
			}
		}
		if older == "" {
			return nil
		}
		if time.Since(start) > phase.LeaseTime+time.Second {
			return phase.Refuse(phase.GateConfig, "upgrade or stop it", "%s runs an earlier release, which would ignore an erasure", older)
		}
		if err := periodic.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// Append adds a segment whose hashes come from a list that Prepare returned, and returns the length to Await.
// The change goes to the history, and must name no user. After an error the segment may still be added, and it may be appended again.
func (e *Erasures) Append(ctx context.Context, segment erasure.Segment, change Change) (length int, err error) {
	if change.Action == "" || e.Current() == nil {
		return 0, errors.New("a segment needs a prepared list, and an action for the history")
	}
	if err := e.checkRestore(ctx); err != nil {
		return 0, err
	}
	values := segment.Encode()
	for stored := false; !stored; {
		d, err := e.control.load(ctx)
		if err != nil {
			return 0, err
		}
		if length, err = appendCells(ctx, d.Table, d.Value.State.Erasures, values); err != nil {
			return 0, fmt.Errorf("add to the list of erased users: %w", err)
		}
		state, err := e.control.Update(ctx, func(state phase.State) (phase.State, Change, error) {
			if stored = state.Retired == d.Value.State.Retired; !stored { // the cells were left behind in MySQL
				return state, Change{}, nil
			}
			state.Erasures = max(state.Erasures, length)
			return state, change, nil
		})
		if err != nil {
			return 0, err
		}
		if err := e.load(ctx, state); err != nil {
			return 0, err
		}
	}
	return length, nil
}

// checkRestore keeps a segment from taking the number of one that a restore has undone. Cassandra may be down, though.
func (e *Erasures) checkRestore(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, standbyTimeout)
	defer cancel()
	if backup, _ := e.control.newerBackup(ctx); backup != nil {
		return refuseRestored(*backup)
	}
	return nil
}

// Await returns once no process can serve or accept a row that the list's first segments erase.
func (e *Erasures) Await(ctx context.Context, length int) error {
	state, err := e.control.State(ctx)
	if err != nil {
		return err
	}
	if state.Erasures < length {
		return fmt.Errorf("the list of erased users has %d segments, not %d: was the control server restored from a backup?", state.Erasures, length)
	}
	// Cassandra may be down, and then trackers make the copy later. Where they may depend on it, the barrier insists.
	_ = e.control.backUpEverywhere(ctx, state, standbyTimeout)
	start := time.Now()
	err = e.control.Await(ctx, func(_ phase.State, reports []phase.Report) error { return phase.RequireErasures(length, reports) })
	if err != nil {
		return err
	}
	if e.control.newestState().AllowsStandby() { // the barrier has only now made sure of the backup, which Recent may read
		start = time.Now()
	}
	return periodic.Sleep(ctx, erasureListTTL+erasureListTTL/5-time.Since(start)) // clocks may run at different rates
}
