package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/debt"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/period"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// debtReaders is low, since a tracker pays with the connections that also serve its reads.
	debtReaders = 4
	// minKeysToScan is the number of keys from which a scan is tried. Reading fewer one by one costs less than a wasted page.
	minKeysToScan = 200
)

// PayDebt replays to Cassandra what it missed, unless another process is doing so. It obeys the throttle.
func (w *Worker) PayDebt(ctx context.Context, state phase.State) (rows int64, err error) {
	if !state.Rung.Writes(composite.Old) || !state.Rung.Writes(composite.New) {
		return 0, nil
	}
	if owed, err := w.Control.Debt(ctx); err != nil || owed == 0 {
		return 0, err
	}
	if w.BeforePaying != nil {
		if err := w.BeforePaying(ctx); err != nil {
			return 0, fmt.Errorf("the debt waits: %w", err)
		}
	}
	if w.Own == nil {
		return 0, errors.New("the debt cannot be read, since the config has no MySQL")
	}
	p := &payer{Worker: w}
	stop := p.scanner.Obey(ctx, w.pace())
	defer stop()
	if rows, err = debt.Pay(ctx, w.Control.Table(), p); err == nil && rows > 0 {
		err = p.scanner.Wait(ctx, 0) // or many small payments would add up to more than the rate
	}
	return rows, err
}

// payer is the debt.Copier of one payment.
type payer struct {
	*Worker
	scanner job.Scanner
	written int64 // by the current call of CopyPeriod or CopyKeys
}

func (p *payer) CopyPeriod(ctx context.Context, missed period.Period) (int64, error) {
	p.written = 0
	spans := p.Own.Period(missed[0], missed[1])
	err := p.scanner.Scan(ctx, p.Own, spans, job.WindowRows, func(ctx context.Context, owed job.Window) error {
		return p.write(ctx, owed.Entries)
	})
	return p.written, err
}

func (p *payer) CopyKeys(ctx context.Context, keys []events.Key) (rows int64, err error) {
	p.written = 0
	keys = slices.Compact(slices.SortedFunc(slices.Values(keys), events.Key.Compare))
	if len(keys) >= minKeysToScan {
		keys, err = p.copyByScan(ctx, keys)
	}
	for err == nil && len(keys) > 0 {
		err = p.scanner.Step(ctx, func(ctx context.Context, allowed int) (int, error) {
			some := keys[:min(allowed, len(keys))]
			keys = keys[len(some):]
			return len(some), p.copyByKey(ctx, some)
		})
	}
	return p.written, err
}

// copyByScan looks for ascending keys by a scan of their period, which is much faster while they are most of its rows.
// It gives up at the first page where they are not, and returns the keys that it has not met.
func (p *payer) copyByScan(ctx context.Context, keys []events.Key) (left []events.Key, err error) {
	met := map[events.Key]bool{}
	spans := p.Own.Period(keys[0].Time, keys[len(keys)-1].Time)
	err = p.scanner.Scan(ctx, p.Own, spans, job.OnePage, func(ctx context.Context, page job.Window) error {
		var owed []driver.Entry
		for _, entry := range page.Entries {
			if at, found := slices.BinarySearchFunc(keys, entry.Key, events.Key.Compare); found {
				owed = append(owed, entry)
				met[keys[at]] = true
			}
		}
		err := p.write(ctx, owed)
		if err == nil && len(owed)*4 < page.Rows() {
			return errStop
		}
		return err
	})
	if errors.Is(err, errStop) {
		err = nil
	}
	return slices.DeleteFunc(keys, func(key events.Key) bool { return met[key] }), err
}

// copyByKey skips a row that MySQL no longer has, such as one that has expired.
func (p *payer) copyByKey(ctx context.Context, keys []events.Key) error {
	var mu sync.Mutex
	var read []driver.Entry
	size := 0
	byUser := map[string][]events.Key{}
	for _, key := range keys {
		byUser[key.UserID] = append(byUser[key.UserID], key)
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(debtReaders)
	for userID, keys := range byUser {
		for some := range slices.Chunk(keys, keysAtOnce) {
			group.Go(func() error {
				history := driver.History(userID)
				_, err := findIn(groupCtx, p.Own, history, some, len(some), func(row driver.Row) {
					mu.Lock()
					defer mu.Unlock()
					read = append(read, driver.Entry{Partition: history, Row: &row})
					size += len(row.Attributes.JSON())
				})
				mu.Lock()
				defer mu.Unlock()
				if err == nil && size >= driver.PageBytes {
					err = p.write(ctx, read)
					read, size = nil, 0
				}
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return p.write(ctx, read)
}

// write reads the state again, since the throttle may have delayed the payment for a long time.
func (p *payer) write(ctx context.Context, owed []driver.Entry) error {
	if len(owed) == 0 {
		return nil
	}
	state, err := p.Control.State(ctx)
	if err != nil {
		return err
	}
	if !state.Rung.Writes(composite.New) {
		return phase.Refuse(phase.GatePhase, "migrator status", "trackers no longer write to Cassandra")
	}
	_, damaged, err := copyRows(ctx, &p.scanner, p.Stores[composite.New], p.Schema(state), owed)
	if err == nil && len(damaged) > 0 {
		err = p.recordDamage(ctx)
	}
	if err == nil {
		p.written += int64(len(owed))
	}
	return err
}

// recordDamage withdraws both stores' completeness, since MySQL holds an altered row that Cassandra will never get.
func (p *payer) recordDamage(ctx context.Context) error {
	_, err := p.Control.Update(ctx, func(state phase.State) (phase.State, control.Change, error) {
		next, withdrawn := state.RecordMismatch([2]bool{true, true})
		if len(withdrawn) == 0 {
			return state, control.Change{}, nil
		}
		return next, control.Change{Action: "found an owed row altered in MySQL, so both stores differ"}, nil
	})
	return err
}
