package mysql

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	scanPageRows = 4096
	// smallRowBytes turns a page's size into rows, so that a page of small rows ends at its LIMIT and keeps the connection.
	smallRowBytes = 256
)

func pageRows(pageBytes int) int { return min(max(pageBytes/smallRowBytes, 1), scanPageRows) }

// bounds select part of a table. They are a span's Bounds, and with From moved on they are a cursor in it.
type bounds struct {
	ByTime bool   `json:"by_time,omitempty"`
	From   *place `json:"from,omitempty"`
	Before *place `json:"before,omitempty"`
}

func (b bounds) encode() []byte {
	encoded, _ := json.Marshal(b) // of types that cannot fail
	return encoded
}

// MarshalJSON uses bytes, since JSON strings would damage a bound that is not UTF-8.
func (p *place) MarshalJSON() ([]byte, error) {
	return json.Marshal([3][]byte{[]byte(p.Index), []byte(p.Value), p.Append(nil)})
}

func (p *place) UnmarshalJSON(b []byte) (err error) {
	var parts [3][]byte
	if err := json.Unmarshal(b, &parts); err != nil {
		return err
	}
	p.Index, p.Value = string(parts[0]), string(parts[1])
	p.Key, err = events.ParseKey(parts[2])
	return err
}

// Period returns a span for each server, which follows the index on time.
func (s *Store) Period(from, through int64) []driver.Span {
	period := bounds{
		ByTime: true,
		From:   &place{Key: storable(events.Key{Time: from})},
		Before: &place{Key: storable(events.Key{Time: min(through, maxTime) + 1})},
	}
	spans := make([]driver.Span, len(s.servers))
	for i, server := range s.servers {
		spans[i] = driver.Span{Server: server.name, Table: byTime.table, Bounds: period.encode()}
	}
	return spans
}

// Scan reads the next page of a span from its server. A row that two servers hold is returned from each.
func (s *Store) Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	server := s.find(span.Server)
	if server == nil {
		return driver.ScanPage{}, fmt.Errorf("%w: the span lies on the MySQL server %q, which is not configured", driver.ErrInvalid, span.Server)
	}
	if cursor == nil {
		cursor = span.Bounds
	}
	var rest bounds
	if err := json.Unmarshal(cursor, &rest); err != nil {
		return driver.ScanPage{}, fmt.Errorf("%w: the span or its cursor does not come from MySQL: %w", driver.ErrInvalid, err)
	}

	var page driver.ScanPage
	var more bool
	err := server.use(ctx, func() (err error) {
		if span.Lookups {
			page.Entries, more, err = server.scanLookups(ctx, rest, pageRows(span.PageSize()))
		} else {
			page.Entries, more, err = server.scanRows(ctx, rest, span.PageSize())
		}
		return err
	})
	if err != nil {
		return driver.ScanPage{}, err
	}
	if more {
		rest.From = new(placeOf(page.Entries[len(page.Entries)-1]))
		rest.From.Key = rest.From.Next()
		page.Next = rest.encode()
	}
	return page, nil
}

func (s *server) scanRows(ctx context.Context, within bounds, pageBytes int) (entries []driver.Entry, more bool, err error) {
	ix := byUser
	if within.ByTime {
		ix = byTime
	}
	limit := pageRows(pageBytes)
	q := ix.between(rowColumns, within.From, within.Before, limit+1)
	slice, err := s.rows(ctx, &rowScanner{byTime: within.ByTime}, q, limit, pageBytes)
	entries = make([]driver.Entry, len(slice.Rows))
	for i := range slice.Rows {
		entries[i] = driver.Entry{Partition: driver.History(slice.Rows[i].Key.UserID), Row: &slice.Rows[i]}
	}
	return entries, slice.More, err
}

func (s *server) scanLookups(ctx context.Context, within bounds, limit int) (entries []driver.Entry, more bool, err error) {
	places, err := s.places(ctx, byValue, within.From, within.Before, limit)
	entries, rows := make([]driver.Entry, len(places)), make([]driver.Row, len(places))
	for i, p := range places {
		rows[i].Key = p.Key
		entries[i] = driver.Entry{Partition: p.Partition, Row: &rows[i]}
	}
	return entries, len(places) == limit, err
}

// Split cuts both tables of every server at sampled keys, without scanning them.
func (s *Store) Split(ctx context.Context, parts int) ([]driver.Span, error) {
	parts = max(parts, 1)
	spans := make([][]driver.Span, len(s.servers))
	err := s.onEach(ctx, func(ctx context.Context, i int, server *server) (err error) {
		spans[i], err = server.split(ctx, parts)
		return err
	})
	if err != nil {
		return nil, err
	}
	return slices.Concat(spans...), nil
}

