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
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// debtReaders is few, as a tracker pays with the connections that also serve its reads.
	debtReaders = 4
	// worthAScan is how many keys cost more to read one by one than a page of a scan that may be of no use.
	worthAScan = 200
)

// PayDebt replays to Cassandra what it missed, apart from debt that another process is paying. It obeys the throttle.
func (w *Worker) PayDebt(ctx context.Context, state phase.State) (rows int64, err error) {
	if !state.Rung.Writes(composite.Old) || !state.Rung.Writes(composite.New) {
		return 0, nil
	}
	if debt, err := w.Control.Debt(ctx); err != nil || debt == 0 {
		return 0, err
	}
	p := &payer{Worker: w, source: driver.Own(w.Stores[composite.Old])}
	stopGoverning := w.govern(ctx, &p.pacer, func(ctx context.Context) int {
		payers, _ := w.Control.Payers(ctx) // the payment meets that failure too
		return payers
	})
	defer stopGoverning()
	if rows, err = w.Control.PayDebt(ctx, p); err == nil && rows > 0 {
		_, err = p.pacer.wait(ctx) // or many small payments would add up to more than the rate
	}
	return rows, err
}

// payer is the control.Copier of one payment.
type payer struct {
	*Worker
	throttled
	source driver.Store
}

func (p *payer) CopyPeriod(ctx context.Context, period control.Period) (rows int64, err error) {
	source, ok := p.source.(driver.TimeScanner)
	if !ok {
		return 0, fmt.Errorf("%s cannot find its rows by time; `migrator backfill --again` copies them all", p.source.Name())
	}
	for _, span := range source.Period(period[0], period[1]) {
		err := p.scan(ctx, p.source, span, windowRows, func(ctx context.Context, owed window) error {
			written, err := p.write(ctx, owed.entries)
			rows += written
			return err
		})
		if err != nil {
			return rows, err
		}
	}
	return rows, nil
}

func (p *payer) CopyKeys(ctx context.Context, keys []events.Key) (rows int64, err error) {
	keys = slices.Compact(slices.SortedFunc(slices.Values(keys), events.Key.Compare))
	if source, ok := p.source.(driver.TimeScanner); ok && len(keys) >= worthAScan {
		keys, rows, err = p.copyByScan(ctx, source, keys)
	}
	for err == nil && len(keys) > 0 {
		err = p.step(ctx, func(ctx context.Context, allowed int) (int, error) {
			some := keys[:min(allowed, len(keys))]
			keys = keys[len(some):]
			written, err := p.copyByKey(ctx, some)
			rows += written
			return len(some), err
		})
	}
	return rows, err
}

// copyByScan looks for ascending keys by a scan of their period, which is much faster while they are most of its rows.
// It gives up at the first page where they are not, and returns the keys that it has not met.
func (p *payer) copyByScan(ctx context.Context, source driver.TimeScanner, keys []events.Key) (left []events.Key, rows int64, err error) {
	met := map[events.Key]bool{}
	for _, span := range source.Period(keys[0].Time, keys[len(keys)-1].Time) {
		err = p.scan(ctx, p.source, span, 1, func(ctx context.Context, page window) error {
			var owed []driver.Entry
			for _, entry := range page.entries {
				if at, found := slices.BinarySearchFunc(keys, entry.Key, events.Key.Compare); found {
					owed = append(owed, entry)
					met[keys[at]] = true
				}
			}
			written, err := p.write(ctx, owed)
			if rows += written; err == nil && len(owed)*4 < page.rows() {
				return errStop
			}
			return err
		})
		if err != nil {
			break
		}
	}
	if errors.Is(err, errStop) {
		err = nil
	}
	return slices.DeleteFunc(keys, func(key events.Key) bool { return met[key] }), rows, err
}

// copyByKey passes over a row that MySQL no longer has, as one that has expired.
func (p *payer) copyByKey(ctx context.Context, keys []events.Key) (rows int64, err error) {
	var mu sync.Mutex
	var read []driver.Entry
	size := 0
	flush := func() error {
		written, err := p.write(ctx, read)
		rows += written
		read, size = nil, 0
		return err
	}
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
				_, err := findIn(groupCtx, p.source, history, some, len(some), func(row driver.Row) {
					mu.Lock()
					defer mu.Unlock()
					read = append(read, driver.Entry{Partition: history, Row: &row})
					size += len(row.Attributes.JSON())
				})
				mu.Lock()
				defer mu.Unlock()
				if err == nil && size >= driver.PageBytes {
					err = flush()
				}
				return err
			})
		}
	}
	if err = group.Wait(); err == nil {
		err = flush()
	}
	return rows, err
}

// write goes by the state as it is now, since the throttle may have held the payment up for long.
func (p *payer) write(ctx context.Context, owed []driver.Entry) (rows int64, err error) {
	if len(owed) == 0 {
		return 0, nil
	}
	state, err := p.Control.State(ctx)
	if err != nil {
		return 0, err
	}
	if !state.Rung.Writes(composite.New) {
		return 0, phase.Refuse(phase.GatePhase, "migrator status", "trackers no longer write to Cassandra")
	}
	_, damaged, err := p.portion.copyRows(ctx, p.Stores[composite.New], p.Schema(state), owed)
	if err == nil && len(damaged) > 0 {
		err = p.recordDamage(ctx)
	}
	if err != nil {
		return 0, err
	}
	return int64(len(owed)), nil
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
