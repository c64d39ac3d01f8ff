package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// followedQuarantine lists the rows that followers have found to be no events, and that the state's list lacks.
var followedQuarantine = family.Quarantine.Row("followed")

// followedRow is a cell of followedQuarantine.
type followedRow struct {
	driver.Rejected
	Found time.Time `json:"found"`
}

// quarantine lists rows under the job, and returns their counts. A window that is done twice lists them once.
func (j *jobRun) quarantine(ctx context.Context, rows []driver.Rejected) (counts job.Counts, err error) {
	if len(rows) == 0 {
		return counts, nil
	}
	cells := make([]driver.Cell, len(rows))
	for i, row := range rows {
		counts.Add(job.Counts{Read: 1, Quarantined: 1, Fingerprint: xxhash.Sum64String(row.Row)})
		cells[i].Field, row = listedAs(j.Control.Erasures().Current(), row)
		if cells[i].Value, err = document.Encode(row); err != nil {
			return counts, err
		}
	}
	return counts, j.Control.Table().Set(ctx, family.Quarantine.Row(j.ID), cells, 0)
}

// listedAs returns a row's field and content in a list. An erased user's row stays in its old table, so jobs meet it again.
func listedAs(erased *erasure.List, row driver.Rejected) (field string, _ driver.Rejected) {
	if namesErased(erased, row) {
		return fmt.Sprintf("erased %x", erased.HashUser(row.Row)), erasedRow
	}
	return fmt.Sprintf("%.200s %x", row.Row, xxhash.Sum64String(row.Row)), row
}

// withQuarantine returns the state with this job's list in force.
func (j *jobRun) withQuarantine(state phase.State, counts job.Counts) phase.State {
	state.Quarantine = phase.Quarantine{Rows: counts.Quarantined, Fingerprint: counts.Fingerprint, Accepted: state.Quarantine.Accepted, Job: j.ID}
	return state
}

// quarantineFollowed lists rows that were met outside a whole backfill or verification.
func (w *Worker) quarantineFollowed(ctx context.Context, rows []driver.Rejected) error {
	if len(rows) == 0 {
		return nil
	}
	state, err := w.Control.State(ctx)
	if err != nil {
		return err
	}
	var cells []driver.Cell
	for _, row := range rows {
		var cell driver.Cell
		cell.Field, row = listedAs(w.Control.Erasures().Current(), row)
		if listed, err := w.isListed(ctx, state.Quarantine, cell.Field); err != nil {
			return err
		} else if listed {
			continue
		}
		if cell.Value, err = document.Encode(followedRow{row, time.Now().UTC()}); err != nil {
			return err
		}
		cells = append(cells, cell)
	}
	return w.Control.Table().Set(ctx, followedQuarantine, cells, 0)
}

func (w *Worker) isListed(ctx context.Context, list phase.Quarantine, field string) (bool, error) {
	if list.Rows == 0 {
		return false, nil
	}
	value, err := w.Control.Table().Get(ctx, family.Quarantine.Row(list.Job), field)
	return value != nil, err
}

// supersedeFollowed removes the followers' rows that this job's list answers for, since the job has scanned all tables.
func (j *jobRun) supersedeFollowed(ctx context.Context, list phase.Quarantine) error {
	table := j.Control.Table()
	return driver.EachCellPage(ctx, table, followedQuarantine, "", 1000, func(cells []driver.Cell) error {
		var fields []string
		for _, cell := range cells {
			row, err := document.Decode[followedRow](cell.Value)
			superseded := row.Found.Before(j.Started)
			if err == nil && !superseded {
				superseded, err = j.isListed(ctx, list, cell.Field)
			}
			if err != nil {
				return err
			}
			if superseded {
				fields = append(fields, cell.Field)
			}
		}
		return table.Remove(ctx, followedQuarantine, fields...)
	})
}

// countRejected counts the rows of followedQuarantine, up to phase.MaxRejected.
func countRejected(ctx context.Context, c *control.Control) (int64, error) {
	cells, err := c.Table().Slice(ctx, followedQuarantine, "", phase.MaxRejected)
	return int64(len(cells)), err
}

// CountQuarantined counts the rows that Quarantined visits, and reports whether any of them shuts the gate.
func CountQuarantined(ctx context.Context, c *control.Control, state phase.State) (rows int64, holds bool, _ error) {
	rejected, err := countRejected(ctx, c)
	return state.Quarantine.Rows + rejected, len(state.QuarantineBlockers(rejected)) > 0, err
}

// Quarantined visits the rows that are quarantined in a state, and then those that followers have found since.
func Quarantined(ctx context.Context, c *control.Control, state phase.State, visit func(driver.Rejected) error) error {
	erased, err := c.Erasures().Recent(ctx)
	if err != nil {
		return err
	}
	for _, list := range []driver.Address{family.Quarantine.Row(state.Quarantine.Job), followedQuarantine} {
		err := driver.EachCell(ctx, c.Table(), list, "", func(cell driver.Cell) error {
			row, err := document.Decode[driver.Rejected](cell.Value)
			if err != nil {
				return err
			}
			if namesErased(erased, row) {
				row = erasedRow
			}
			return visit(row)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// AcceptQuarantine lets the migration go on without the rows that are quarantined now, and returns their number.
// Those that followers have found leave the list.
func AcceptQuarantine(ctx context.Context, c *control.Control, reason string) (int64, error) {
	var followed []string
	err := driver.EachCell(ctx, c.Table(), followedQuarantine, "", func(cell driver.Cell) error {
		followed = append(followed, cell.Field)
		return nil
	})
	if err != nil {
		return 0, err
	}
	var rows int64
	_, err = c.Update(ctx, func(state phase.State) (phase.State, control.Change, error) {
		rows = state.Quarantine.Rows + int64(len(followed))
		if !state.Quarantine.Holds() && len(followed) == 0 {
			return state, control.Change{}, nil
		}
		state.Quarantine.Accepted = state.Quarantine.Fingerprint
		return state, control.Change{Action: fmt.Sprintf("accepted %d quarantined rows", rows), Reason: reason}, nil
	})
	for fields := range slices.Chunk(followed, 1000) {
		if err == nil {
			err = c.Table().Remove(ctx, followedQuarantine, fields...)
		}
	}
	return rows, err
}
