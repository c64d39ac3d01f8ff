package reconcile

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/repository/driver"
)

// scope is the events that a verification's own scan may not have checked.
type scope struct {
	Periods control.Periods `json:"periods,omitempty"`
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
func (v *verification) followUp(ctx context.Context, spec jobSpec, wanted scope, first []*checkpointDoc, verdict *Verdict) (wrong [2]bool, err error) {
	for {
		second, err := v.joinFollowUp(ctx, spec, wanted, first)
		if err != nil {
			return wrong, err
		}
		_, counts, err := second.scan(ctx)
		if len(verdict.Earlier) > 0 && verdict.Earlier[0].Resumed {
			verdict.Earlier[0].Rechecked = counts.Read
		}
		if err == nil {
			err = second.takeSuspects(ctx)
		}
		if err == nil {
			wrong, err = second.confirm(ctx, spec.state, verdict)
		}
		if err == nil || verdict.hasFindings() || !second.hasSuccessor(ctx) {
			return wrong, err
		}
	}
}

// joinFollowUp returns a follow-up that covers the scope, and is scanned only after the command began.
func (v *verification) joinFollowUp(ctx context.Context, spec jobSpec, wanted scope, first []*checkpointDoc) (*verification, error) {
	spec.name = followUpName(spec.name)
	for {
		d, err := v.loadPlan(ctx, spec)
		if err != nil {
			return nil, err
		}
		if former := d.Value.FollowUp; former != nil && former.Of == v.ID {
			if !v.options.existing[d.Value.ID] && former.covers(wanted) {
				second := *v
				second.job = v.newJob(spec, d.Value)
				second.parent = v.job
				return &second, nil
			}
			wanted = wanted.union(former.scope) // so that its workers can move on to the new one
		}
		next, err := v.planFollowUp(ctx, wanted, first)
		if err != nil {
			return nil, fmt.Errorf("plan the %s: %w", spec.name, err)
		}
		if err := v.stillCurrent(ctx); err != nil {
			return nil, err
		}
		if _, err := v.replacePlan(ctx, d, next, spec.state); err != nil {
			return nil, err
		}
	}
}

// planFollowUp is given the checkpoints of the first pass.
func (v *verification) planFollowUp(ctx context.Context, wanted scope, first []*checkpointDoc) (next plan, err error) {
	next = plan{ID: rand.Text(), FencingToken: v.FencingToken, Started: time.Now().UTC(), Verifies: true, FollowUp: &followUp{Of: v.ID, scope: wanted}}
	source := v.FencingToken.Source
	spans, found := v.spansOf(wanted.Periods)
	if found {
		if next.FollowUp.Singly, err = v.holdFew(ctx, spans, v.progress(v.name, stageFingerprint, first).Scanned); err != nil {
			return next, err
		}
	}
	for i, t := range v.Tasks {
		// The target's histories show an event that the source has lost, and so cannot list.
		isTargetHistory := t.Side != source && !t.Lookups && len(wanted.Periods) > 0
		if !next.FollowUp.Singly || isTargetHistory || (t.Foreign && len(first[i].Value.Skipped) > 0) {
			next.Tasks = append(next.Tasks, t)
		}
	}
	if next.FollowUp.Singly {
		for _, span := range spans {
			next.Tasks = append(next.Tasks, task{Side: source, Span: span})
		}
	}
	for _, name := range wanted.Tables {
		tail, err := v.tailOf(ctx, name)
		if err != nil {
			return next, err
		}
		rows, err := v.countRows(ctx, []driver.Span{tail}, math.MaxInt64)
		if err != nil {
			return next, err
		}
		// The margin is for rows that commit out of order, and so come before those that are there now.
		next.Tasks = append(next.Tasks, task{Side: source, Span: tail, TailRows: rows + windowRows})
	}
	return next, nil
}

// takeSuspects adds those of the first pass to a follow-up's own, so that each is confirmed once.
func (v *verification) takeSuspects(ctx context.Context) error {
	table := v.Control.Table()
	return driver.EachCellPage(ctx, table, v.parent.address(suspectsFamily), "", 1000, func(cells []driver.Cell) error {
		return table.Set(ctx, v.address(suspectsFamily), cells, 0)
	})
}

// spansOf returns the spans that hold the source's own events of some periods, if it can find those by time.
// A store that is checked against itself cannot: an event that its history has lost shows only in its lookups.
func (j *job) spansOf(periods control.Periods) (spans []driver.Span, found bool) {
	source, ok := j.Stores[j.FencingToken.Source].(driver.TimeScanner)
	if !ok || j.FencingToken.Source == j.FencingToken.Target {
		return nil, len(periods) == 0
	}
	for _, period := range periods {
		spans = append(spans, source.Period(period[0], period[1])...)
	}
	return spans, true
}

// tailOf returns the span of the rows that an old table has got since the job began.
func (j *job) tailOf(ctx context.Context, name string) (driver.Span, error) {
	table, err := driver.TableOf(j.Tables, driver.Span{Table: name})
	if err != nil {
		return driver.Span{}, err
	}
	return table.Tail(ctx, j.Marks[name])
}

// holdFew reports whether reading the rows of some spans one by one costs less than scanning so many entries.
func (j *job) holdFew(ctx context.Context, spans []driver.Span, scanned int64) (bool, error) {
	const alwaysFew = 5000
	most := max(alwaysFew, scanned/entriesPerRead)
	rows, err := j.countRows(ctx, spans, most)
	return rows <= most, err
}

// countRows counts the rows in spans of the source, and stops once they are more than most.
func (j *job) countRows(ctx context.Context, spans []driver.Span, most int64) (rows int64, err error) {
	if len(spans) == 0 {
		return 0, nil
	}
	var counting throttled
	stopGoverning := j.govern(ctx, &counting.pacer, func(context.Context) int { return 1 })
	defer stopGoverning()
	for _, span := range spans {
		err := counting.scan(ctx, j.Stores[j.FencingToken.Source], span, windowRows, func(_ context.Context, w window) error {
			if rows += int64(w.rows()); rows > most {
				return errStop
			}
			return nil
		})
		if errors.Is(err, errStop) {
			break
		} else if err != nil {
			return rows, err
		}
	}
	return rows, nil
}
