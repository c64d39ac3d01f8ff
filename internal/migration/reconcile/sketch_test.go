package reconcile

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// A minute of 2,000 updates a second on 6 million rows, each of which some scans meet before and the others after.
func TestChurnLeavesOnlyTheTrueDifferenceInTheSketch(t *testing.T) {
	const updates, untouched = 120_000, 100_000
	random := rand.New(rand.NewPCG(1, 2))
	total := newSketch([]job.Range{{Span: driver.Span{Rows: 24_000_000}}})
	var h hasher
	termOf := func(id int, digest uint64, place int) term {
		row := &driver.Row{Key: events.Key{ID: fmt.Sprint("east/orders/", id), Digest: digest}}
		return term{driver.Entry{Partition: driver.Partition{Index: fmt.Sprint(place)}, Row: row}, composite.New, true}
	}
	var copies []churned
	for id := range updates {
		sawBefore := random.IntN(16) // a bit for each place, and one for the table
		for digest, met := range []int{sawBefore, ^sawBefore} {
			var c churned
			for place := range 3 {
				held := termOf(id, uint64(digest), place)
				a := h.addend(held)
				c.row, c.weights = a.row, append(c.weights, a.weight)
				total.addToRow(a.row, a.weight*uint32(met>>place&1-met>>3&1))
			}
			copies = append(copies, c)
		}
	}
	stale := h.addend(termOf(0, 2, 1)) // of a row that has changed too
	total.add(stale)

	total.takeOut(copies)
	suspects := 0
	for id := range updates + untouched {
		if total.suspects(h.addend(termOf(id, 1, 0)).row) {
			suspects++
		}
	}
	if !total.suspects(stale.row) || suspects > 0 {
		t.Fatalf("%d sound rows are suspects, and the stale one: %t", suspects, total.suspects(stale.row))
	}
	total.addToRow(stale.row, -stale.weight)
	if left := total.leftOver(); left != 0 {
		t.Errorf("%g of the cells are left over", left)
	}
}
