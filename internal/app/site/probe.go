package site

import (
	"context"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Probe reads from each store that the phase uses, and returns by composite.Side why it does not answer.
// Where there are several pods, their own probes speak for Cassandra.
func (s *Site) Probe(ctx context.Context, state phase.State) (failures [2]error) {
	var probes sync.WaitGroup
	for _, side := range []composite.Side{composite.Old, composite.New} {
		probes.Go(func() { failures[side] = s.probe(ctx, state, side) })
	}
	probes.Wait()
	return failures
}

func (s *Site) probe(ctx context.Context, state phase.State, side composite.Side) error {
	if s.Sides[side] == nil || !state.Rung.Writes(side) || (side == composite.New && s.Pods.Router != nil) {
		return nil
	}
	return probeRead(ctx, s.Sides[side])
}

// probeRead leaves the old tables out, as one may lack the index for such a read.
func probeRead(ctx context.Context, store driver.Store) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := driver.Own(store).Read(ctx, driver.History("crossfade probe"), driver.Everything(1))
	return err
}

// watchStore returns the chore that lets an idle tracker notice that a store is lost.
func (s *Session) watchStore(side composite.Side) func(context.Context, phase.State) error {
	return func(ctx context.Context, state phase.State) error {
		start := time.Now()
		err := s.probe(ctx, state, side)
		if ctx.Err() == nil {
			s.Monitor.Probed(side, time.Since(start), err)
		}
		return nil
	}
}
