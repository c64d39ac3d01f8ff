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

// standbyTimeout bounds the wait for one standby, and for the control server while a tracker could do without it.
const standbyTimeout = time.Second

// standby is a place in Cassandra that holds a backup of the control state, and the leases of trackers that cannot
// reach the control server in the phase cassandra.
type standby struct {
	// pod is empty for the main standby, which every site with Cassandra has. A site with several pods also has one in each.
	pod   string
	table driver.Table
}

func (s standby) leaseAddress() driver.Address {
	return family.StandbyLeases.Row(s.pod)
}

func (c *Control) mainStandby() standby { return standby{table: c.options.Backup} }

// standbys returns the main standby, followed by that of each pod. A site without Cassandra has none.
func (c *Control) standbys(state phase.State) []standby {
	if c.options.Cassandra == nil {
		return nil
	}
	places := []standby{c.mainStandby()}
	if len(state.Pods) > 1 {
		for _, pod := range state.Pods {
			places = append(places, standby{pod.Name, c.options.PodTable(pod.Name)})
		}
	}
	return places
}

// standbyLeases backs the state up and then returns the leases in Cassandra, so that a tracker whose lease it misses sees that state.
// A tracker keeps its lease in every pod, so one pod that serves is enough to ask.
func (c *Control) standbyLeases(ctx context.Context, state phase.State) ([]Lease, error) {
	read := func(place standby) ([]Lease, error) {
		ctx, cancel := context.WithTimeout(ctx, 3*standbyTimeout)
		defer cancel()
		if err := c.backUp(ctx, place, state); err != nil {
			return nil, err
		}
		return c.leasesAt(ctx, place.table, place.leaseAddress())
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
		if state.Pod(place.pod).Stage != phase.Serving {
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
	start := time.Now()
	lease := m.nextLease()
	places := m.control.standbys(known)
	for _, place := range places {
		if m.standby[place.pod] == nil {
			m.standby[place.pod] = document.New[Lease](place.table, place.leaseAddress(), m.lease.Field)
		}
		if err := renewLease(ctx, m.standby[place.pod], lease); err != nil {
			return err
		}
	}
	newest := known
	for _, place := range places {
		backup, err := place.backup(ctx)
		if err != nil {
			return err
		}
		if backup.Site == known.Site && backup.Supersedes(newest) {
			newest = backup
		}
	}
	// Once MySQL is retired nobody looks at standby leases, so this tracker must follow the state and take an ordinary one.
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
	return m.adopt(ctx, newest, func() error {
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
		releaseLease(ctx, d)
	}
	clear(m.standby)
}
