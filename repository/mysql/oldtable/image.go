package oldtable

import (
	"context"
	"fmt"
	"slices"
	"time"

	logtypes "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/crossfade/crossfade/repository/driver"
)

// Mismatch says why some row images cannot be converted exactly. Trying again does not help.
type Mismatch struct {
	Reason string
	// OtherDefinition is set if the images were logged while the table had another definition.
	OtherDefinition bool
}

func (m *Mismatch) Error() string { return m.Reason }

func mismatchf(format string, args ...any) error {
	return &Mismatch{Reason: fmt.Sprintf(format, args...)}
}

// Images is one rows event of the binary log. Its rows are decoded here, since the library's decoding loses some values:
// give the parser a RowsEventDecodeFunc that calls only DecodeHeader.
type Images struct {
	Type  replication.EventType
	Event *replication.RowsEvent
	// Data is what follows the position that DecodeHeader returned.
	Data []byte
	Time time.Time
}

// Converter turns the row images of one table into the rows that a scan would have given. It fills the cells that a
// scan's query would have filled, so all that follows is the scan's own code. It is not safe for concurrent use.
type Converter struct {
	table   string
	mariaDB bool
	columns []*logColumn // as the log has them, with those that the server hides
	rowEnd  int          // the column that tells current rows from old versions, or -1
	server  *evaluator
	reader  rowReader

	// One call of Convert leaves its memory to the next.
	formats []logFormat
	values  []logValue
	cells   []cell
}

// Converter returns a converter for the images that were logged while a table had a definition. It asks no server.
// It fails with a *Mismatch if no image could be converted exactly.
func (d *Database) Converter(table string, definition Definition) (*Converter, error) {
	l, s, err := d.restore(table, definition)
	if err != nil {
		return nil, err
	}
	return newConverter(l, s)
}

func newConverter(l *layout, s shape) (_ *Converter, err error) {
	c := &Converter{table: l.server + "/" + l.name, mariaDB: l.mariaDB, reader: rowReader{layout: l}, cells: make([]cell, len(l.selections))}
	for _, listed := range slices.Concat(l.columns, s.hiddenColumns(l.structure)) {
		logged, err := newLogColumn(l, listed, s.JSON)
		if err != nil {
			return nil, err
		}
		c.columns = append(c.columns, logged)
	}
	c.rowEnd = slices.IndexFunc(c.columns, func(c *logColumn) bool { return c.declared.Expression == rowEnd })
	if c.rowEnd >= 0 {
		if c.columns[c.rowEnd].kind != kindTimestamp {
			return nil, mismatchf("it is versioned by transaction, and MariaDB does not log such a table row by row")
		}
		c.columns[c.rowEnd].needed = true
	}
	c.server, err = newEvaluator(l, c.columns)
	return c, err
}

// rowEnd is how MariaDB generates the column that says until when a version of a row was current.
const rowEnd = "ROW END"

func (s shape) hiddenColumns(table *structure) (columns []*column) {
	add := func(d declaration) { columns = append(columns, table.newColumn(d, time.UTC)) }
	if s.Versioned && !slices.ContainsFunc(s.Columns, func(d declaration) bool { return d.Expression == rowEnd }) {
		add(declaration{DataType: "timestamp", Decimals: 6})
		add(declaration{DataType: "timestamp", Decimals: 6, Expression: rowEnd})
	}
	for range s.HashedKeys {
		add(declaration{DataType: "bigint"})
	}
	return columns
}

// image is a row's values, one for each column. It is nil where there is no row.
type image []logValue

// rowImages is a row before and after a change.
type rowImages struct {
	event         int
	before, after image
}

// Convert returns the changes of each event, in order, but none for a row that the filter excludes before and after.
// It asks the server only if the table has a filter, or a column that only the server can convert, and then about many
// images at once. An error other than a *Mismatch comes from the server, and may pass.
func (c *Converter) Convert(ctx context.Context, events []Images) ([][]driver.RowChange, error) {
	defer func() { clear(c.values); c.values = c.values[:0] }() // they point into the events
	var rows []rowImages
	for i, e := range events {
		if err := c.split(e, func(before, after image) { rows = append(rows, rowImages{i, before, after}) }); err != nil {
			return nil, err
		}
	}
	answers, err := c.server.evaluate(ctx, rows)
	if err != nil {
		return nil, err
	}
	changes := make([][]driver.RowChange, len(events))
	all := make([]driver.RowChange, 0, len(rows))
	for i, r := range rows {
		change := driver.RowChange{Table: c.table, Deleted: r.after == nil, Time: events[r.event].Time}
		if change.Before, _, err = c.row(r.before, answers.of(2*i)); err != nil {
			return nil, err
		}
		if change.After, change.Rejected, err = c.row(r.after, answers.of(2*i+1)); err != nil {
			return nil, err
		}
		if change.Before != nil || change.After != nil || change.Rejected != nil {
			all = append(all, change)
			changes[r.event] = slices.Clip(all[len(all)-1-len(changes[r.event]):])
		}
	}
	return changes, nil
}

