package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"strings"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository"
)

// place is where an entry lies, or a bound between such places. In a history the partition is left empty.
type place struct {
	repository.Partition
	events.Key
}

func placeOf(entry repository.Entry) place {
	if entry.Partition.IsHistory() {
		return place{Key: entry.Key}
	}
	return place{entry.Partition, entry.Key}
}

// column is one part of a place.
type column struct {
	name  string
	value func(*place) any
}

var (
	indexColumn = column{"index_name", func(p *place) any { return p.Index }}
	valueColumn = column{"value", func(p *place) any { return p.Value }}
	userColumn  = column{"user_id", func(p *place) any { return p.UserID }}
	timeColumn  = column{"time", func(p *place) any { return time.UnixMicro(p.Time).UTC() }}
	idColumn    = column{"id", func(p *place) any { return p.ID }}
	lastColumns = []column{
		{"version", func(p *place) any { return p.Version }},
		{"marker", func(p *place) any { return p.Marker }},
		{"digest", func(p *place) any { return p.Digest }},
	}
)

// index is an order in which the server keeps entries.
type index struct {
	table, name string
	columns     []column
}

var (
	byUser  = index{"crossfade_events", "PRIMARY", append([]column{userColumn, timeColumn, idColumn}, lastColumns...)}
	byTime  = index{"crossfade_events", "by_time", append([]column{timeColumn, idColumn, userColumn}, lastColumns...)}
	byValue = index{"crossfade_lookups", "PRIMARY", append([]column{indexColumn, valueColumn}, byTime.columns...)}
)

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

// list returns the names of the columns, each followed by suffix.
func (ix index) list(suffix string) string { return joinColumns(ix.columns, suffix, ", ") }

func joinColumns(columns []column, suffix, separator string) string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.name + suffix
	}
	return strings.Join(names, separator)
}

func (ix index) from() string { return " FROM " + ix.table + " FORCE INDEX (" + ix.name + ")" }

func (ix index) order() string { return " ORDER BY " + ix.list("") }

func (ix index) appendValues(args []any, p *place) []any {
	for _, c := range ix.columns {
		args = append(args, c.value(p))
	}
	return args
}

// The columns that a scanner takes, in its order.
var (
	selectKey    = "SELECT " + byTime.list("")
	selectRow    = selectKey + ", type, retracted, attributes"
	selectLookup = selectKey + ", index_name, value"
)

// scanner reads the results of selectKey, selectRow or selectLookup.
type scanner struct {
	partition  repository.Partition
	row        repository.Row
	time       time.Time
	attributes string
	into       []any
}

func newScanner(selected string) *scanner {
	s := &scanner{}
	key := &s.row.Key
	s.into = []any{&s.time, &key.ID, &key.UserID, &key.Version, &key.Marker, &key.Digest}
	switch selected {
	case selectRow:
		s.into = append(s.into, &s.row.Type, &s.row.Retracted, &s.attributes)
	case selectLookup:
		s.into = append(s.into, &s.partition.Index, &s.partition.Value)
	}
	return s
}

func (s *scanner) scan(rows *sql.Rows) error {
	err := rows.Scan(s.into...)
	s.row.Key.Time, s.row.Attributes = s.time.UnixMicro(), events.StoredAttributes(s.attributes)
	return err
}

// places returns the first places of an index with from <= place < before.
func (s *server) places(ctx context.Context, ix index, from, before *place, limit int) (places []place, err error) {
	selected := selectKey
	if ix.table == byValue.table {
		selected = selectLookup
	}
	scanner := newScanner(selected)
	err = s.query(ctx, ix.between(from, before).limited(selected+ix.from(), ix.order(), limit), func(rows *sql.Rows) (bool, error) {
		err := scanner.scan(rows)
		places = append(places, place{scanner.partition, scanner.row.Key})
		return true, err
	})
	return places, err
}
