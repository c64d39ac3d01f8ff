// Package site puts a config's stores, control state and repository together.
package site

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/user"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/alert"
	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// probeTimeout bounds a question to a store that may well be down.
const probeTimeout = 3 * time.Second

// Site is one process's view of a site. Call Init or Open first.
type Site struct {
	*Stores
	Config  *config.Config
	Control *control.Control
	Log     *slog.Logger

	// copyTarget is set for a one-off copy. It is the keyspace's table, where a site that serves it keeps its rollups.
	copyTarget driver.Table
}

// New returns the site of a config, on stores that it takes over.
func New(cfg *config.Config, stores *Stores, log *slog.Logger) *Site {
	return &Site{Stores: stores, Config: cfg, Log: log}
}

// Open finds the control state, and refuses a config that does not fit it. An embedded site records its config first.
func (s *Site) Open(ctx context.Context) (phase.State, error) {
	if s.Embedded {
		if _, err := s.Init(ctx); err != nil {
			return phase.State{}, err
		}
		if _, _, err := s.Worker().BuildIndexes(ctx); err != nil {
			return phase.State{}, err
		}
	}
	state, err := s.find(ctx)
	if backup, ok := s.standbyState(ctx, err); ok {
		state = backup
	} else if err != nil {
		return state, adviseInit(err)
	}
	if err := state.AdmitsAtStart(s.layout()); err != nil {
		return state, err
	}
	if err := s.checkClock(ctx, state); err != nil {
		return state, err
	}
	s.adopt(state)
	// Cassandra is left for later where MySQL can serve: it may be down, and nothing waits for it there.
	_, err = s.checkStamps(ctx, state, slices.DeleteFunc(s.hostsOf(state), func(h host) bool { return h.Kind == phase.Keyspace && state.Rung < phase.AllReads }))
	return state, err
}

// checkClock refuses to apply retention by a clock that is far off, which would drop events or buckets that are still wanted.
func (s *Site) checkClock(ctx context.Context, state phase.State) error {
	store := driver.Own(s.Sides[composite.Old])
	if state.Rung == phase.Cassandra {
		store = s.Sides[composite.New]
	}
	clock, ok := store.(driver.Clock)
	if !ok || (state.Layout.Retention == 0 && len(s.Config.Rollups) == 0) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 3*probeTimeout)
	defer cancel()
	theirs, err := clock.Now(ctx)
	if off := time.Since(theirs).Abs(); err == nil && off > 30*time.Minute {
		return phase.Refuse(phase.GateConfig, "correct the clock that is wrong",
			"this machine's clock and that of %s differ by %s, and retention depends on them", store.Name(), off.Round(time.Minute))
	}
	return err
}

// Find finds the control state and asks nothing else, for the commands that must work whatever else is wrong.
func (s *Site) Find(ctx context.Context) (phase.State, error) {
	state, err := s.find(ctx)
	if _, ok := s.standbyState(ctx, err); ok {
		return state, fmt.Errorf("%w\nthe site is in cassandra, so trackers go on storing and serving events; bring the control server back for all else", err)
	}
	return state, adviseInit(err)
}

func adviseInit(err error) error {
	if errors.Is(err, control.ErrNoState) {
		return fmt.Errorf("%w: run `migrator init`", err)
	}
	return err
}

func (s *Site) find(ctx context.Context) (state phase.State, err error) {
	home, successor := s.tables[composite.Old], s.tables[composite.New]
	if home == nil {
		home, successor = successor, nil
	}
	read := func(c *control.Control, timeout time.Duration) (phase.State, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return c.State(ctx)
	}
	s.Control = s.newControl(home, successor)
	s.Control.UseStandbys(s.standbys)
	s.Control.TransferOnRetire(alert.StateTransfer{}, rollup.StateTransfer{}, reconcile.ThrottleTransfer{})
	if state, err = read(s.Control, 2*probeTimeout); err == nil || successor == nil {
		return state, err
	}
	// Cassandra holds a state only once MySQL is retired, and then MySQL may be gone.
	moved := s.newControl(successor, nil)
	if state, movedErr := read(moved, probeTimeout); movedErr == nil {
		s.Control = moved
		return state, nil
	}
	return state, err
}

func actor() string {
	name := "unknown"
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname()
	return name + "@" + host
}

// layout returns what the config says about where events lie.
func (s *Site) layout() phase.Config {
	layout := phase.Config{Retention: time.Duration(s.Config.Retention)}
	for _, h := range s.hosts {
		layout.Parts = append(layout.Parts, h.Part)
	}
	layout.Parts = append(layout.Parts, s.oldParts...)
	for _, index := range s.Config.Indexes {
		definition := "field " + index.Field
		if index.Bucket != 0 {
			definition += ", bucket " + index.Bucket.String()
		}
		layout.Parts = append(layout.Parts, phase.Part{Kind: phase.Index, Name: index.Name, Definition: definition})
	}
	return layout
}

// Schema returns the configured indexes, and the retention that is recorded.
func (s *Site) Schema(state phase.State) driver.Schema {
	schema := driver.Schema{Retention: state.Layout.Retention}
	for _, index := range s.Config.Indexes {
		building := !slices.Contains(ready(state, phase.Index), index.Name)
		schema.Indexes = append(schema.Indexes, driver.Index{Name: index.Name, Field: index.Field, Building: building})
	}
	return schema
}

func ready(state phase.State, kind phase.Kind) (names []string) {
	for _, part := range state.Parts(kind) {
		if part.Stage == phase.Ready {
			names = append(names, part.Name)
		}
	}
	return names
}

// adopt keeps new rows off a server that some tracker may not read yet.
func (s *Site) adopt(state phase.State) {
	if s.writeTo != nil && !state.Retired {
		s.writeTo(ready(state, phase.Server))
	}
}

// Worker returns a worker for the site's jobs.
func (s *Site) Worker() *reconcile.Worker {
	admits := func(state phase.State) error { return state.Admits(s.layout()) }
	return &reconcile.Worker{Control: s.Control, Stores: s.markedSides(), Tables: s.OldTables, Schema: s.Schema, Admits: admits}
}

// Request returns the request for a move, with the checks that its gates need.
func (s *Site) Request(move phase.Move, reason string) control.Request {
	return control.Request{Move: move, Reason: reason, CheckCassandra: s.CheckCassandra, CheckTables: s.tableFacts}
}
