package tracker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/base/periodic"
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
	reader, worker := t.Rollups(), t.Rollup.NewWorker()
	t.registry.MustRegister(rollup.Metrics{Reader: reader, Worker: worker})
	t.routes = append(t.routes, reader.API())
	report := periodic.Warner(t.Log, "work on the rollups")
	t.loops = append(t.loops, func(ctx context.Context) error {
		worker.Run(ctx, report)
		return nil
	})
	t.loops = append(t.loops, func(ctx context.Context) error {
		for recordErr != nil && periodic.Sleep(ctx, time.Second) == nil {
			report(recordErr)
			recordErr = t.recordRollups(ctx, control.AttemptTimeout)
		}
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