// row returns nothing if there is no row, or the filter excludes it.
func (c *Converter) row(values image, answer answer) (*driver.Row, *driver.Rejected, error) {
	if values == nil || answer.excluded {
		return nil, nil, nil
	}
	for i, column := range c.columns {
		if err := column.fill(c.cells, values[i]); err != nil {
			return nil, nil, err
		}
	}
	for i, converted := range answer.converted {
		cell := &c.cells[c.server.converted[i]]
		cell.value, cell.null = append(cell.value[:0], converted.value...), converted.null
	}
	row, err := c.reader.row(c.cells)
	if err != nil {
		return nil, new(c.reader.rejected(c.cells, err)), nil
	}
	return &row, nil, nil
}

// split calls visit for each row of an event.
func (c *Converter) split(e Images, visit func(before, after image)) (err error) {
	if err := c.Check(e.Event.Table); err != nil {
		return err
	}
	if e.Event.ColumnCount != uint64(len(c.columns)) {
		return errDamaged
	}
	in := &input{data: e.Data}
	switch e.Type {
	case replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1, replication.MARIADB_UPDATE_ROWS_COMPRESSED_EVENT_V1, replication.MARIADB_DELETE_ROWS_COMPRESSED_EVENT_V1:
		if in.data, err = logtypes.DecompressMariadbData(e.Data); err != nil {
			return errDamaged
		}
	}
	isUpdate := e.Event.ColumnBitmap2 != nil
	for len(in.data) > 0 {
		var before, after image
		if before, err = c.readImage(in, e.Event.ColumnBitmap1, nil, nil); err != nil {
			return err
		}
		if isUpdate {
			var patched []byte
			if e.Type == replication.PARTIAL_UPDATE_ROWS_EVENT && in.packed()&uint64(replication.EnumBinlogRowValueOptionsPartialJsonUpdates) != 0 {
				patched = in.take(bitmapBytes(int(e.Event.Table.JsonColumnCount())))
			}
			if after, err = c.readImage(in, e.Event.ColumnBitmap2, patched, before); err != nil {
				return err
			}
		} else if e.Event.Type() == replication.EnumRowsEventTypeInsert {
			before, after = nil, before
		}
		visit(c.ifCurrent(before), c.ifCurrent(after))
	}
	return nil
}

// ifCurrent returns nil for an old version of a row, which a scan does not see.
func (c *Converter) ifCurrent(values image) image {
	if values == nil || c.rowEnd < 0 {
		return values
	}
	// The last TIMESTAMP is in 2038, or in 2106 since MariaDB 11.5.
	if end := string(values[c.rowEnd].data); end == "\x7f\xff\xff\xff\x0f\x42\x3f" || end == "\xff\xff\xff\xff\x0f\x42\x3f" {
		return values
	}
	return nil
}

// readImage takes the bitmap of the columns that the image has, and that of the JSON columns for which it has only the
// changes since before.
func (c *Converter) readImage(in *input, present, patched []byte, before image) (image, error) {
	count := 0
	for i, column := range c.columns {
		if isSet(present, i) {
			count++
		} else if column.needed {
			return nil, mismatchf("a change was logged without its column %s; every session needs binlog_row_image=FULL", column.Name)
		}
	}
	nulls := in.take(bitmapBytes(count))
	start, seen, documents := len(c.values), 0, 0
	for i, column := range c.columns {
		value := logValue{format: c.formats[i], null: true}
		isPatch := false
		if column.dataType == "json" {
			isPatch = isSet(patched, documents)
			documents++
		}
		if isSet(present, i) {
			value.null = isSet(nulls, seen)
			seen++
		}
		if !value.null {
			value.data = value.format.take(in)
		}
		if isPatch && !value.null {
			value.data, value.patch = before[i].data, value.data
		}
		c.values = append(c.values, value)
	}
	if in.short {
		return nil, errDamaged
	}
	return c.values[start:], nil
}

func bitmapBytes(bits int) int { return (bits + 7) / 8 }

func isSet(bitmap []byte, i int) bool { return i/8 < len(bitmap) && bitmap[i/8]>>(i%8)&1 != 0 }
