package mysql

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	scanPageRows = 4096
	// smallRowBytes turns a page's size into rows, so that a small page of small rows ends without hanging up.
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

// Scan reads the next page of a span from its server. A row that two servers hold is met on each.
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
	q := ix.between(within.From, within.Before).limited("SELECT "+rowColumns+ix.from(), ix.order(), limit+1)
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
