package repotest

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
)

func runTable(t *testing.T, table driver.Table) {
	for name, test := range map[string]func(*testing.T, driver.Table, driver.Address){
		"fields order by bytes":  testSlices,
		"swap compares":          testSwap,
		"swaps lose no update":   testSwapRace,
		"cells expire":           testExpiry,
		"the largest cell fits":  testLargestCell,
		"many cells in one call": testManyCells,
	} {
		t.Run(name, func(t *testing.T) { test(t, table, driver.Address{Family: unique()}) })
	}
}

func fieldsOf(t *testing.T, table driver.Table, at driver.Address, after string) (fields []string) {
	t.Helper()
	must(t, driver.EachCell(t.Context(), table, at, after, func(cell driver.Cell) error {
		fields = append(fields, cell.Field)
		return nil
	}))
	return fields
}

func testSlices(t *testing.T, table driver.Table, at driver.Address) {
	fields := []string{"\x00", "B", "a", "a\x00", "a ", "\xff"}
	for _, field := range fields {
		must(t, table.Set(t.Context(), at, []driver.Cell{{Field: field, Value: []byte("x")}}, 0))
	}
	must(t, table.Set(t.Context(), driver.Address{Family: at.Family, Key: "\xff"}, []driver.Cell{{Field: "other", Value: []byte("x")}}, 0))
	if got := fieldsOf(t, table, at, ""); !slices.Equal(got, fields) {
		t.Fatalf("got %q, want %q", got, fields)
	}
	must(t, table.Remove(t.Context(), at, "a ", "absent"))
	if got := fieldsOf(t, table, at, "a"); !slices.Equal(got, []string{"a\x00", "\xff"}) {
		t.Fatalf("after a removal, the fields above a are %q", got)
	}
}

func testSwap(t *testing.T, table driver.Table, at driver.Address) {
	one, two := []byte("one"), []byte("One")
	for i, step := range []struct {
		old, next, holds []byte
		swaps            bool
	}{
		{one, two, nil, false}, {nil, one, one, true}, {nil, two, one, false}, {two, two, one, false},
		{one, one, one, true}, {one, two, two, true}, {one, nil, two, false}, {two, nil, nil, true}, {nil, two, two, true},
	} {
		swapped, err := table.Swap(t.Context(), at, "f", step.old, step.next, 0)
		must(t, err)
		holds, err := table.Get(t.Context(), at, "f")
		must(t, err)
		if swapped != step.swaps || !bytes.Equal(holds, step.holds) || (holds == nil) != (step.holds == nil) {
			t.Fatalf("step %d: swapped is %v and the cell holds %q", i, swapped, holds)
		}
	}
}

func testSwapRace(t *testing.T, table driver.Table, at driver.Address) {
	const writers, turns = 3, 5
	lengthen := func(old []byte) ([]byte, error) { return append(slices.Clone(old), 'x'), nil }
	var group errgroup.Group
	for range writers {
		group.Go(func() error {
			for range turns {
				if err := document.UpdateCell(t.Context(), table, at, "n", 0, lengthen); err != nil {
					return err
				}
			}
			return nil
		})
	}
	must(t, group.Wait())
	if got, err := table.Get(t.Context(), at, "n"); err != nil || len(got) != writers*turns {
		t.Fatalf("got %q, %v", got, err)
	}
}

func testExpiry(t *testing.T, table driver.Table, at driver.Address) {
	value := []byte("x")
	must(t, table.Set(t.Context(), at, []driver.Cell{{Field: "brief", Value: value}, {Field: "renewed", Value: value}}, 300*time.Millisecond))
	must(t, table.Set(t.Context(), at, []driver.Cell{{Field: "renewed", Value: value}}, 0))
	must(t, table.Set(t.Context(), at, []driver.Cell{{Field: "long", Value: value}}, 50*365*24*time.Hour))
	_, err := table.Swap(t.Context(), at, "swapped", nil, value, time.Second)
	must(t, err)
	testenv.AwaitNoError(t, func() error {
		if got := fieldsOf(t, table, at, ""); !slices.Equal(got, []string{"long", "renewed"}) {
			return fmt.Errorf("the fields are %q", got)
		}
		return nil
	})
	if swapped, err := table.Swap(t.Context(), at, "swapped", nil, value, 0); err != nil || !swapped {
		t.Fatalf("an expired cell does not count as absent: %v", err)
	}
}

func testLargestCell(t *testing.T, table driver.Table, at driver.Address) {
	at.Key = string(bytes.Repeat([]byte{0xfe}, driver.MaxKeyBytes))
	cell := driver.Cell{Field: string(bytes.Repeat([]byte{0xff}, driver.MaxFieldBytes)), Value: make([]byte, driver.MaxValueBytes)}
	must(t, table.Set(t.Context(), at, []driver.Cell{cell}, 0))
	if got, err := table.Get(t.Context(), at, cell.Field); err != nil || !bytes.Equal(got, cell.Value) {
		t.Fatalf("got %d bytes, %v", len(got), err)
	}
}

func testManyCells(t *testing.T, table driver.Table, at driver.Address) {
	cells := make([]driver.Cell, 2500)
	for i := range cells {
		cells[i] = driver.Cell{Field: strconv.Itoa(i), Value: make([]byte, 100)}
	}
	must(t, table.Set(t.Context(), at, cells, 0))
	fields := fieldsOf(t, table, at, "")
	must(t, table.Remove(t.Context(), at, fields...))
	if left := fieldsOf(t, table, at, ""); len(fields) != len(cells) || len(left) > 0 {
		t.Fatalf("%d of %d cells were stored, and %d were left after their removal", len(fields), len(cells), len(left))
	}
}
