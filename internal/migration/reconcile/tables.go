package reconcile

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

var marksAddress = family.TableMarks.Row("")

// The documents at marksAddress.
const (
	copiedField   = "copied"   // marks from the start of the last backfill or clean verification
	verifiedField = "verified" // from the start of the last clean verification
	followedField = "followed"
)

// marks describes the old tables at one time, by name.
type marks map[string]driver.Mark

// keepingUp is how long ago a follower may last have caught up with a table.
const keepingUp = 15 * time.Second

// followed is how far the follower has come.
type followed struct {
	Epoch    int64                `json:"epoch"`
	Marks    marks                `json:"marks"`
	CaughtUp map[string]time.Time `json:"caught_up"`
}

func (w *Worker) markTables(ctx context.Context) (marks, error) {
	return askTables(w.Tables, func(table driver.ForeignTable) (driver.Mark, error) { return table.Mark(ctx) })
}

// askTables asks the tables at once, since marking a busy one takes a second. It returns the answers of those that
// gave one, by name.
func askTables[T any](tables []driver.ForeignTable, ask func(driver.ForeignTable) (T, error)) (map[string]T, error) {
	answers, failures := map[string]T{}, make([]error, len(tables))
	var mu sync.Mutex
	var asking sync.WaitGroup
	for i, table := range tables {
		asking.Go(func() {
			answer, err := ask(table)
			mu.Lock()
			defer mu.Unlock()
			if failures[i] = err; err == nil {
				answers[table.Name()] = answer
			}
		})
	}
	asking.Wait()
	return answers, errors.Join(failures...)
}

func (w *Worker) saveMarks(ctx context.Context, taken marks, fields ...string) error {
	for _, field := range fields {
		for swapped := len(taken) == 0; !swapped; {
			d, err := document.Load[marks](ctx, w.Control.Table(), marksAddress, field)
			if err != nil {
				return err
			}
			merged := marks{}
			maps.Copy(merged, d.Value)
			maps.Copy(merged, taken)
			if swapped, err = d.Swap(ctx, merged); err != nil {
				return err
			}
		}
	}
	return nil
}

// changedSince returns the tables that have changed since the stored marks. One that has no mark has not been
// copied or verified at all, which other gates see to.
func (w *Worker) changedSince(ctx context.Context, field string) (names []string, err error) {
	if len(w.Tables) == 0 {
		return nil, nil
	}
	d, err := document.Load[marks](ctx, w.Control.Table(), marksAddress, field)
	if err != nil {
		return nil, err
	}
	return w.changedFrom(ctx, d.Value)
}

func (w *Worker) changedFrom(ctx context.Context, taken marks) (names []string, err error) {
	changed, err := askTables(w.Tables, func(table driver.ForeignTable) (bool, error) {
		if mark, marked := taken[table.Name()]; marked {
			return table.ChangedSince(ctx, mark)
		}
		return false, nil
	})
	for _, table := range w.Tables {
		if changed[table.Name()] {
			names = append(names, table.Name())
		}
	}
	return names, err
}

// Unfollowed returns the old tables that have changed since they were last copied, with no follower keeping up.
func (w *Worker) Unfollowed(ctx context.Context) (names []string, err error) {
	changed, err := w.changedSince(ctx, copiedField)
	if err != nil || len(changed) == 0 {
		return nil, err
	}
	follower, err := document.Load[followed](ctx, w.Control.Table(), marksAddress, followedField)
	for _, name := range changed {
		if time.Since(follower.Value.CaughtUp[name]).Abs() > keepingUp {
			names = append(names, name)
		}
	}
	return names, err
}

// isFollowed reports whether a follower may be running.
func (w *Worker) isFollowed(ctx context.Context) bool {
	follower, err := document.Load[followed](ctx, w.Control.Table(), marksAddress, followedField)
	for _, caughtUp := range follower.Value.CaughtUp {
		if time.Since(caughtUp).Abs() <= keepingUp {
			return true
		}
	}
	return err != nil
}

// TableFacts returns what the gates need to know of the old tables.
func (w *Worker) TableFacts(ctx context.Context) (facts phase.TableFacts, err error) {
	if facts.Unfollowed, err = w.Unfollowed(ctx); err == nil {
		facts.Unverified, err = w.changedSince(ctx, verifiedField)
	}
	return facts, err
}