func (s *server) split(ctx context.Context, parts int) ([]driver.Span, error) {
	rows := driver.Span{Server: s.name, Table: byUser.table, Rows: s.estimate(ctx, byUser.table)}
	lookups := driver.Span{Server: s.name, Table: byValue.table, Rows: s.estimate(ctx, byValue.table), Lookups: true, KeysOnly: true}
	if parts == 1 {
		return append(cut(rows, nil, 1), cut(lookups, nil, 1)...), nil
	}
	rowSamples, err := s.sampleRows(ctx, parts, rows.Rows)
	if err != nil {
		return nil, err
	}
	lookupSamples, err := s.sampleLookups(ctx, parts)
	return append(cut(rows, rowSamples, parts), cut(lookups, lookupSamples, parts)...), err
}

// cut divides a whole table so that each span gets as many samples.
func cut(whole driver.Span, samples []place, parts int) []driver.Span {
	slices.SortFunc(samples, comparePlaces)
	samples = slices.Compact(samples)
	parts = max(min(parts, len(samples)), 1)
	spans := make([]driver.Span, parts)
	var from *place
	for i := range spans {
		var before *place
		if i+1 < parts {
			before = &samples[(i+1)*len(samples)/parts]
		}
		spans[i] = whole
		spans[i].Bounds = bounds{From: from, Before: before}.encode()
		spans[i].Rows = whole.Rows / int64(parts)
		from = before
	}
	return spans
}

// estimate returns the server's estimate of a table's row count, or zero.
func (s *server) estimate(ctx context.Context, table string) (rows int64) {
	_ = s.db.QueryRowContext(ctx, "SELECT table_rows FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = ?", table).Scan(&rows)
	return rows
}

// sampleRows takes runs of rows at evenly spaced times, since the users active at a moment are a fair sample of all.
func (s *server) sampleRows(ctx context.Context, parts int, estimate int64) (samples []place, err error) {
	const probes = 32
	// The ends are trimmed, or one event with a wild time would stretch the spacing.
	var first, last time.Time
	trim := min(estimate/100, 10_000)
	head := "SELECT time" + byTime.from()
	if err := s.queryRow(ctx, newStatement(head+" ORDER BY time LIMIT 1 OFFSET ?", trim), &first); err != nil {
		return nil, err
	}
	if err := s.queryRow(ctx, newStatement(head+" ORDER BY time DESC LIMIT 1 OFFSET ?", trim), &last); err != nil {
		return nil, err
	}
	step := (last.UnixMicro() - first.UnixMicro()) / probes
	for i := range int64(probes) {
		run, err := s.places(ctx, byTime, &place{Key: storable(events.Key{Time: first.UnixMicro() + i*step})}, nil, 32+parts)
		if err != nil {
			return nil, err
		}
		samples = append(samples, run...)
	}
	return samples, nil
}

// sampleLookups seeks evenly spaced values in each index. That balances spans of ids well, but not those with a busy value.
func (s *server) sampleLookups(ctx context.Context, parts int) (samples []place, err error) {
	seek := func(index, value string) ([]place, error) {
		return s.places(ctx, byValue, &place{driver.Partition{Index: index, Value: value}, events.Key{Time: minTime}}, nil, 1)
	}
	for index := ""; ; index += zero {
		found, err := seek(index, "")
		if err != nil || len(found) == 0 {
			return samples, err
		}
		index = found[0].Index
		var last []byte
		nextIndex := appendPartition(nil, driver.Partition{Index: index + zero})
		if err := s.queryRow(ctx, newStatement("SELECT entry"+byValue.from()+" WHERE entry<? ORDER BY entry DESC LIMIT 1", nextIndex), &last); err != nil {
			return nil, err
		}
		highest, _, _ := cutPartition(last)
		// Text leaves most byte values unused, so most probes fall in a gap and are skipped.
		for _, value := range spread(found[0].Value, highest.Value, 16*parts) {
			if len(found) > 0 && value > found[0].Value {
				samples = append(samples, found[0])
				if found, err = seek(index, value); err != nil {
					return nil, err
				}
			}
		}
		samples = append(samples, found...)
	}
}

// spread returns count texts from low to high, evenly spaced in the eight bytes after their common prefix.
func spread(low, high string, count int) []string {
	common := 0
	for common < min(len(low), len(high)) && low[common] == high[common] {
		common++
	}
	number := func(text string) uint64 {
		return binary.BigEndian.Uint64(append([]byte(text[common:]), make([]byte, 8)...))
	}
	step := (number(high) - number(low)) / uint64(count)
	texts := make([]string, count)
	for i := range texts {
		texts[i] = string(binary.BigEndian.AppendUint64([]byte(low[:common]), number(low)+uint64(i)*step))
	}
	return texts
}
