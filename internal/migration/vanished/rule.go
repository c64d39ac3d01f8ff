// Package vanished decides what becomes of the copy in Cassandra once an old table no longer has its row.
//
// A row that was older than its table's purged_after, or that went with its whole table, was purged. Its copy is history,
// which stays served. Any other row was deleted. Its copy is hidden, and lies in Kept from then on.
package vanished

import (
	"math"
	"net/url"
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// origin is an old table that copies may have been made from.
type origin struct {
	driver.ForeignTraits
	name string
	// table is nil once it is gone.
	table driver.ForeignTable
	// copied is set once a job has planned to copy it.
	copied bool
	// droppedBefore is a time such that every row which went with the table is dated before it. It also covers
	// those that went with a partition or a TRUNCATE.
	droppedBefore int64
}

// horizon returns the time from which on no row of the table counts as purged.
func (o origin) horizon(now time.Time) int64 {
	if o.PurgedAfter == 0 {
		return o.droppedBefore
	}
	return max(o.droppedBefore, now.Add(-o.PurgedAfter).UnixMicro())
}

// rule says which copies are history if their rows have vanished. It asks no server.
type rule struct {
	byName map[string]origin
	copied map[string]copiedTable
	// withIDs holds the tables that have an id column.
	withIDs []origin
	// mapped returns the traits of a table that a mapping covers, whether it exists or not.
	mapped func(name string) (driver.ForeignTraits, bool)
}

// SplitID cuts an id of the form server/table/primary key after the table. Any other id gives two empty texts.
func SplitID(id string) (table, key string) {
	parts := strings.SplitN(id, "/", 3)
	if len(parts) < 3 {
		return "", ""
	}
	table, _ = url.PathUnescape(parts[0] + "/" + parts[1])
	return table, parts[2]
}

// originsOf returns the tables that a copy may have been made from, and whether its id names that table. An id from a column
// does not, so then these are all the tables that have such a column, and can have events of the copy's type.
func (r rule) originsOf(row *driver.Row) (origins []origin, named bool) {
	if name, _ := SplitID(row.Key.ID); name != "" {
		if o, known := r.byName[name]; known {
			return []origin{o}, true
		}
		if traits, covered := r.mapped(name); covered { // it was copied by `migrator copy`, and has gone since
			return []origin{{ForeignTraits: traits, name: name, droppedBefore: math.MaxInt64}}, true
		}
	}
	return r.withIDsAndType(row.Type), false
}

func (o origin) canHave(eventType string) bool { return o.Type == "" || o.Type == eventType }

// withIDsAndType returns all tables with an id column if none can have the type, since a type_value may have been changed.
func (r rule) withIDsAndType(eventType string) (origins []origin) {
	for _, o := range r.withIDs {
		if o.canHave(eventType) {
			origins = append(origins, o)
		}
	}
	if len(origins) == 0 {
		return r.withIDs
	}
	return origins
}

// isHistory reports whether a copy stays served if its row has vanished. If it may come from several tables, one is enough:
// nothing is hidden on a guess.
func (r rule) isHistory(row *driver.Row, now time.Time) bool {
	origins, named := r.originsOf(row)
	for _, o := range origins {
		if (named && o.table == nil) || row.Key.Time < o.horizon(now) {
			return true
		}
	}
	return false
}
