// Package feed reports the rows that applications change in their old tables.
//
// A Follower reads them from a server's binary log. Where that is unavailable, a Feed polls each table's tail, which
// shows new rows, but no updates or deletes.
package feed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/repository/driver"
)

// Position describes the old tables at one time, by name. It may be stored as JSON.
type Position map[string]driver.Mark

// Has reports whether the position describes a table.
func (p Position) Has(table string) bool {
	_, has := p[table]
	return has
}

// Now returns the tables' present position.
func Now(ctx context.Context, tables []driver.ForeignTable) (Position, error) {
	return askAll(tables, func(table driver.ForeignTable) (driver.Mark, error) { return table.Mark(ctx) })
}

// Changed names the tables that have changed in any way since the position. It leaves out those that it has no mark of.
func (p Position) Changed(ctx context.Context, tables []driver.ForeignTable) (names []string, err error) {
	changed, err := askAll(tables, func(table driver.ForeignTable) (bool, error) {
		if mark := p[table.Name()]; mark != nil {
			return table.ChangedSince(ctx, mark)
		}
		return false, nil
	})
	for _, table := range tables {
		if changed[table.Name()] {
			names = append(names, table.Name())
		}
	}
	return names, err
}

// Size is roughly how many rows a table has.
type Size int

// The sizes.
const (
	Empty Size = iota
	Small      // one page of a scan holds them
	Large
)

// Sizes returns the size of each table that the position lacks.
func (p Position) Sizes(ctx context.Context, tables []driver.ForeignTable) (map[string]Size, error) {
	lacking := slices.DeleteFunc(slices.Clone(tables), func(table driver.ForeignTable) bool { return p.Has(table.Name()) })
	return askAll(lacking, func(table driver.ForeignTable) (Size, error) { return sizeOf(ctx, table) })
}

// sizeOf reads the first page of a table, on the primary.
func sizeOf(ctx context.Context, table driver.ForeignTable) (Size, error) {
	whole, err := table.Tail(ctx, nil)
	if err != nil {
		return Empty, err
	}
	switch page, err := table.Scan(ctx, whole, nil); {
	case page.Next != nil:
		return Large, err
	case len(page.Entries)+len(page.Rejected) > 0:
		return Small, err
	default:
		return Empty, err
	}
}

// Changes is some of what has happened to one table. A row may be reported more than once.
type Changes struct {
	Table string
	// Rows holds history entries. Rejected holds the new rows that cannot be events.
	Rows     []driver.Entry
	Rejected []driver.Rejected
	// Unlisted, if not nil, says why the table's changes cannot be listed. Accepting that skips them.
	Unlisted error
}

// Feed follows some tables. Only one Read may run at a time.
type Feed struct {
	// Position is how far the changes have been accepted. A table that it lacks is followed from the next Read on,
	// and one with a nil mark from its first row.
	Position Position

	scanner  *job.Scanner
	scanning chan struct{}      // bounds the windows in memory
	overlaps map[string]overlap // by table
}

// New returns a feed that reads through the scanner, from so many tables at once.
func New(scanner *job.Scanner, parallel int) *Feed {
	return &Feed{Position: Position{}, scanner: scanner, scanning: make(chan struct{}, parallel), overlaps: map[string]overlap{}}
}

// Read passes the changes since Position to accept, which may be called for several tables at once. It moves Position on
// for each table whose changes were all accepted, and returns those tables' names, also if others have failed.
func (f *Feed) Read(ctx context.Context, tables []driver.ForeignTable, accept func(context.Context, Changes) error) (caughtUp []string, err error) {
	tails, err := askAll(tables, func(table driver.ForeignTable) (tail, error) {
		next, err := f.readTail(ctx, table, accept)
		if err != nil {
			err = fmt.Errorf("follow %s: %w", table.Name(), err)
		}
		return next, err
	})
	for name, next := range tails {
		f.Position[name] = next.mark
		f.overlaps[name] = next.overlap
		caughtUp = append(caughtUp, name)
	}
	return caughtUp, err
}

// tail is where the reading of one table has ended.
type tail struct {
	mark    driver.Mark
	overlap overlap
}

func (f *Feed) readTail(ctx context.Context, table driver.ForeignTable, accept func(context.Context, Changes) error) (next tail, err error) {
	since, known := f.Position[table.Name()]
	before := f.overlaps[table.Name()]
	if since != nil {
		if changed, err := table.ChangedSince(ctx, since); err != nil || !changed {
			return tail{since, before}, err
		}
	}
	// The mark is taken before the scan, so that no row falls between two tails.
	if next.mark, err = table.Mark(ctx); err != nil || !known {
		return next, err
	}
	if since == nil {
		size, err := sizeOf(ctx, table)
		if err != nil {
			return next, err
		}
		if size == Large { // nobody should scan that on the primary, and with no checkpoints
			return next, accept(ctx, Changes{Table: table.Name(), Unlisted: errors.New("it is new, and has too many rows to list")})
		}
	}
	span, err := table.Tail(ctx, since)
	if errors.Is(err, driver.ErrInvalid) {
		return next, accept(ctx, Changes{Table: table.Name(), Unlisted: err})
	} else if err != nil {
		return next, err
	}
	f.scanning <- struct{}{}
	defer func() { <-f.scanning }()
	next.overlap = overlap{map[events.Key]bool{}, map[string]bool{}}
	return next, f.scanner.Scan(ctx, table, []driver.Span{span}, job.WindowRows, func(ctx context.Context, w job.Window) error {
		next.overlap.add(w)
		return accept(ctx, before.newIn(table.Name(), w))
	})
}

// overlap is the rows of a table's last tail. The next tail holds some of them again, since rows commit out of order.
type overlap struct {
	rows     map[events.Key]bool
	rejected map[string]bool
}

// maxOverlap bounds the rows of a table that are remembered.
const maxOverlap = 200_000

func (o overlap) add(w job.Window) {
	for _, entry := range w.Entries {
		if len(o.rows) < maxOverlap {
			key := entry.Key
			key.ID, key.UserID = strings.Clone(key.ID), strings.Clone(key.UserID) // or they would keep the whole row in memory
			o.rows[key] = true
		}
	}
	for _, row := range w.Rejected {
		if len(o.rejected) < maxOverlap {
			o.rejected[row.Row] = true
		}
	}
}

func (o overlap) newIn(table string, w job.Window) Changes {
	changes := Changes{Table: table, Rows: slices.DeleteFunc(w.Entries, func(entry driver.Entry) bool { return o.rows[entry.Key] })}
	for _, row := range w.Rejected {
		if !o.rejected[row.Row] {
			changes.Rejected = append(changes.Rejected, row)
		}
	}
	return changes
}

// askAll asks the tables at once, since marking a busy one takes a second. It returns the answers that it got, by name.
// A table that is gone has none, and is no failure.
func askAll[T any](tables []driver.ForeignTable, ask func(driver.ForeignTable) (T, error)) (map[string]T, error) {
	answers := map[string]T{}
	failures := make([]error, len(tables))
	var mu sync.Mutex
	var asking sync.WaitGroup
	for i, table := range tables {
		asking.Go(func() {
			answer, err := ask(table)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				answers[table.Name()] = answer
			} else if !errors.Is(err, driver.ErrTableGone) {
				failures[i] = err
			}
		})
	}
	asking.Wait()
	return answers, errors.Join(failures...)
}
