// Package setup creates a site, or brings it into line with a changed config. It is the work of `migrator init`.
package setup

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/pods"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// Site is what a config names.
type Site struct {
	Control *control.Control
	Layout  phase.Config
	Rollups []config.Rollup
	// IsCopy is set for a one-off copy, which leaves the keyspace's pods and rollups alone.
	IsCopy bool

	// Stores and CreateTables are indexed by composite.Side. A store that needs no tables has no function.
	Stores       [2]driver.Store
	CreateTables [2]func(context.Context) error
	OldTables    oldtable.Set
	Pods         pods.Set
}

// Result says what was done.
type Result struct {
	Created bool     `json:"created"`
	Changes []string `json:"changes"`
}

// Init creates the tables and the control state that are missing, and records a changed config.
// The state is the site's present one, unless isNew says that it has none.
func (s Site) Init(ctx context.Context, state phase.State, isNew bool) (Result, error) {
	result := Result{Created: isNew, Changes: []string{}}
	if !state.Retired {
		for _, database := range s.OldTables {
			if err := s.checkMappings(ctx, state, database); err != nil {
				return result, err
			}
		}
	}
	blank, err := s.Control.BlankHosts(ctx, state)
	if err != nil {
		return result, err
	}
	// This comes before any table is made: a recreated keyspace must lose its reads before it can answer one with nothing.
	if !isNew {
		if state, err = s.reconfigure(ctx, blank, &result); err != nil {
			return result, err
		}
	}
	for side, create := range s.CreateTables {
		if create == nil || (state.Retired && composite.Side(side) == composite.Old) {
			continue
		}
		if err := create(ctx); err != nil {
			return result, err
		}
	}
	if isNew {
		if err := s.Control.Create(ctx, phase.NewState(rand.Text(), s.Layout, time.Now().UTC())); err != nil {
			return result, err
		}
	}
	if err := s.Control.WriteSiteIDs(ctx); err != nil || s.IsCopy {
		return result, err
	}
	changes, err := s.recordRollups(ctx, isNew)
	result.Changes = append(result.Changes, changes...)
	return result, err
}

func isTable(part phase.Part) bool { return part.Kind == phase.Table }

// checkMappings keeps a mapping from being recorded that would fail every read, or that names no table.
// One that is recorded already had a table then, so that has only gone.
func (s Site) checkMappings(ctx context.Context, state phase.State, database *oldtable.Database) error {
	var gone error
	anyExists := false
	for _, part := range s.Layout.Parts {
		name, isHere := strings.CutPrefix(part.Name, database.Server()+"/")
		if !isTable(part) || !isHere {
			continue
		}
		tables, err := database.Of(ctx, name)
		isRecorded := slices.ContainsFunc(state.Parts(phase.Table), func(p phase.Part) bool { return p.Name == part.Name })
		if isRecorded && errors.Is(err, driver.ErrTableGone) {
			gone = err
			continue
		} else if err != nil {
			return err
		}
		for _, table := range tables {
			if _, err := table.Sample(ctx, 1); err != nil {
				return err
			}
		}
		anyExists = true
	}
	if s.IsCopy && !anyExists { // a copy labels no server, so this may be another database
		return gone
	}
	return nil
}

// reconfigure records the config of an existing site. The blank hosts are those that are new or were wiped.
func (s Site) reconfigure(ctx context.Context, blank []phase.Part, result *Result) (phase.State, error) {
	hasBackup := !slices.ContainsFunc(blank, func(part phase.Part) bool { return part.Kind == phase.Keyspace })
	if hasBackup {
		recovered, err := s.Control.RecoverState(ctx)
		result.Changes = append(result.Changes, recovered...)
		if err == nil && len(recovered) > 0 { // the buckets went back in time too
			err = rollup.Invalidate(ctx, s.Control.CurrentTable(), "the control server was restored from a backup")
		}
		if err != nil {
			return phase.State{}, err
		}
	}
	if !s.IsCopy {
		if err := s.Pods.Add(ctx, s.Control, s.Layout); err != nil {
			return phase.State{}, err
		}
	}
	var changes []string
	state, err := s.Control.Update(ctx, func(state phase.State) (next phase.State, _ control.Change, err error) {
		next, changes, err = state.Reconfigure(s.Layout, blank, time.Now().UTC())
		return next, control.Change{Action: strings.Join(changes, "; ")}, err
	})
	result.Changes = append(result.Changes, changes...)
	if err == nil && len(blank) > 0 {
		err = s.Control.AwaitSettled(ctx)
	}
	return state, err
}

// recordRollups makes the site's rollups those of the config.
func (s Site) recordRollups(ctx context.Context, isNew bool) (changes []string, err error) {
	state, err := s.Control.State(ctx)
	if err != nil {
		return nil, err
	}
	recording := rollup.Recording{Rollups: s.Rollups, State: state, DropOthers: true}
	if isNew && len(s.Rollups) > 0 && !slices.ContainsFunc(s.Layout.Parts, isTable) { // a new site's keyspace may have been filled by a copy
		if recording.Empty, err = rollup.IsEmpty(ctx, s.Stores[state.Authority()]); err != nil {
			return nil, err
		}
	}
	changes, err = recording.Record(ctx, s.Control.CurrentTable())
	if recording.Empty {
		return nil, err
	}
	return changes, err
}

// AdmitCopy lets a one-off copy into a keyspace that is unused, or that is the only store of a site with this layout.
func AdmitCopy(ctx context.Context, keyspace control.Host, layout phase.Config) error {
	if inUse, err := control.HasSiteID(ctx, keyspace.Table); err != nil || !inUse {
		return err
	}
	state, err := control.New(keyspace.Table, nil, "").State(ctx)
	if errors.Is(err, driver.ErrNotInitialised) {
		return phase.Refuse(phase.GateConfig, "migrator backfill", "%s belongs to a site that is migrating from MySQL", keyspace.Part)
	} else if err != nil {
		return err
	}
	return state.AdmitsAtStart(layout)
}
