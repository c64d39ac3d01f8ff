package tracker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/base/retry"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/repository/driver"
)

func (t *tracker) openRollups() error {
	// The tracker must start even if the control table does not answer. It then records its rollups later.
	recordErr := t.Member.ControlProblem()
	if recordErr == nil {
		recordErr = t.recordRollups(context.Background(), 2*time.Second)
	}
	if errors.Is(recordErr, driver.ErrNewerFormat) {
		return recordErr
	}
	reader, worker := t.Rollups(), t.RollupWorker()
	t.registry.MustRegister(rollup.Metrics{Reader: reader, Worker: worker})
	t.routes = append(t.routes, reader.API())
	t.loops = append(t.loops, func(ctx context.Context) error {
		report := periodic.Warner(t.Log, "work on the rollups")
		var running sync.WaitGroup
		if recordErr != nil {
			running.Go(func() {
				_ = retry.Outage.Do(ctx, func() error { // it gives up only when ctx ends
					report(recordErr)
					recordErr = t.recordRollups(ctx, control.AttemptTimeout)
					return recordErr
				})
			})
		}
		running.Go(func() { t.OldRows.Watch(ctx, report) })
		worker.Run(ctx, report)
		running.Wait()
		return nil
	})
	return nil
}

func (t *tracker) recordRollups(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	changes, err := t.RecordRollups(ctx)
	if err != nil {
		return fmt.Errorf("record the rollups: %w", err)
	}
	for _, change := range changes {
		t.Log.Info(change)
	}
	return nil
}
