package control

import (
	"context"
	"errors"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// standbyTimeout bounds the wait for one Standby, and for the control server while a tracker could do without it.
const standbyTimeout = time.Second

// Standby is a place in Cassandra that holds a backup of the control state, and the leases of trackers that cannot
// reach the control server in the phase cassandra.
type Standby struct {
	// Pod is empty for the place that every site has. A site with several pods also has one in each.
	Pod   string
	Table driver.Table
}

func (s Standby) leaseAddress() driver.Address {
	return family.StandbyLeases.Row(s.Pod)
}

// Backup returns the backup of the state, which may not exist.
func (s Standby) Backup(ctx context.Context) (*document.Document[phase.State], error) {
	return document.Load[phase.State](ctx, s.Table, family.Site.Row(s.Pod), "witness")
}

// BackUp stores a state, unless a later one is there.
func (s Standby) BackUp(ctx context.Context, state phase.State) error {
	for {
		d, err := s.Backup(ctx)
		if err != nil || !state.Supersedes(d.Value) {
			return err
		}
		if swapped, err := d.Swap(ctx, state); swapped || err != nil {
			return err
		}
	}
}

// UseStandbys names the places of a site, of which the first has no Pod. Call it before the control is in use.
func (c *Control) UseStandbys(places func(phase.State) []Standby) { c.standbys = places }

// StandbyState returns the backup of the state, if that lets a process run without the control server.
func (c *Control) StandbyState(ctx context.Context) (phase.State, bool) {
	places := c.standbys(phase.State{})
	if len(places) == 0 {
		return phase.State{}, false
	}
	d, err := places[0].Backup(ctx)
	if err != nil || !d.Value.AllowsStandby() {
		return phase.State{}, false
	}
	c.remember(d.Value)
	return d.Value, true
}

// standbyLeases returns the leases in Cassandra, after making sure that any later one will see the state.
// A tracker keeps its lease in every pod, so one pod that serves is enough to ask.
func (c *Control) standbyLeases(ctx context.Context, state phase.State) ([]Lease, error) {
	read := func(place Standby) ([]Lease, error) {
		ctx, cancel := context.WithTimeout(ctx, 3*standbyTimeout)
		defer cancel()
		if err := place.BackUp(ctx, state); err != nil {
			return nil, err
		}
		return c.leasesAt(ctx, place.Table, place.leaseAddress())
	}
	places := c.standbys(state)
	if len(places) == 0 {
		return nil, nil
	}
	leases, err := read(places[0])
	if err != nil {
		return nil, err
	}
	for _, place := range places[1:] {
		if state.Pod(place.Pod).Stage != phase.Serving {
			continue
		}
		var inPod []Lease
		if inPod, err = read(place); err == nil {
			return append(leases, inPod...), nil
		}
	}
	return leases, err
}

// AwaitStandby returns once no tracker with a lease in Cassandra is behind. Unlike Reports it asks in every phase,
// since overrides can take a site further down than phase.State.CountsStandby expects such trackers.
func (c *Control) AwaitStandby(ctx context.Context) error {
	return Patiently(ctx, func() error {
		state, err := c.State(ctx)
		if err != nil {
			return err
		}
		leases, err := c.standbyLeases(ctx, state)
		if err != nil {
			return err
		}
		return state.RequireSettled(reportsOf(leases))
	})
}

var errLeftCassandra = errors.New("the site has left the phase cassandra")

// beatOnStandby is Beat with Cassandra in the control server's place. It needs every pod, so that no part of a
// site can go on alone.
func (m *Member) beatOnStandby(ctx context.Context, known phase.State) error {
	ctx, cancel := context.WithTimeout(ctx, beatTimeout)
	defer cancel()
	start, lease, places := time.Now(), m.nextLease(), m.control.standbys(known)
	for _, place := range places {
		if m.standby[place.Pod] == nil {
			m.standby[place.Pod] = document.New[Lease](place.Table, place.leaseAddress(), m.lease.Field)
		}
		if err := overwrite(ctx, m.standby[place.Pod], lease); err != nil {
			return err
		}
	}
	newest := known
	for _, place := range places {
		d, err := place.Backup(ctx)
		if err != nil {
			return err
		}
		if d.Value.Site == known.Site && d.Value.Supersedes(newest) {
			newest = d.Value
		}
	}
	// After a retirement the barrier counts only ordinary leases, once one lease time has passed.
	retired, err := document.Load[record](ctx, m.control.table.successor, stateAddress, stateField)
	if err != nil {
		return err
	}
	if retired.Exists() {
		m.control.table.moved.Store(true)
		return m.beatOnControl(ctx, beatTimeout)
	}
	m.control.remember(newest)
	if len(newest.Pods) > len(known.Pods) {
		return errors.New("the site has gained a pod, which has yet to get the lease")
	}
	return m.adopt(newest, func() error {
		if !m.leaseState.RenewStandby(newest, start, time.Now()) {
			return errLeftCassandra
		}
		return nil
	})
}

// leaveStandby removes the leases in Cassandra, so that nobody waits for them to run out.
func (m *Member) leaveStandby(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, standbyTimeout)
	defer cancel()
	for _, d := range m.standby {
		if d.Reload(ctx) == nil {
			_, _ = d.Delete(ctx)
		}
	}
	clear(m.standby)
}
