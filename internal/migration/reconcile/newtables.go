package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/union"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/internal/state/family"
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

const newTablesJob = "verification of new tables"

// VerifyNewTables verifies the tables that came after the last verification, and names those that Cassandra has whole.
//
// It takes only tables that have not changed since before their first row was copied. Cassandra can hold no outdated copy
// of those, so looking up their rows is enough. Any other table, and a site with pods, needs a whole verification.
func (w *Worker) VerifyNewTables(ctx context.Context) ([]string, error) {
	state, err := w.Control.State(ctx)
	if err != nil || w.Tables == nil || !state.Cassandra.Complete() || len(state.Pods) > 1 {
		return nil, err
	}
	marks, err := w.verifiableAlone(ctx)
	if err != nil {
		return nil, err
	}
	if len(marks) == 0 {
		return nil, w.closeAbandoned(ctx, newTablesJob)
	}
	state, token, err := w.authoriseBackfill(ctx, composite.New)
	if err != nil {
		return nil, err
	}
	j, err := w.join(ctx, jobSpec{newTablesJob, state, token, true, func(ctx context.Context) ([]job.Range, error) {
		return job.Split(ctx, w.Stores[composite.Old], composite.Old, maxCopyRanges, func(span driver.Span) bool { return span.Foreign && marks.Has(span.Name()) })
	}})
	if err != nil {
		return nil, err
	}
	runner := j.newRunner(family.FingerprintCheckpoints)
	runner.Handle = (&verification{jobRun: j, readers: make(chan struct{}, pointReaders)}).countCopies
	runner.EachPage = func(_ context.Context, work func() error) error { return work() }
	checkpoints, _, err := runner.Run(ctx)
	if err != nil {
		return nil, err
	}
	planned := j.scannedMarks()
	maps.DeleteFunc(marks, func(name string, _ driver.Mark) bool { return !planned.Has(name) })
	for i, r := range j.Ranges {
		rows, err := union.Count(ctx, w.Tables, r.Span) // the server's count does not rely on paging, and includes rejected rows
		if err != nil {
			return nil, err
		}
		if rows != checkpoints[i].Counts.Read {
			delete(marks, r.Name())
		}
	}
	if len(marks) == 0 {
		return nil, j.close(ctx)
	}
	if err := w.saveMarks(ctx, verifiedField, marks); err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(marks))
	unchanged := func(state phase.State) (phase.State, error) { return state, state.Honours(token) }
	return names, j.finish(ctx, unchanged, control.Change{Action: "verified the new tables " + strings.Join(names, ", ")})
}

// verifiableAlone returns the first marks of the tables that are copied, are not verified, and have not changed since.
func (w *Worker) verifiableAlone(ctx context.Context) (feed.Position, error) {
	tables, listErr := w.listTables(ctx)
	known, knownErr := w.loadKnown(ctx)
	copied, copiedErr := w.loadMarks(ctx, copiedField)
	verified, verifiedErr := w.loadMarks(ctx, verifiedField)
	if err := errors.Join(listErr, knownErr, copiedErr, verifiedErr); err != nil {
		return nil, err
	}
	marks := feed.Position{}
	for _, name := range namesOf(tables) {
		if copied.Has(name) && !verified.Has(name) && known[name] != nil {
			marks[name] = known[name]
		}
	}
	changed, err := marks.Changed(ctx, tables)
	for _, name := range changed {
		delete(marks, name)
	}
	return marks, err
}

// countCopies counts as read the rows of a window that have expired, or that Cassandra has in their history and every lookup.
func (v *verification) countCopies(ctx context.Context, _ job.Range, w job.Window) (counts job.Counts, _ error) {
	schema := v.schema
	schema.Indexes = slices.DeleteFunc(slices.Clone(schema.Indexes), func(index driver.Index) bool { return index.Building })
	held := rowSet{}
	for _, row := range w.Entries {
		if row.Key.Time >= schema.Cutoff(time.Now()) {
			for _, entry := range schema.Place(nil, row.Row) {
				held.want(list{composite.New, entry.Partition}, entry.Key)
			}
		}
	}
	if err := v.readAll(ctx, held); err != nil {
		return counts, err
	}
	differs := func(entry driver.Entry) bool {
		copied := held[list{composite.New, entry.Partition}][entry.Key]
		return copied == nil || *copied != *entry.Row
	}
	for _, row := range w.Entries {
		if row.Key.Time < schema.Cutoff(time.Now()) || !slices.ContainsFunc(schema.Place(nil, row.Row), differs) {
			counts.Read++
		}
	}
	return counts, nil
}
