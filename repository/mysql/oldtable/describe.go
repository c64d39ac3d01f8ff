package oldtable

import (
	"context"
	"database/sql"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// Column is a column as the server describes it.
type Column struct {
	Name          string
	Type          string // in full, such as varchar(64) or int unsigned
	Collation     string // empty unless it holds text
	Nullable      bool
	AutoIncrement bool
	// Attribute is the attribute that the column becomes, if any.
	Attribute string
}

// Index is one of the table's indexes that a query can use.
type Index struct {
	Name    string
	Columns []string
	Unique  bool
}

// Description is what a table looks like.
type Description struct {
	Columns []Column
	Indexes []Index
	// Key lists the columns that rows are paged by and ids derive from. It is empty if no key tells the rows apart.
	Key []string
	// Follow is the column that Tail goes by, or empty if it has none.
	Follow string
	// Rows and Bytes, of the data without its indexes, are the server's estimates.
	Rows, Bytes int64
}

// Inspect describes a table that need not be mapped. It leaves every Attribute empty.
func Inspect(ctx context.Context, db *sql.DB, table string) (Description, error) {
	s, err := inspect(ctx, db, table, time.UTC)
	if err != nil {
		return Description{}, err
	}
	l := &layout{structure: s}
	l.key, _ = s.rowKey()
	_ = l.chooseFollow("") // fails only for a name
	return l.describe(ctx)
}

// Describe describes the table on the primary. It fails if the mapping does not fit.
func (t *Table) Describe(ctx context.Context) (Description, error) {
	return use(ctx, t, t.primary, func(l *layout) (Description, error) { return l.describe(ctx) })
}

func (l *layout) describe(ctx context.Context) (Description, error) {
	d := Description{Key: l.key.Columns}
	for _, c := range l.columns {
		described := c.Column
		for _, a := range l.attributes {
			if a.column == c {
				described.Attribute = a.name
			}
		}
		d.Columns = append(d.Columns, described)
	}
	for _, x := range l.indexes {
		d.Indexes = append(d.Indexes, x.Index)
	}
	if l.canFollow() {
		d.Follow = l.follow.Name
	}
	size, err := l.statistics(ctx, "TABLE_ROWS n, DATA_LENGTH bytes")
	d.Rows, d.Bytes = size.number("n"), size.number("bytes")
	return d, err
}

// Sample converts the rows with the highest keys, on the primary. It looks at the given number, up to 4,000, and leaves
// out those that the filter does.
func (t *Table) Sample(ctx context.Context, rows int) (driver.ScanPage, error) {
	return use(ctx, t, t.primary, func(l *layout) (driver.ScanPage, error) {
		w := l.keyWalk()
		w.order = w.order.reversed()
		page, err := w.page(ctx, nil, max(1, min(rows, pageRows)), driver.PageBytes)
		page.Next = nil
		return page, err
	})
}
