package corrections

import (
	"context"
	"maps"
	"slices"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// Versions maps the ids of one user's events to the highest version that each is known to have.
type Versions map[string]int64

// MissingMarkers returns the markers that a user's history should hold for the given events, and does not. It also returns
// the replaced rows that come from users' own tables. It reads the history once, so ask for all of a user's events together.
func MissingMarkers(ctx context.Context, store driver.ReadWriter, userID string, versions Versions, cutoff int64) (missing []driver.Row, foreign []*driver.Row, err error) {
	found := newFindings(versions)
	err = found.scan(ctx, store, userID, cutoff)
	for _, row := range found.replaced() {
		if marker := markerOf(row); !found.marked[marker.Key] {
			missing = append(missing, marker)
		}
		if row.Foreign() {
			foreign = append(foreign, &row)
		}
	}
	return missing, foreign, err
}

func markerOf(row driver.Row) driver.Row {
	row.Key.Marker = true
	return row
}

// findings is what reads of a user's history have shown of some events.
type findings struct {
	highest Versions
	rows    map[events.Key]driver.Row
	marked  map[events.Key]bool // the markers that are stored
}

func newFindings(versions Versions) findings {
	return findings{highest: maps.Clone(versions), rows: map[events.Key]driver.Row{}, marked: map[events.Key]bool{}}
}

func (f findings) add(row *driver.Row) {
	highest, wanted := f.highest[row.Key.ID]
	switch {
	case !wanted:
	case row.Key.Marker:
		f.marked[row.Key] = true
	default:
		f.highest[row.Key.ID] = max(highest, row.Key.Version)
		f.rows[row.Key] = *row
	}
}

// scan adds a user's whole history.
func (f findings) scan(ctx context.Context, store driver.ReadWriter, userID string, cutoff int64) error {
	history := driver.Everything(5000)
	history.From.Time = cutoff
	return driver.EachRow(ctx, store, driver.History(userID), history, func(row *driver.Row) bool {
		f.add(row)
		return true
	})
}

// replaced returns the rows that are below their event's highest version, greatest key first.
func (f findings) replaced() (rows []driver.Row) {
	for key, row := range f.rows {
		if key.Version < f.highest[key.ID] {
			rows = append(rows, row)
		}
	}
	slices.SortFunc(rows, func(a, b driver.Row) int { return b.Key.Compare(a.Key) })
	return rows
}
