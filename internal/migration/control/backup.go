package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// Trackers keep a recent backup of the state in Cassandra. It shows a process that has just started, and so remembers
// nothing, that the control server was restored to an older state. In the phase cassandra it also lets a tracker run
// without the control server.

const backupField = "witness"

// backup returns the state backup, which is the zero state if there is none.
func (s standby) backup(ctx context.Context) (phase.State, error) {
	d, err := document.Load[phase.State](ctx, s.table, family.Site.Row(s.pod), backupField)
	return d.Value, err
}

// backUp stores a state, unless a later one is there. It first copies the erasures that the state counts.
func (c *Control) backUp(ctx context.Context, place standby, state phase.State) error {
	return document.Update(ctx, place.table, family.Site.Row(place.pod), backupField, func(backup *phase.State) error {
		if backup.Site == state.Site && backup.Erasures > state.Erasures || !state.Supersedes(*backup) {
			return document.ErrUnchanged
		}
		if forked, err := c.erasures.forked(ctx, place, *backup, state); err != nil {
			return err
		} else if forked {
			return refuseRestored(*backup)
		}
		if err := c.erasures.copyTo(ctx, place.table, backup.Erasures, state); err != nil {
			return err
		}
		*backup = state
		return nil
	})
}

// backUpEverywhere returns an error for each standby that it tries, the main one first.
// Once there are erasures it tries each pod that serves, so that a pod which is left alone has them.
func (c *Control) backUpEverywhere(ctx context.Context, state phase.State, timeout time.Duration) (errs []error) {
	for _, place := range c.standbys(state) {
		if place.pod == "" || (state.Erasures > 0 && state.Pod(place.pod).Stage == phase.Serving) {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			errs = append(errs, c.backUp(ctx, place, state))
			cancel()
		}
	}
	return errs
}

// keepBackup returns the task that backs up each new state.
func (c *Control) keepBackup() func(context.Context, phase.State) error {
	var saved int64
	timeout := probeTimeout
	return func(ctx context.Context, state phase.State) error {
		if state.Revision == saved || c.options.Cassandra == nil {
			return nil
		}
		errs := c.backUpEverywhere(ctx, state, timeout)
		if errors.Join(errs...) == nil {
			saved, timeout = state.Revision, probeTimeout
		} else if errors.Is(errors.Join(errs...), context.DeadlineExceeded) && state.Erasures > 0 {
			timeout = min(2*timeout, time.Minute) // there may be a long list to copy
		}
		if errs[0] != nil && state.Rung > phase.DualWrite { // below that, Cassandra may well be down
			return fmt.Errorf("copy the control state to Cassandra: %w", errs[0])
		}
		return nil
	}
}

// BackupState takes the error of reading the state. It returns the backup if that error means that the control server
// did not answer, and the phase lets a process run without it.
func (c *Control) BackupState(ctx context.Context, failure error) (phase.State, bool) {
	answered := failure == nil || errors.Is(failure, driver.ErrNotInitialised) || errors.Is(failure, driver.ErrNewerFormat)
	if answered || c.options.Cassandra == nil {
		return phase.State{}, false
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	backup, err := c.mainStandby().backup(ctx)
	if err != nil || !backup.AllowsStandby() {
		return phase.State{}, false
	}
	c.remember(backup)
	return backup, true
}

// newerBackup returns the backup if it has a later generation than the control state or an erasure that this lacks, and otherwise nil.
// It reads the backup first, so that a move between the two reads does not look like a restore.
func (c *Control) newerBackup(ctx context.Context) (*phase.State, error) {
	if c.options.Cassandra == nil {
		return nil, nil
	}
	backup, err := c.mainStandby().backup(ctx)
	if err != nil {
		return nil, err
	}
	state, err := c.State(ctx)
	if err != nil || backup.Site != state.Site {
		return nil, err
	}
	if backup.Generation <= state.Generation && backup.Erasures <= state.Erasures {
		if forked, err := c.erasures.forked(ctx, c.mainStandby(), backup, state); !forked {
			return nil, err
		}
	}
	return &backup, nil
}

func refuseRestored(backup phase.State) error {
	return phase.Refuse(phase.GateConfig, "migrator init", "the control state is older than the one that the fleet had in %s: was it restored from a backup?", backup.Position)
}

// RecoverState replaces a control state that has gone back in time with its backup, and says what it changed.
func (c *Control) RecoverState(ctx context.Context) (changes []string, err error) {
	backup, err := c.newerBackup(ctx)
	if backup == nil {
		return nil, err
	}
	action := fmt.Sprintf("recovered the control state of %s from its copy in Cassandra; MySQL may have lost events since its backup", backup.Position)
	state, err := c.Update(ctx, func(state phase.State) (_ phase.State, _ Change, err error) {
		later := *backup
		if state.Generation > later.Generation { // it has moved on since the restore
			later = state
		}
		next := state.Recover(later)
		next.Erasures, err = c.erasures.recover(ctx, *backup, state)
		return next, Change{Action: action}, err
	})
	for _, place := range c.standbys(state) { // their copies may have other numbers by now
		if err == nil && (place.pod == "" || state.Pod(place.pod).Stage == phase.Serving) {
			err = c.erasures.copyTo(ctx, place.table, 0, state)
		}
	}
	return []string{action}, err
}
