package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/union"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// admitTables makes the tables of a new plan known, before any of their rows is copied. It refuses one that was renamed.
func (w *Worker) admitTables(ctx context.Context, p plan) error {
	marks := p.scannedMarks()
	renamed, err := w.findRenamed(ctx, slices.Sorted(maps.Keys(marks)))
	if err := cmp.Or(err, refuseRenamed(renamed)); err != nil {
		return err
	}
	return w.addKnown(ctx, marks)
}

// refuseRenamed returns nil if no table was.
func refuseRenamed(renamed map[string]string) error {
	if len(renamed) == 0 {
		return nil
	}
	name := slices.Min(slices.Collect(maps.Keys(renamed)))
	return &phase.Refusal{Blockers: Coverage{renamedFrom(name, renamed[name])}.Blockers()}
}

// findRenamed returns the former name of each of these tables that is not known, but whose rows Cassandra has already.
// Ids hold the table's name, so a copy under the new one would show every row twice.
func (w *Worker) findRenamed(ctx context.Context, names []string) (map[string]string, error) {
	if len(names) == 0 {
		return nil, nil
	}
	known, err := w.KnownTables(ctx)
	if err != nil || len(known) == 0 {
		return nil, err
	}
	renamed := map[string]string{}
	for _, name := range without(names, known) {
		former, err := w.formerName(ctx, name)
		if err != nil && !errors.Is(err, driver.ErrTableGone) {
			return nil, fmt.Errorf("look for copies of %s under another name: %w", name, err)
		}
		if former != "" {
			renamed[name] = former
		}
	}
	return renamed, nil
}

// formerName tries a few rows from each of several parts of the table, since some may have expired or never been copied.
func (w *Worker) formerName(ctx context.Context, name string) (string, error) {
	const parts, rowsPerPart = 8, 3
	table, err := union.TableOf(w.Tables, driver.Span{Table: name})
	if err != nil {
		return "", err
	}
	spans, err := table.Split(ctx, parts)
	if err != nil {
		return "", err
	}
	for _, span := range spans {
		page, err := table.Scan(ctx, span, nil)
		if err != nil {
			return "", err
		}
		for _, entry := range page.Entries[:min(len(page.Entries), rowsPerPart)] {
			if former, err := w.movedFrom(ctx, entry.Key); err != nil || former != "" {
				return former, err
			}
		}
	}
	return "", nil
}

// movedFrom names the table under which Cassandra has a row with the same user, time and primary key, if that table has lost it.
func (w *Worker) movedFrom(ctx context.Context, key events.Key) (string, error) {
	name, rowKey := vanished.SplitID(key.ID)
	history := driver.History(key.UserID)
	sameTime := driver.Range{From: events.Key{Time: key.Time}, Before: events.Key{Time: key.Time + 1}, Limit: 1000}
	copies, err := w.Stores[composite.New].Read(ctx, history, sameTime)
	if err != nil {
		return "", err
	}
	server, _, _ := strings.Cut(name, "/")
	for _, row := range copies.Rows {
		otherName, otherKey := vanished.SplitID(row.Key.ID)
		if !row.Foreign() || otherKey != rowKey || otherName == name || !strings.HasPrefix(otherName, server+"/") {
			continue
		}
		other, mapped := w.Tables.Named(otherName)
		if !mapped { // its copies stay served, like those of a dropped table
			return otherName, nil
		}
		held, err := other.Read(ctx, history, sameTime)
		if err != nil && !errors.Is(err, driver.ErrTableGone) {
			return "", err
		}
		if !slices.ContainsFunc(held.Rows, func(r driver.Row) bool { return r.Key.ID == row.Key.ID }) {
			return otherName, nil
		}
	}
	return "", nil
}
