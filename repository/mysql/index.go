package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// column is one part of a place. Few columns in a key cost the server much less than one for each field.
type column struct {
	name  string
	value func(*place) any
}

var (
	userColumn  = column{"user_id", func(p *place) any { return p.UserID }}
	timeColumn  = column{"time", func(p *place) any { return time.UnixMicro(p.Time).UTC() }}
	idColumn    = column{"id", func(p *place) any { return p.ID }}
	keyColumn   = column{"row_key", func(p *place) any { return p.Append(nil) }}
	entryColumn = column{"entry", func(p *place) any { return p.appendEntry(nil) }}
)

// index is an order in which the server keeps entries.
type index struct {
	table, name string
	columns     []column
}

var (
	byUser  = index{"crossfade_events", "PRIMARY", []column{userColumn, keyColumn}}
	byTime  = index{"crossfade_events", "by_time", []column{timeColumn, idColumn, userColumn, keyColumn}}
	byValue = index{"crossfade_lookups", "PRIMARY", []column{entryColumn}}
)

// list returns the names of the columns, each followed by suffix.
func (ix index) list(suffix, separator string) string {
	names := make([]string, len(ix.columns))
	for i, c := range ix.columns {
		names[i] = c.name + suffix
	}
	return strings.Join(names, separator)
}

// last names the column that tells the whole place.
func (ix index) last() string { return ix.columns[len(ix.columns)-1].name }

func (ix index) from() string { return " FROM " + ix.table + " FORCE INDEX (" + ix.name + ")" }

func (ix index) order() string { return " ORDER BY " + ix.list("", ", ") }

// rowColumns are what a rowScanner takes.
const rowColumns = "user_id, row_key, time, id, type, retracted, attributes"

// rowScanner goes by row_key, whatever an edit has made of the columns that repeat it.
type rowScanner struct {
	// byTime is set where those columns order the rows. The next page would then start in the wrong place.
	byTime bool

	user, key, id sql.RawBytes
	time          time.Time
	attributes    string
	row           driver.Row
}

func (s *rowScanner) scan(rows *sql.Rows) error {
	if err := rows.Scan(&s.user, &s.key, &s.time, &s.id, &s.row.Type, &s.row.Retracted, &s.attributes); err != nil {
		return err
	}
	key, err := events.ParseKey(s.key)
	if err != nil || key.UserID != string(s.user) || (s.byTime && (key.Time != s.time.UnixMicro() || key.ID != string(s.id))) {
		return errNotOurs(byUser, s.key)
	}
	s.row.Key, s.row.Attributes = key, events.StoredAttributes(s.attributes)
	return nil
}

func errNotOurs(ix index, key []byte) error {
	return fmt.Errorf("the row of %s with the %s 0x%x is not as Crossfade wrote it: undo the edit, or delete the row", ix.table, ix.last(), key)
}

// places returns the first places of an index with from <= place < before.
func (s *server) places(ctx context.Context, ix index, from, before *place, limit int) (places []place, err error) {
	var user, stored sql.RawBytes
	err = s.query(ctx, ix.between(from, before).limited("SELECT user_id, "+ix.last()+ix.from(), ix.order(), limit), func(rows *sql.Rows) (bool, error) {
		if err := rows.Scan(&user, &stored); err != nil {
			return false, err
		}
		p, key, ok := place{}, []byte(stored), true
		if ix.table == byValue.table {
			p.Partition, key, ok = cutPartition(stored)
		}
		if p.Key, err = events.ParseKey(key); err != nil || !ok || p.UserID != string(user) {
			return false, errNotOurs(ix, stored)
		}
		places = append(places, p)
		return true, nil
	})
	return places, err
}
