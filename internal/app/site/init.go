package site

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// InitResult says what Init did.
type InitResult struct {
	Created bool     `json:"created"`
	Changes []string `json:"changes"`
}

// Init creates the tables and the control state that are missing, and records a changed config.
func (s *Site) Init(ctx context.Context) (result InitResult, err error) {
	result.Changes = []string{}
	state, err := s.find(ctx)
	if result.Created = errors.Is(err, driver.ErrNotInitialised); err != nil && !result.Created {
		return result, err
	}
	if err := s.checkMappings(ctx, state); err != nil {
		return result, err
	}
	var blank []phase.Part
	for _, h := range s.hostsOf(state) {
		found, err := h.readStamp(ctx)
		if err != nil {
			return result, err
		}
		if err := h.refuseForeign(found, state); err != nil {
			return result, err
		}
		if (found == stamp{}) {
			blank = append(blank, h.Part)
		}
	}
	isBlank := slices.ContainsFunc(blank, func(part phase.Part) bool { return part.Kind == phase.Keyspace })
	if !result.Created && !isBlank && s.tables[composite.New] != nil {
		recovered, err := s.recoverState(ctx)
		if len(recovered) > 0 && err == nil { // the buckets went back in time too
			err = rollup.Invalidate(ctx, s.Control.CurrentTable(), "the control server was restored from a backup")
		}
		if result.Changes = append(result.Changes, recovered...); err != nil {
			return result, err
		}
	}
	if !result.Created {
		if err := s.addPods(ctx); err != nil {
			return result, err
		}
		var changes []string
		// Before any table is made: a recreated keyspace must lose its reads before it can answer one with nothing.
		state, err = s.Control.Update(ctx, func(state phase.State) (next phase.State, change control.Change, err error) {
			next, changes, err = state.Reconfigure(s.layout(), blank, time.Now().UTC())
			return next, control.Change{Action: strings.Join(changes, "; ")}, err
		})
		if result.Changes = append(result.Changes, changes...); err == nil && len(blank) > 0 {
			err = s.Control.AwaitSettled(ctx)
		}
		if err != nil {
			return result, err
		}
	}
	for side, create := range s.create {
		if create != nil && (!state.Retired || composite.Side(side) == composite.New) {
			if err := create(ctx); err != nil {
				return result, err
			}
		}
	}
	if result.Created {
		if err := s.Control.Create(ctx, phase.NewState(rand.Text(), s.layout(), time.Now().UTC())); err != nil {
			return result, err
		}
	}
	if err := s.stampAll(ctx); err != nil {
		return result, err
	}
	changes, err := s.initRollups(ctx, result.Created)
	result.Changes = append(result.Changes, changes...)
	return result, err
}

func (s *Site) stampAll(ctx context.Context) error {
	state, err := s.Control.State(ctx)
	if err != nil {
		return err
	}
	for _, h := range s.hostsOf(state) {
		if _, err := document.New[stamp](h.table, stampAddress, stampField).Swap(ctx, stamp{state.Site, h.Key()}); err != nil {
			return fmt.Errorf("mark %s as this site's: %w", h.Part, err)
		}
		if err := s.check(ctx, h, state, 5*probeTimeout); err != nil { // two names may point to one database
			return err
		}
	}
	_, err = s.Control.Advance(ctx)
	return err
}
