package tracker

import (
	"context"
	"fmt"
	"sync"

	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/internal/httpapi"
	"github.com/crossfade/crossfade/internal/rollup"
)

func (t *tracker) rollups() (feature, error) {
	ctx, cancel := context.WithTimeout(context.Background(), control.AttemptTimeout)
	defer cancel()
	changes, err := t.RecordRollups(ctx)
	if err != nil {
		return feature{}, fmt.Errorf("record the rollups: %w", err)
	}
	for _, change := range changes {
		t.Log.Info(change)
	}
	reader, worker := t.Rollups(), t.RollupWorker()
	t.registry.MustRegister(rollup.Metrics{Reader: reader, Worker: worker})
	return feature{api: []httpapi.Part{reader.API()}, run: func(ctx context.Context) error {
		report := control.Warner(t.Log, "work on the rollups")
		var watching sync.WaitGroup
		watching.Go(func() { t.WatchOldTables(ctx, report) })
		worker.Run(ctx, report)
		watching.Wait()
		return nil
	}}, nil
}
