package control

import (
	"context"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// ProbeRead returns why a store does not answer a small read. Give it a store without old tables, since one of those
// may lack the index for such a read.
func ProbeRead(ctx context.Context, store driver.Store) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := store.Read(ctx, driver.History("crossfade probe"), driver.Everything(1))
	return err
}

// Probes holds the stores to probe, by composite.Side. A nil store is skipped, as is one that the phase does not write.
type Probes [2]driver.Store

// Failures returns, by composite.Side, why each store does not answer.
func (p Probes) Failures(ctx context.Context, state phase.State) (failures [2]error) {
	var probes sync.WaitGroup
	for side := range p {
		probes.Go(func() { failures[side] = p.probe(ctx, state, composite.Side(side)) })
	}
	probes.Wait()
	return failures
}

// Task lets an idle tracker notice that a store is lost.
func (p Probes) Task(m *Member, side composite.Side) periodic.Task {
	return m.Task(time.Second, func(ctx context.Context, state phase.State) error {
		start := time.Now()
		err := p.probe(ctx, state, side)
		if ctx.Err() == nil {
			m.options.Monitor.Probed(side, time.Since(start), err)
		}
		return nil
	})
}

func (p Probes) probe(ctx context.Context, state phase.State, side composite.Side) error {
	if p[side] == nil || !state.Rung.Writes(side) {
		return nil
	}
	return ProbeRead(ctx, p[side])
}
