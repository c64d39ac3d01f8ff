package control

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// The segments of the list of erased users are numbered cells that never change. A segment is stored before the state
// counts it, and copied to Cassandra before a backup of that state is.

var (
	segmentsAddress      = family.ErasureList.Row("")
	segmentCopiesAddress = family.ErasureListCopies.Row("")
)

// segmentsPerPage keeps a page under a megabyte. The heap grows to five times what loading the list holds at once.
const segmentsPerPage = 64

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

// segmentRows returns where to look for segments, in the order of asking.
func (e *Erasures) segmentRows(state phase.State, copiesFirst bool) (rows []segmentRow) {
	for _, place := range e.control.standbys(state) {
		rows = append(rows, segmentRow{place.table, segmentCopiesAddress})
	}
	own := []segmentRow{{e.control.table, segmentsAddress}}
	if state.Retired {
		own = append(own, segmentRow{e.control.table, segmentCopiesAddress})
	}
	if copiesFirst && len(rows) > 0 {
		return append(append(rows[:1:1], own...), rows[1:]...)
	}
	return append(own, rows...)
}

// eachPage visits the segments from one number on and below another. It takes each from the first row that has it.
func eachPage(ctx context.Context, rows []segmentRow, from, below int, visit func(first int, values [][]byte) error) error {
	for from < below {
		var values [][]byte
		var failures error
		for _, row := range rows {
			var err error
			if values, err = row.read(ctx, from, below); len(values) > 0 {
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
		return eachPage(ctx, e.segmentRows(state, state.AllowsStandby()), e.Current().Len(), state.Erasures, func(_ int, values [][]byte) error {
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
	return eachPage(ctx, e.segmentRows(state, false), from, state.Erasures, func(first int, values [][]byte) error {
		cells := make([]driver.Cell, len(values))
		for i, value := range values {
			cells[i] = driver.Cell{Field: segmentField(first + i), Value: value}
		}
		return table.Set(ctx, segmentCopiesAddress, cells, 0)
	})
}

// forked reports whether the control table has given the number of a backup's last segment to another one.
// That takes a restore of the control server, and then erasures while Cassandra was down.
func (e *Erasures) forked(ctx context.Context, place standby, backup, state phase.State) (bool, error) {
	if backup.Erasures == 0 || backup.Site != state.Site || state.Retired {
		return false, nil
	}
	last := segmentField(backup.Erasures - 1)
	copied, err := place.table.Get(ctx, segmentCopiesAddress, last)
	if err != nil {
		return false, err
	}
	own, err := e.control.table.Get(ctx, segmentsAddress, last)
	return erasure.CheckStored(own) == nil && erasure.CheckStored(copied) == nil && !bytes.Equal(own, copied), err
}

// recover gives a restored control table the segments that a backup counts, and returns the list's new length.
// A segment whose number has been taken goes to the end.
func (e *Erasures) recover(ctx context.Context, backup, state phase.State) (int, error) {
	table := e.control.table.current()
	var displaced [][]byte
	err := eachPage(ctx, e.segmentRows(backup, true), 0, backup.Erasures, func(first int, values [][]byte) error {
		for i, value := range values {
			err := document.UpdateCell(ctx, table, segmentsAddress, segmentField(first+i), 0, func(own []byte) ([]byte, error) {
				switch {
				case erasure.CheckStored(own) != nil:
					return value, nil
				case bytes.Equal(own, value):
				case first+i == 0:
					return nil, errors.New("the list of erased users was begun again with another key: restore the control server once more, run `migrator init`, and repeat the erasures since")
				default:
					displaced = append(displaced, value)
				}
				return nil, document.ErrUnchanged
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return appendCells(ctx, table, max(backup.Erasures, state.Erasures), displaced)
}
