package mysql

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// place is where an entry lies, or a bound between such places. In a history the partition is left empty.
type place struct {
	driver.Partition
	events.Key
}

func placeOf(entry driver.Entry) place {
	if entry.Partition.IsHistory() {
		return place{Key: entry.Key}
	}
	return place{entry.Partition, entry.Key}
}

// comparePlaces is the order of byValue for lookups, and that of byUser for histories.
func comparePlaces(a, b place) int {
	if a.IsHistory() && b.IsHistory() && a.UserID != b.UserID {
		return strings.Compare(a.UserID, b.UserID)
	}
	if a.Partition != b.Partition {
		return cmp.Or(strings.Compare(a.Index, b.Index), strings.Compare(a.Value, b.Value))
	}
	return a.Compare(b.Key)
}

// An entry of a lookup is the index, the value and the row's key. This escaping separates texts of any bytes, and keeps their order.
const zero, escapedZero, endOfText = "\x00", "\x00\x01", "\x00\x00"

func appendPartition(b []byte, p driver.Partition) []byte {
	for _, text := range [...]string{p.Index, p.Value} {
		b = append(append(b, strings.ReplaceAll(text, zero, escapedZero)...), endOfText...)
	}
	return b
}

func (p *place) appendEntry(b []byte) []byte { return p.Append(appendPartition(b, p.Partition)) }

// cutPartition is the inverse of appendPartition.
func cutPartition(entry []byte) (p driver.Partition, key []byte, ok bool) {
	index, rest, _ := bytes.Cut(entry, []byte(endOfText))
	value, key, ok := bytes.Cut(rest, []byte(endOfText))
	unescape := func(text []byte) string { return strings.ReplaceAll(string(text), escapedZero, zero) }
	return driver.Partition{Index: unescape(index), Value: unescape(value)}, key, ok && len(index) > 0
}

// column is a column of an index. Fields are packed into few columns, which costs the server much less than one each.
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

// last names the final column, from which the whole place can be decoded.
func (ix index) last() string { return ix.columns[len(ix.columns)-1].name }

func (ix index) from() string { return " FROM " + ix.table + " FORCE INDEX (" + ix.name + ")" }

// rowColumns are what a rowScanner takes.
const rowColumns = "user_id, row_key, time, id, type, retracted, attributes"

// rowScanner takes a row's key from row_key, even if somebody has edited the columns that repeat it.
type rowScanner struct {
	// byTime is set where those columns order the rows. An edit is then an error, or the next page would start wrongly.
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
	err = s.query(ctx, ix.between("user_id, "+ix.last(), from, before, limit), func(rows *sql.Rows) (bool, error) {
		if err := rows.Scan(&user, &stored); err != nil {
			return false, err
		}
		var p place
		key, ok := []byte(stored), true
		if ix.table == byValue.table {
			p.Partition, key, ok = cutPartition(stored)
		}
		p.Key, err = events.ParseKey(key)
		if err != nil || !ok || p.UserID != string(user) {
			return false, errNotOurs(ix, stored)
		}
		places = append(places, p)
		return true, nil
	})
	return places, err
}

// between selects columns of the first entries with from <= place < before. A nil bound is open.
func (ix index) between(columns string, from, before *place, limit int) statement {
	q := statement{text: "SELECT " + columns + ix.from() + " WHERE TRUE"}
	if from != nil {
		q.compare(ix.columns, from, ">", ">=")
	}
	if before != nil {
		q.compare(ix.columns, before, "<", "<")
	}
	return statement{q.text + " ORDER BY " + ix.list("", ", ") + " LIMIT ?", append(q.args, limit)}
}

// compare adds a comparison, column by column, because (a, b) < (?, ?) does not become an index range.
func (q *statement) compare(columns []column, bound *place, operator, lastOperator string) {
	q.text += " AND "
	for i, c := range columns {
		value := c.value(bound)
		if i < len(columns)-1 {
			q.text += "(" + c.name + operator + "? OR " + c.name + "=? AND "
			q.args = append(q.args, value, value)
		} else {
			q.text += c.name + lastOperator + "?" + strings.Repeat(")", i)
			q.args = append(q.args, value)
		}
	}
}

var minTime, maxTime = events.MinTime.UnixMicro(), events.MaxTime.UnixMicro()

// aboveAllIDs is a byte that no UTF-8 text reaches, and that Key.Append can still encode.
const aboveAllIDs = "\xfe"

// storable moves a bound that DATETIME cannot hold to one that cuts the stored keys in the same place.
func storable(bound events.Key) events.Key {
	switch {
	case bound.Time < minTime:
		return events.Key{Time: minTime}
	case bound.Time > maxTime:
		return events.Key{Time: maxTime, ID: aboveAllIDs}
	}
	return bound
}
