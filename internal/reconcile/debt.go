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
			for cursor, first := []byte(nil), true; first || cursor != nil; first = false {
				rows, next, err := w.payWindow(ctx, schema, span, cursor)
				if err != nil {
					return err
				}
				if err := wrote(rows); err != nil {
					return err
				}
				cursor = next
			}
		}
		return nil
	})
}

func (w *Worker) payWindow(ctx context.Context, schema repository.Schema, span repository.Span, cursor []byte) (rows int, next []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	window, next, err := readWindow(ctx, w.Stores[composite.Old], span, cursor)
	if err == nil {
		_, err = copyRows(ctx, w.Stores[composite.New], schema, window)
	}
	return len(window), next, err
}
