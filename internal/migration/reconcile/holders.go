package reconcile

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strings"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// Records is what jobs have stored in one table.
type Records struct {
	Table driver.Table
	State func(context.Context) (phase.State, error)
	// InMySQL is set for a table in which no job runs after retirement.
	InMySQL   bool
	Positions job.Positions
}

func (r Records) rowsOfPlans(ctx context.Context, f family.Family) (rows []driver.Address, _ error) {
	plans, err := document.LoadAll[plan](ctx, r.Table, plansAddress)
	for _, d := range plans {
		rows = append(rows, f.Row(d.Value.ID))
	}
	return rows, err
}

// Suspects returns the holder of the verifications' suspects. An erased row can differ no longer.
func (r Records) Suspects() erasure.Holder {
	parse := func(cell driver.Cell) (suspect, events.Key, error) {
		s, err := document.Decode[suspect](cell.Value)
		if err != nil {
			return s, events.Key{}, err
		}
		key, err := events.ParseKey(s.Key)
		return s, key, err
	}
	return erasure.Cells{
		Noun: "suspects of verifications", Table: r.Table,
		Rows: func(ctx context.Context) ([]driver.Address, error) { return r.rowsOfPlans(ctx, family.Suspects) },
		Contents: func(_ driver.Address, cell driver.Cell) ([]erasure.Held, error) {
			s, key, err := parse(cell)
			return []erasure.Held{erasure.NewHeld(key.UserID, map[string]string{"id": key.ID, "index": s.Index, "value": string(s.Value)})}, err
		},
		Strip: func(ctx context.Context, list *erasure.List, at driver.Address, cell driver.Cell) (int64, error) {
			if _, key, err := parse(cell); err != nil || !list.Covers(key) {
				return 0, err
			}
			return 1, r.Table.Remove(ctx, at, cell.Field)
		},
	}
}

// erasedRow takes the place of an erased user's row in a quarantine list, whose length the state records.
var erasedRow = driver.Rejected{Row: "a row of an erased user", Cause: "it could not be read as an event"}

// usersOf returns whom a quarantined row may name. That is the user of a damaged row, or else the columns of a primary key.
// It leaves out numbers, since the number of a row is no user's id just by being equal to it.
func usersOf(row driver.Rejected) (userIDs []string) {
	var userID, id string
	if _, err := fmt.Sscanf(row.Row, "user %q, id %q", &userID, &id); err == nil {
		return []string{userID}
	}
	parts := strings.Split(row.Row, "/")
	for _, part := range parts[min(len(parts), 2):] { // after the server and the table
		if column, err := url.PathUnescape(part); err == nil && strings.Trim(column, "0123456789") != "" {
			userIDs = append(userIDs, column)
		}
	}
	return userIDs
}

func namesErased(list *erasure.List, row driver.Rejected) bool {
	for _, userID := range usersOf(row) {
		if list.Covers(events.Key{UserID: userID, Time: math.MinInt64}) {
			return true
		}
	}
	return false
}

// Quarantine returns the holder of the quarantine lists.
func (r Records) Quarantine() erasure.Holder {
	rows := func(ctx context.Context) ([]driver.Address, error) {
		state, err := r.State(ctx)
		if err != nil {
			return nil, err
		}
		rows, err := r.rowsOfPlans(ctx, family.Quarantine)
		return append(rows, family.Quarantine.Row(state.Quarantine.Job), followedQuarantine), err
	}
	contents := func(_ driver.Address, cell driver.Cell) (all []erasure.Held, _ error) {
		row, err := document.Decode[driver.Rejected](cell.Value)
		for _, userID := range usersOf(row) {
			all = append(all, erasure.NewHeld(userID, row))
		}
		return all, err
	}
	strip := func(ctx context.Context, list *erasure.List, at driver.Address, cell driver.Cell) (int64, error) {
		row, err := document.Decode[followedRow](cell.Value)
		if err != nil || !namesErased(list, row.Rejected) {
			return 0, err
		}
		var blank driver.Cell
		blank.Field, row.Rejected = listedAs(list, row.Rejected)
		if blank.Value, err = document.Encode(row); err != nil {
			return 0, err
		}
		if err := r.Table.Set(ctx, at, []driver.Cell{blank}, 0); err != nil {
			return 0, err
		}
		return 1, r.Table.Remove(ctx, at, cell.Field)
	}
	return erasure.Cells{Noun: "quarantined rows", Table: r.Table, Rows: rows, Contents: contents, Strip: strip}
}

// Plans returns the holder of the jobs' positions: the bounds of their ranges, and their cursors.
//
// The bounds of an open job cannot move, since its workers must agree on them. If one is an erased row's key, the sweep
// fails until the job has ended.
func (r Records) Plans() erasure.Holder {
	remove := func(ctx context.Context, list *erasure.List, userIDs []string) (removed int64, failures error) {
		plans, err := document.LoadAll[plan](ctx, r.Table, plansAddress)
		if err != nil {
			return 0, err
		}
		state, err := r.State(ctx) // after the plans, so that none is newer than it
		if err != nil {
			return 0, err
		}
		for _, d := range plans {
			ended := d.Value.Finished || (r.InMySQL && state.Retired) || d.Value.FencingToken.Epoch != state.Epoch
			count, err := r.eraseCursors(ctx, list, d.Value, ended)
			removed += count
			switch named := r.erasedBounds(list, d.Value); {
			case err != nil:
			case ended:
				removed += named
				err = r.dropBounds(ctx, list, d)
			case named > 0 && len(userIDs) == 0 && state.Honours(d.Value.FencingToken) == nil:
				err = fmt.Errorf("a range of the job %q ends at an erased row's key: let that job finish, or run it again if it was interrupted", d.Field)
			case named > 0 && len(userIDs) == 0: // its pod has left, and the job would have to start afresh anyway
				removed += named
				d.Value.FencingToken.Epoch = -1
				err = r.dropBounds(ctx, list, d)
			}
			failures = errors.Join(failures, err)
		}
		return removed, failures
	}
	return erasure.Unsearchable{Noun: "positions of jobs", Remove: remove}
}

// eraseCursors also removes an ended job's cursors in old tables, which cannot be tied to a user.
func (r Records) eraseCursors(ctx context.Context, list *erasure.List, p plan, ended bool) (removed int64, _ error) {
	for _, checkpoints := range stages {
		count, err := p.stage(r.Table, "", checkpoints).Rewind(ctx, func(part job.Range, cursor []byte) bool {
			return (ended && part.Foreign) || r.Positions.Names(list, part.Span, cursor)
		})
		if removed += count; err != nil {
			return removed, err
		}
	}
	return removed, nil
}

func (r Records) erasedBounds(list *erasure.List, p plan) (count int64) {
	for _, part := range p.Ranges {
		if r.Positions.Names(list, part.Span, part.Bounds) {
			count++
		}
	}
	return count
}

// dropBounds leaves alone a plan that has been replaced meanwhile.
func (r Records) dropBounds(ctx context.Context, list *erasure.List, d *document.Document[plan]) error {
	id := d.Value.ID
	return d.Update(ctx, func(p *plan) error {
		err := document.ErrUnchanged
		for i, part := range p.Ranges {
			if p.ID == id && part.Bounds != nil && (part.Foreign || r.Positions.Names(list, part.Span, part.Bounds)) {
				p.Ranges[i].Bounds, err = nil, nil
			}
		}
		return err
	})
}
