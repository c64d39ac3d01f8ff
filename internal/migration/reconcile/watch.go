package reconcile

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/repository/driver"
)

// watch tells which copies the followers may be changing while the verifier reads them.
//
// Two reads cannot tell that: a row may change and change back between them. The logs can. A copy that they do not name
// has stood still in both stores since the followers were last awaited.
type watch struct {
	*verification
	// spread is how long a follower's write may take to reach every store that is compared.
	spread time.Duration
	read   logStarts
	// changed holds the hashes of the keys that the logs have named.
	changed map[uint64]bool
	// dropped is set if a table has lost rows that the logs do not name.
	dropped bool
}

const (
	// looksAtChanging is how often a copy that keeps changing is looked at. After that it is left to the follower,
	// which writes or removes all of its entries with each change.
	looksAtChanging = 3
	// looksAtDropping is how often a page is looked at while tables keep being dropped or truncated.
	looksAtDropping = 10
	maxWatched      = 500_000
)

func (v *verification) startWatch(ctx context.Context, grace time.Duration) (*watch, error) {
	w := &watch{verification: v, changed: map[uint64]bool{}}
	if v.FencingToken.Pod != "" {
		w.spread = grace
	}
	var err error
	w.read, err = v.startLogs(ctx)
	return w, err
}

// named reads the logs to their ends, and returns those of the keys that they have named.
func (w *watch) named(ctx context.Context, keys []events.Key) (map[events.Key]bool, error) {
	var h hasher
	named := make(map[events.Key]bool, len(keys))
	for _, key := range keys {
		named[key] = w.changed[h.hashKey(key)]
	}
	err := w.readLogs(ctx, w.read, func(batch driver.LogBatch) error {
		for _, change := range batch.Changes {
			for _, row := range rowsOf(change) {
				if _, asked := named[row.Key]; asked {
					named[row.Key] = true
				}
				if !w.isFull() {
					w.changed[h.hashKey(row.Key)] = true
				}
			}
		}
		w.dropped = w.dropped || slices.ContainsFunc(batch.Events, func(e driver.TableEvent) bool { return e.Kind == driver.Dropped })
		return nil
	})
	return named, err
}

// isFull reports whether changes may have gone unrecorded, so that the next look must forget them all first.
func (w *watch) isFull() bool { return len(w.changed) >= maxWatched }

// readLogs visits what the logs hold from some positions on, and moves those to the logs' ends.
func (w *Worker) readLogs(ctx context.Context, from logStarts, visit func(driver.LogBatch) error) error {
	for _, source := range w.Logs {
		start := from[source.Server()]
		if start.Offset == "" {
			continue
		}
		next, err := source.ReadToEnd(ctx, start.position(), visit)
		if err != nil {
			return err
		}
		start.Offset, start.Tables = next.Offset, next.Tables
		from[source.Server()] = start
	}
	return nil
}

// rowsOf returns the rows that a change has ended and made.
func rowsOf(change driver.RowChange) []*driver.Row {
	return slices.DeleteFunc([]*driver.Row{change.Before, change.After}, func(row *driver.Row) bool { return row == nil })
}

// forget waits until the changes that have been read are applied.
func (w *watch) forget(ctx context.Context) error {
	if err := w.site().AwaitFollowers(ctx); err != nil {
		return err
	}
	clear(w.changed)
	w.dropped = false
	return periodic.Sleep(ctx, w.spread)
}

// look returns the suspects that differ, apart from those that may only seem to, which it counts.
func (w *watch) look(ctx context.Context, suspects []suspect) (still []difference, changing int, _ error) {
	reading, cancel := context.WithTimeout(ctx, job.StepTimeout)
	defer cancel()
	differences, err := w.examineAll(reading, suspects)
	if err != nil || len(differences) == 0 {
		return nil, 0, err
	}
	keys := make([]events.Key, len(differences))
	for i, d := range differences {
		keys[i] = d.entry.Key
	}
	named, err := w.named(ctx, keys)
	if err != nil {
		return nil, 0, err
	}
	for _, d := range differences {
		isDamaged := d.kind != Missing && !d.entry.Intact() // no change explains that
		if isDamaged || !named[d.entry.Key] {
			still = append(still, d)
		}
	}
	return still, len(differences) - len(still), nil
}

// settle returns the suspects that truly differ, and the stamp for their repair.
func (w *watch) settle(ctx context.Context, suspects []suspect) (differences []difference, asOf time.Time, err error) {
	for looks := 1; ; looks++ {
		if looks > 1 || w.isFull() {
			if err := w.forget(ctx); err != nil {
				return nil, asOf, err
			}
		}
		if asOf, err = w.stamp(ctx, w.state); err != nil {
			return nil, asOf, err
		}
		differences, changing, err := w.look(ctx, suspects)
		// Until the follower has noted a drop, its rows seem deleted.
		mayBeDropped := w.dropped && slices.ContainsFunc(differences, difference.isDeleted)
		switch {
		case err != nil, !mayBeDropped && (changing == 0 || looks >= looksAtChanging):
			return differences, asOf, err
		case looks >= looksAtDropping:
			return nil, asOf, errors.New("tables keep being dropped or truncated, so deleted rows cannot be told from theirs; run this again")
		}
	}
}
