package rollup

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// backlogEntries is a size of batch that ingest reaches only when events are waiting for it.
	backlogEntries = 3000
	// A smaller batch that takes over slowWrite shows that the store or its link is saturated. That counts for slowFor.
	slowWrite = 500 * time.Millisecond
	slowFor   = 5 * time.Second
	// While ingest is busy, a worker rests yieldRatio times as long as it works, until new events have waited yieldFor.
	yieldRatio = 20
	yieldFor   = 5 * time.Minute
)

// LoadMeter times the writes to a store, to tell when the workers should leave the store to ingest.
type LoadMeter struct {
	driver.ReadWriter

	largeWrites atomic.Int64 // under way
	busyUntil   atomic.Pointer[time.Time]
}

// Put passes the batch on.
func (m *LoadMeter) Put(ctx context.Context, batch driver.Batch) error {
	isLarge := len(batch.Entries)+len(batch.Remove) >= backlogEntries
	if isLarge {
		m.largeWrites.Add(1)
		defer m.largeWrites.Add(-1)
	}
	start := time.Now()
	err := m.ReadWriter.Put(ctx, batch)
	switch took := time.Since(start); {
	case isLarge: // stay busy until the backlog's next batch
		m.busyUntil.Store(new(time.Now().Add(min(took, time.Second))))
	case took > slowWrite:
		m.busyUntil.Store(new(time.Now().Add(slowFor)))
	}
	return err
}

// Busy reports whether a backlog is being written, or writes are slow.
func (m *LoadMeter) Busy() bool {
	until := m.busyUntil.Load()
	return m.largeWrites.Load() > 0 || (until != nil && time.Now().Before(*until))
}

// yielding runs a piece of work. While ingest is busy, only one piece runs at a time, and a long rest follows it.
func (w *Worker) yielding(ctx context.Context, work func() error) error {
	if !w.load.Busy() {
		return work()
	}
	w.whileBusy.Lock()
	defer w.whileBusy.Unlock()
	start := time.Now()
	err := work()
	until := time.Now().Add(yieldRatio * time.Since(start))
	for time.Now().Before(until) && w.load.Busy() && ctx.Err() == nil {
		_ = periodic.Sleep(ctx, min(time.Until(until), 50*time.Millisecond))
	}
	return err
}
