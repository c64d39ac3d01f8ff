package reconcile

import (
	"context"

	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
)

// PayDebt replays to Cassandra what it missed, apart from debt that another process is paying.
func (w *Worker) PayDebt(ctx context.Context, state phase.State) (rows int64, err error) {
	source, ok := w.Stores[composite.Old].(repository.TimeScanner)
	if !ok || !state.Rung.Writes(composite.Old) || !state.Rung.Writes(composite.New) {
		return 0, nil
	}
	schema := w.Schema(state)
	return w.Control.PayDebt(ctx, func(ctx context.Context, from, through int64, wrote func(int) error) error {
		for _, span := range source.Period(from, through) {
			err := eachWindow(ctx, w.Stores[composite.Old], span, func(ctx context.Context, owed window) error {
				if _, _, err := copyRows(ctx, w.Stores[composite.New], schema, owed.entries); err != nil {
					return err
				}
				return wrote(owed.rows())
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}
