package debt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/period"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/lease"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	leaseTTL  = 5 * time.Second
	saveEvery = time.Second
	// A period is paid by slices of time, which widen or narrow to hold about sliceRows.
	firstSlice = int64(10 * time.Second / time.Microsecond)
	sliceRows  = 50_000
)

// Copier copies rows from MySQL to Cassandra, and returns how many it wrote.
type Copier interface {
	CopyKeys(ctx context.Context, keys []events.Key) (rows int64, err error)
	CopyPeriod(ctx context.Context, times period.Period) (rows int64, err error)
}

var errChanged = errors.New("another process has changed the debt")

// Pay copies what Cassandra is owed, and returns how many rows it wrote. It does nothing while another process pays.
func Pay(ctx context.Context, table driver.Table, copier Copier) (rows int64, err error) {
	p := &payer{table: table, copier: copier}
	err = lease.Named(table, "debt", leaseTTL).Do(ctx, p.payAll)
	if err == nil || errors.Is(err, lease.ErrLost) || errors.Is(err, errChanged) {
		return p.rows, nil
	}
	return p.rows, fmt.Errorf("replay the debt: %w", err)
}

type payer struct {
	table  driver.Table
	copier Copier
	rows   int64                // written so far
	left   atomic.Pointer[debt] // of the document that is being paid
	width  int64                // of the next slice of a period
}

func (p *payer) payAll(ctx context.Context) error {
	for {
		merged, more, err := p.merge(ctx)
		if err != nil || merged == nil {
			return err
		}
		if err := p.pay(ctx, merged); err != nil || !more {
			return err
		}
	}
}

// merge moves the debts into one document, so that periods which several trackers owe are copied once.
// It reports whether any did not fit.
func (p *payer) merge(ctx context.Context) (merged *document.Document[debt], more bool, err error) {
	all, err := document.LoadAll[debt](ctx, p.table, debtAddress)
	if err != nil {
		return nil, false, err
	}
	// The last payer's document comes first, so that payments which keep failing do not leave ever more documents.
	slices.SortFunc(all, func(a, b *document.Document[debt]) int { return b.Value.Saved.Compare(a.Value.Saved) })
	for _, d := range all {
		if merged != nil && merged.Value.plus(d.Value).room() <= 0 {
			more = true
			continue
		}
		switch err = save(ctx, d, d.Value); {
		case errors.Is(err, errChanged): // its ledger has just added to it, so it waits for the next payment
			continue
		case err == nil && merged == nil:
			merged = d
		case err == nil:
			err = absorb(ctx, merged, d)
		}
		if err != nil {
			return nil, false, err
		}
	}
	return merged, more, nil
}

// absorb adds one debt to another before it deletes it. A kill in between only has some rows copied twice.
func absorb(ctx context.Context, into, d *document.Document[debt]) error {
	both, err := into.Value.plus(d.Value).spill(ctx, into.Table)
	if err != nil {
		return err
	}
	if err := save(ctx, into, both); err != nil {
		return err
	}
	_, err = d.Delete(ctx)
	return err
}

// save stores a debt with a new time. That always changes the document, so its Ledger starts a new one.
func save(ctx context.Context, d *document.Document[debt], value debt) error {
	value.Saved = time.Now()
	swapped, err := d.Swap(ctx, value)
	if err == nil && !swapped {
		return errChanged
	}
	return err
}

// pay copies one debt and deletes it. Meanwhile it keeps saving what is left, from which the next payer goes on after a kill.
func (p *payer) pay(ctx context.Context, d *document.Document[debt]) error {
	p.left.Store(new(d.Value))
	p.width = firstSlice
	saveProgress := func(context.Context) error { return save(ctx, d, *p.left.Load()) } // stop must not interrupt a swap

	work, stop := context.WithCancelCause(ctx)
	stopSaving := periodic.Start(work, periodic.Task{Delay: saveEvery, Interval: saveEvery, Do: saveProgress, Report: stop})
	err := p.copyAll(work)
	stop(err)
	stopSaving()
	if err != nil {
		_ = saveProgress(ctx)
		return context.Cause(work)
	}
	_, err = d.Delete(ctx)
	return err
}

// copyAll copies a part at a time, and keeps left up to date.
func (p *payer) copyAll(ctx context.Context) (err error) {
	for ctx.Err() == nil {
		var rows int64
		next := *p.left.Load()
		switch {
		case len(next.Chunks) > 0:
			rows, err = p.copyChunk(ctx, next.Chunks[0])
			next.Chunks = next.Chunks[1:]
		case len(next.Keys) > 0:
			rows, err = p.copyKeys(ctx, next.Keys)
			next.Keys = nil
		case len(next.Periods) > 0:
			next.Periods, rows, err = p.copySlice(ctx, next.Periods)
		default:
			return nil
		}
		p.rows += rows
		if err != nil {
			return err
		}
		next.Events = max(next.Events-rows, 1)
		p.left.Store(&next)
	}
	return ctx.Err()
}

func (p *payer) copyKeys(ctx context.Context, list keyList) (rows int64, err error) {
	keys, err := list.parse()
	if err != nil {
		return 0, err
	}
	return p.copier.CopyKeys(ctx, keys)
}

func (p *payer) copyChunk(ctx context.Context, c chunk) (rows int64, err error) {
	stored, err := document.Load[keyList](ctx, p.table, chunksAddress, c.Field)
	if err != nil || !stored.Exists() { // a chunk that is gone was paid by an earlier payer
		return 0, err
	}
	if rows, err = p.copyKeys(ctx, stored.Value); err != nil {
		return rows, err
	}
	return rows, p.table.Remove(ctx, chunksAddress, c.Field)
}

// copySlice copies the start of the first period, and returns the rest.
func (p *payer) copySlice(ctx context.Context, periods period.Set) (rest period.Set, rows int64, err error) {
	from, end := periods[0][0], periods[0][1]
	through := min(end, from+p.width)
	rows, err = p.copier.CopyPeriod(ctx, period.Period{from, through})
	if through == end {
		return periods[1:], rows, err
	}
	if rows < sliceRows/2 {
		p.width *= 2
	} else if rows > sliceRows*2 {
		p.width = p.width/2 + 1
	}
	return slices.Concat(period.Set{{through + 1, end}}, periods[1:]), rows, err
}
