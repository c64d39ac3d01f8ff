package erasure

import (
	"context"
	"slices"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// Tables returns tables that seem not to have the erased rows, but for Count.
func (f Filter) Tables(tables driver.ForeignTables) driver.ForeignTables {
	return filteredTables{tables, f}
}

type filteredTables struct {
	all    driver.ForeignTables
	filter Filter
}

func (t filteredTables) List(ctx context.Context) ([]driver.ForeignTable, error) {
	return t.wrap(t.all.List(ctx))
}

func (t filteredTables) Candidates(ctx context.Context) ([]driver.ForeignTable, error) {
	return t.wrap(t.all.Candidates(ctx))
}

func (t filteredTables) Named(name string) (driver.ForeignTable, bool) {
	table, found := t.all.Named(name)
	if !found {
		return nil, false
	}
	return filteredTable{table, t.filter}, true
}

func (t filteredTables) wrap(tables []driver.ForeignTable, err error) (wrapped []driver.ForeignTable, _ error) {
	for _, table := range tables {
		wrapped = append(wrapped, filteredTable{table, t.filter})
	}
	return wrapped, err
}

type filteredTable struct {
	driver.ForeignTable
	filter Filter
}

func (t filteredTable) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	return t.filter.read(ctx, t.ForeignTable, partition, r)
}

func (t filteredTable) Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	return t.filter.scan(ctx, t.ForeignTable, span, cursor)
}

func (t filteredTable) Holds(ctx context.Context, copies []events.Key) (map[events.Key]*driver.Row, error) {
	list, err := t.filter(ctx)
	if err != nil {
		return nil, err
	}
	held, err := t.ForeignTable.Holds(ctx, copies)
	for key, row := range held {
		held[key] = list.unlessErased(row)
	}
	return held, err
}

func (l *List) unlessErased(row *driver.Row) *driver.Row {
	if row != nil && l.Covers(row.Key) {
		return nil
	}
	return row
}

// Log returns a log in which an erased row's image is nil, like that of a row which its mapping filters out.
func (f Filter) Log(log driver.ChangeLog) driver.ChangeLog { return filteredLog{log, f} }

type filteredLog struct {
	driver.ChangeLog
	filter Filter
}

func (l filteredLog) Open(ctx context.Context, from driver.LogPosition) (driver.LogReader, error) {
	reader, err := l.ChangeLog.Open(ctx, from)
	if err != nil {
		return nil, err
	}
	return filteredLogReader{reader, l.filter}, nil
}

type filteredLogReader struct {
	driver.LogReader
	filter Filter
}

func (r filteredLogReader) Next(ctx context.Context) (driver.LogBatch, error) {
	batch, err := r.LogReader.Next(ctx)
	if err != nil || len(batch.Changes) == 0 {
		return batch, err
	}
	list, err := r.filter(ctx)
	if err != nil || list.IsEmpty() {
		return batch, err
	}
	batch.Changes = slices.Clone(batch.Changes)
	for i := range batch.Changes {
		c := &batch.Changes[i]
		c.Before, c.After = list.unlessErased(c.Before), list.unlessErased(c.After)
	}
	return batch, nil
}
