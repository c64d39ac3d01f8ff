package reconcile

import (
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/repository/driver"
)

// outcome is what a batch leaves of one copy.
type outcome struct {
	row     *driver.Row
	removed bool
	// kept is set for a removed copy that may be the last of its event.
	kept *vanished.Copy
	// isNew is set for a put whose event the log has not shown before, so that Cassandra may have another copy of it.
	isNew bool
	// purged is set for the put of a row that has been purged.
	purged bool
}

// outcomes holds the last word on each copy. Since keys hold a digest, an update is a removal and a put of another key.
type outcomes map[events.Key]outcome

// add takes the changes in the order of the log. If keepsPurged is set, the copy of a purged row is written.
func (o outcomes) add(change driver.RowChange, purgedAfter time.Duration, keepsPurged bool) {
	before, after := change.Before, change.After
	isNew := before == nil || o[before.Key].isNew
	switch {
	case before == nil:
	case after != nil && after.Key == before.Key: // only a column that is left out has changed
	case after != nil:
		o[before.Key] = outcome{row: before, removed: true}
		isNew = isNew || placeOf(before) != placeOf(after)
	case change.IsPurge(purgedAfter):
		if _, written := o[before.Key]; written || keepsPurged {
			o[before.Key] = outcome{row: before, isNew: isNew, purged: true}
		}
	default:
		o.hide(before, change.Time, !change.Deleted)
	}
	if after != nil {
		o[after.Key] = outcome{row: after, isNew: isNew}
	}
}

// merge adds the outcomes of another table, and may reuse either map. A put wins over a removal.
func (o outcomes) merge(other outcomes) outcomes {
	if len(o) == 0 {
		return other
	}
	for key, next := range other {
		if _, taken := o[key]; !taken || !next.removed {
			o[key] = next
		}
	}
	return o
}

// hide removes a copy, and keeps it.
func (o outcomes) hide(row *driver.Row, at time.Time, replaced bool) {
	o[row.Key] = outcome{row: row, removed: true, kept: &vanished.Copy{Row: *row, Hidden: at.UTC(), Replaced: replaced}}
}

// place is what the copies of one event share.
type place struct {
	userID, id, eventType string
	time                  int64
}

// placeOf heeds the type only if the id does not name a table's row. Tables of different types may then use the same ids.
func placeOf(row *driver.Row) place {
	at := place{userID: row.Key.UserID, id: row.Key.ID, time: row.Key.Time}
	if table, _ := vanished.SplitID(row.Key.ID); table == "" {
		at.eventType = row.Type
	}
	return at
}
