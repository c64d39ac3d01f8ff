package mysql

import (
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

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
		spans[i].Bounds, spans[i].Rows = bounds{From: from, Before: before}.encode(), whole.Rows/int64(parts)
		from = before
	}
	return spans
}

// estimate returns the server's idea of a table's rows, or zero.
func (s *server) estimate(ctx context.Context, table string) (rows int64) {
	_ = s.db.QueryRowContext(ctx, "SELECT table_rows FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = ?", table).Scan(&rows)
	return rows
}

// sampleRows takes runs of rows at evenly spaced times, since who is active at a moment is a fair sample of users.
func (s *server) sampleRows(ctx context.Context, parts int, estimate int64) (samples []place, err error) {
	const probes = 32
	// The ends are trimmed, or one event with a wild time would stretch the spacing.
	var first, last time.Time
	trim, head := min(estimate/100, 10_000), "SELECT time"+byTime.from()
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

// sampleLookups seeks evenly spaced values in each index. That evens out ids well, and busy values not at all.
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
