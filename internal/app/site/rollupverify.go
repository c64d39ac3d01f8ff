package site

import (
	"cmp"
	"context"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
)

// VerifyRollups compares the rollups with the events, with a worker's parallelism and rate. It returns nil if the site has none.
func (s *Site) VerifyRollups(ctx context.Context, worker *reconcile.Worker, repair bool) (*rollup.Verification, error) {
	if inUse, err := (&rollup.Hook{Table: s.Control.CurrentTable}).InUse(ctx); !inUse {
		return nil, err
	}
	var found rollup.Verification
	err := s.WithSession(ctx, "verifier", nil, func(ctx context.Context, session *Session) (err error) {
		options := rollup.VerifyOptions{Repair: repair, Parallel: cmp.Or(worker.Parallel, job.DefaultParallel), Rate: worker.Rate, MarkOthers: session.OldRows.Mark}
		found, err = session.RollupWorker().Verify(ctx, options)
		return err
	})
	return &found, err
}
