package reconcile

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/period"
	"github.com/crossfade/crossfade/internal/migration/union"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// scope is the events that a verification's own scan may not have checked.
type scope struct {
	Periods period.Set `json:"periods,omitempty"`
	// Tables names old tables, of which it holds the rows that were added since the verification began.
	Tables []string `json:"tables,omitempty"`
}

func (s scope) isEmpty() bool { return len(s.Periods)+len(s.Tables) == 0 }

func (s scope) union(other scope) scope {
	return scope{s.Periods.Union(other.Periods), slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.Tables, other.Tables))))}
}

func (s scope) covers(other scope) bool {
	return s.Periods.Covers(other.Periods) && !slices.ContainsFunc(other.Tables, func(name string) bool { return !slices.Contains(s.Tables, name) })
}

// followUp is the part of a plan that makes it a second pass of a verification. It checks every event in its scope.
type followUp struct {
	// Of is the ID of the verification's plan.
	Of string `json:"of"`
	scope
	// Singly is set if the events are few, and are read one by one instead of fingerprinted.
	Singly bool `json:"singly,omitempty"`
}

func followUpName(job string) string { return "follow-up of the " + job }

// followUp checks what the first pass has not, and then confirms the suspects of both.
func (v *verification) followUp(ctx context.Context, spec jobSpec, wanted scope, first []job.Checkpoint, verdict *Verdict) (wrong [2]bool, err error) {
	for {
		second, err := v.joinFollowUp(ctx, spec, wanted, first)
		if err != nil {
			return wrong, err
		}
		_, progress, err := second.scan(ctx)
		if len(verdict.Earlier) > 0 && verdict.Earlier[0].Resumed {
			verdict.Earlier[0].Rechecked = progress.Read
		}
		if err == nil {
			err = second.takeSuspects(ctx)
		}
		if err == nil {
			wrong, err = second.confirm(ctx, verdict)
		}
		if err == nil || verdict.hasFindings() || !second.hasSuccessor(ctx) {
			return wrong, err
		}
	}
}

// joinFollowUp returns a follow-up that covers the scope, and is scanned only after the command began.
func (v *verification) joinFollowUp(ctx context.Context, spec jobSpec, wanted scope, first []job.Checkpoint) (*verification, error) {
	spec.name = followUpName(spec.name)
	j, err := v.choosePlan(ctx, spec, func(stored plan) (plan, error) {
		if former := stored.FollowUp; former != nil && former.Of == v.ID {
			if !v.options.existing[stored.ID] && former.covers(wanted) {
				return stored, nil
			}
			wanted = wanted.union(former.scope) // so that its workers can move on to the new one
		}
		next, err := v.planFollowUp(ctx, wanted, first)
		if err != nil {
			return next, fmt.Errorf("plan the %s: %w", spec.name, err)
		}
		return next, v.stillCurrent(ctx)
	})
	j.parent = v.jobRun
	second := *v
	second.jobRun = j
	return &second, err
}

// planFollowUp is given the checkpoints of the first pass.
func (v *verification) planFollowUp(ctx context.Context, wanted scope, first []job.Checkpoint) (next plan, err error) {
	next = plan{ID: rand.Text(), FencingToken: v.FencingToken, Started: time.Now().UTC(), Verifies: true, FollowsTables: v.FollowsTables, FollowUp: &followUp{Of: v.ID, scope: wanted}}
	source := v.FencingToken.Source
	spans, found := v.spansOf(wanted.Periods)
	if found {
		var scanned int64
		for _, c := range first {
			scanned += c.Scanned
		}
		if next.FollowUp.Singly, err = v.fewEnoughToRead(ctx, spans, scanned); err != nil {
			return next, err
		}
	}
	for i, r := range v.Ranges {
		// An event that the source has lost can be found only in the target's histories.
		isTargetHistory := r.Side != source && !r.Lookups && len(wanted.Periods) > 0
		if r.Foreign && v.FollowsTables {
			continue
		}
		if !next.FollowUp.Singly || isTargetHistory || (r.Foreign && len(first[i].Skipped) > 0) {
			next.Ranges = append(next.Ranges, r)
		}
	}
	if next.FollowUp.Singly {
		for _, span := range spans {
			next.Ranges = append(next.Ranges, job.Range{Side: source, Span: span})
		}
	}
	for _, name := range wanted.Tables {
		tail, err := v.tailOf(ctx, name)
		if errors.Is(err, driver.ErrTableGone) {
			continue
		} else if err != nil {
			return next, err
		}
		rows, err := v.countRows(ctx, []driver.Span{tail}, math.MaxInt64)
		if err != nil {
			return next, err
		}
		// The margin is for rows that commit out of order, and so come before those that are there now.
		next.Ranges = append(next.Ranges, job.Range{Side: source, Span: tail, TailRows: rows + job.WindowRows})
	}
	return next, nil
}

// takeSuspects adds those of the first pass to a follow-up's own, so that each is confirmed once.
func (v *verification) takeSuspects(ctx context.Context) error {
	table := v.Control.Table()
	return driver.EachCellPage(ctx, table, family.Suspects.Row(v.parent.ID), "", 1000, func(cells []driver.Cell) error {
		return table.Set(ctx, family.Suspects.Row(v.ID), cells, 0)
	})
}

// spansOf returns the spans that hold the source's own events of some periods, if it can find those by time.
// A store that is checked against itself cannot: an event that its history has lost shows only in its lookups.
func (j *jobRun) spansOf(periods period.Set) (spans []driver.Span, found bool) {
	if j.Own == nil || j.FencingToken.Source != composite.Old || j.FencingToken.Target == composite.Old {
		return nil, len(periods) == 0
	}
	for _, p := range periods {
		spans = append(spans, j.Own.Period(p[0], p[1])...)
	}
	return spans, true
}

// tailOf returns the span of the rows that an old table has got since the job began.
func (j *jobRun) tailOf(ctx context.Context, name string) (driver.Span, error) {
	table, err := union.TableOf(j.Tables, driver.Span{Table: name})
	if err != nil {
		return driver.Span{}, err
	}
	return table.Tail(ctx, j.Marks[name])
}

// fewEnoughToRead reports whether reading the rows of some spans one by one costs less than scanning so many entries.
func (j *jobRun) fewEnoughToRead(ctx context.Context, spans []driver.Span, scanned int64) (bool, error) {
	const alwaysFew = 5000
	most := max(alwaysFew, scanned/entriesPerRead)
	rows, err := j.countRows(ctx, spans, most)
	return rows <= most, err
}

// countRows counts the rows in spans of the source, and stops once they are more than most.
func (j *jobRun) countRows(ctx context.Context, spans []driver.Span, most int64) (rows int64, err error) {
	if len(spans) == 0 {
		return 0, nil
	}
	var scanner job.Scanner
	stop := scanner.Obey(ctx, j.pace())
	defer stop()
	err = scanner.Scan(ctx, j.Stores[j.FencingToken.Source], spans, job.WindowRows, func(_ context.Context, w job.Window) error {
		rows += int64(w.Rows())
		if rows > most {
			return errStop
		}
		return nil
	})
	if errors.Is(err, errStop) {
		return rows, nil
	}
	return rows, err
}
