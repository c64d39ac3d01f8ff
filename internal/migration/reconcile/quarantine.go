package reconcile

import (
	"context"
	"fmt"

	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/state/family"

	"github.com/cespare/xxhash/v2"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

// quarantine lists rows under the job, and returns their counts. A window that is done twice lists them once.
func (j *jobRun) quarantine(ctx context.Context, rows []driver.Rejected) (counts job.Counts, err error) {
	if len(rows) == 0 {
		return counts, nil
	}
	cells := make([]driver.Cell, len(rows))
	for i, row := range rows {
		hash := xxhash.Sum64String(row.Row)
		counts.Add(job.Counts{Read: 1, Quarantined: 1, Fingerprint: hash})
		cells[i].Field = fmt.Sprintf("%.200s %x", row.Row, hash)
		if cells[i].Value, err = document.Encode(row); err != nil {
			return counts, err
		}
	}
	return counts, j.Control.Table().Set(ctx, family.Quarantine.Row(j.ID), cells, 0)
}

// withQuarantine returns the state with this job's list in force.
func (j *jobRun) withQuarantine(state phase.State, counts job.Counts) phase.State {
	state.Quarantine = phase.Quarantine{Rows: counts.Quarantined, Fingerprint: counts.Fingerprint, Accepted: state.Quarantine.Accepted, Job: j.ID}
	return state
}

// Quarantined visits the rows that are quarantined in a state.
func Quarantined(ctx context.Context, c *control.Control, state phase.State, visit func(driver.Rejected) error) error {
	return driver.EachCell(ctx, c.Table(), family.Quarantine.Row(state.Quarantine.Job), "", func(cell driver.Cell) error {
		row, err := document.Decode[driver.Rejected](cell.Value)
		if err != nil {
			return err
		}
		return visit(row)
	})
}

// AcceptQuarantine lets the migration go on without the rows that are quarantined now, and returns their number.
func AcceptQuarantine(ctx context.Context, c *control.Control, reason string) (int64, error) {
	state, err := c.Update(ctx, func(state phase.State) (phase.State, control.Change, error) {
		if !state.Quarantine.Holds() {
			return state, control.Change{}, nil
		}
		state.Quarantine.Accepted = state.Quarantine.Fingerprint
		return state, control.Change{Action: fmt.Sprintf("accepted %d quarantined rows", state.Quarantine.Rows), Reason: reason}, nil
	})
	return state.Quarantine.Rows, err
}
