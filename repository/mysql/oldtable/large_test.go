package oldtable

import (
	"fmt"
	"slices"
	"testing"

	"github.com/crossfade/crossfade/repository/driver"
)

type tally struct{ bytes int }

func (t *tally) Hold(bytes int) error {
	t.bytes += bytes
	return nil
}

func (t *tally) Release(bytes int) { t.bytes -= bytes }

func TestLargeRowsAreChargedAndComeInSmallPages(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		const rows, size = 24, 900_000
		f.exec(fmt.Sprintf("CREATE TABLE t (id INT PRIMARY KEY, u VARCHAR(9), at DATETIME, note MEDIUMTEXT, KEY (u,at));"+
			"INSERT INTO t SELECT i, 'bob', FROM_UNIXTIME(1700000000+i), REPEAT('x',%d) FROM %s", size, numbers(rows)))
		table, bob := f.table(Mapping{}), driver.History("bob")
		if got := f.read(table, bob, driver.Everything(100)); len(got) != rows || !slices.Equal(got, partitions(table, f.scan(table, 1))[bob]) {
			f.Errorf("%d rows, or in another order", len(got))
		}

		var held tally
		slice := must[driver.Slice](f)(table.Read(driver.WithBudget(f.Context(), &held), bob, driver.Everything(100)))
		if held.bytes < len(slice.Rows)*size || held.bytes > 2*driver.PageBytes+2*size {
			f.Errorf("%d rows were charged as %d bytes", len(slice.Rows), held.bytes)
		}

		span := must[[]driver.Span](f)(table.Split(f.Context(), 1))[0]
		span.PageBytes = size
		if page := must[driver.ScanPage](f)(table.Scan(f.Context(), span, nil)); len(page.Entries) != 1 || page.Next == nil {
			f.Errorf("a page for one row has %d", len(page.Entries))
		}
	})
}
