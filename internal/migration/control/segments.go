package control

import (
	"context"
	"errors"
	"fmt"

	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// The segments of the list of erased users are numbered cells that never change. A segment is stored before the state
// counts it, and copied to Cassandra before a backup of that state is.

var (
	segmentsAddress      = family.ErasureList.Row("")
	segmentCopiesAddress = family.ErasureListCopies.Row("")
)

const segmentsPerPage = 250

func segmentField(number int) string { return fmt.Sprintf("%010d", number) }

// appendCells stores values in the first free cells from length on, and returns the length that takes them in.
// That length also takes in the cells of rivals, even of those that have died since.
func appendCells(ctx context.Context, table driver.Table, length int, values [][]byte) (int, error) {
	for ; len(values) > 0; length++ {
		swapped, err := table.Swap(ctx, segmentsAddress, segmentField(length), nil, values[0], 0)
		if err != nil {
			return 0, err
		}
		if swapped {
			values = values[1:]
		}
	}
	return length, nil
}

// segmentRow is a place that may hold segments.
type segmentRow struct {
	table driver.Table
	at    driver.Address
}

// read returns the segments from one number on and below another, up to the first that is missing or damaged.
func (r segmentRow) read(ctx context.Context, from, below int) (values [][]byte, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 2*probeTimeout)
	defer cancel()
	after := ""
	if from > 0 {
		after = segmentField(from - 1)
	}
	cells, err := r.table.Slice(ctx, r.at, after, min(below-from, segmentsPerPage))
	for i := 0; i < len(cells) && err == nil && cells[i].Field == segmentField(from+i); i++ {
		if err = erasure.CheckStored(cells[i].Value); err == nil {
			values = append(values, cells[i].Value)
		}
	}
	return values, err
}

// segmentRows returns where to look for segments, the control table first unless it may be out of reach.
func (e *Erasures) segmentRows(state phase.State) (rows []segmentRow) {
	for _, place := range e.control.standbys(state) {
		rows = append(rows, segmentRow{place.table, segmentCopiesAddress})
	}
	own := []segmentRow{{e.control.table, segmentsAddress}}
	if state.Retired {
		own = append(own, segmentRow{e.control.table, segmentCopiesAddress})
	}
	if state.AllowsStandby() && len(rows) > 0 {
		return append(append(rows[:1:1], own...), rows[1:]...)
	}
	return append(own, rows...)
}

// eachPage visits the segments that a state counts, from one number on. It takes each from the first row that has it.
func (e *Erasures) eachPage(ctx context.Context, from int, state phase.State, visit func(first int, values [][]byte) error) error {
	for from < state.Erasures {
		var values [][]byte
		var failures error
		for _, row := range e.segmentRows(state) {
			var err error
			if values, err = row.read(ctx, from, state.Erasures); len(values) > 0 {
				break
			}
			failures = errors.Join(failures, err)
		}
		if len(values) == 0 {
			if failures == nil {
				failures = errors.New("it is missing: restore the family erasure-list from a backup")
			}
			return fmt.Errorf("read segment %d of the list of erased users: %w", from, failures)
		}
		if err := visit(from, values); err != nil {
			return err
		}
		from += len(values)
	}
	return nil
}

// load makes the list at least as long as a state says. What it has loaded stays, even if it fails.
func (e *Erasures) load(ctx context.Context, state phase.State) error {
	if e.Current().Len() >= state.Erasures {
		return nil
	}
	return e.loading.do(ctx, func() error {
		return e.eachPage(ctx, e.Current().Len(), state, func(_ int, values [][]byte) error {
			list, err := e.Current().WithStored(values)
			if err != nil {
				return fmt.Errorf("load the list of erased users: %w", err)
			}
			e.list.Store(list)
			return nil
		})
	})
}

// copyTo copies the segments that a state counts to a table in Cassandra, from one number on.
func (e *Erasures) copyTo(ctx context.Context, table driver.Table, from int, state phase.State) error {
	return e.eachPage(ctx, from, state, func(first int, values [][]byte) error {
		cells := make([]driver.Cell, len(values))
		for i, value := range values {
			cells[i] = driver.Cell{Field: segmentField(first + i), Value: value}
		}
		return table.Set(ctx, segmentCopiesAddress, cells, 0)
	})
}
