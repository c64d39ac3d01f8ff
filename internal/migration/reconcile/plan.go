package reconcile

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// plansAddress holds the latest plan of each job, by the job's name.
var plansAddress = family.Jobs.Row("")

// stages holds the families of the stages' checkpoints, the later stages of a job first.
var stages = []family.Family{family.LocateCheckpoints, family.FingerprintCheckpoints, family.CopyCheckpoints}

// plan is stored whole in one cell, so no crash can leave half of one. Its ID is the key of all other rows of the job.
type plan struct {
	ID           string             `json:"id"`
	FencingToken phase.FencingToken `json:"warrant"`
	Started      time.Time          `json:"started"`
	Ranges       []job.Range        `json:"tasks"`
	// AsOf is the stamp of the copies that the job writes.
	AsOf time.Time `json:"as_of,omitzero"`
	// LogStarts is set for a verification.
	LogStarts logStarts `json:"logs,omitempty"`
	// FollowsTables is set for a verification that leaves the old tables' changes during its run to their logs.
	FollowsTables bool `json:"follows_tables,omitempty"`
	// Marks describes the old tables as they were before any scan.
	Marks    feed.Position `json:"marks,omitempty"`
	Finished bool          `json:"finished,omitempty"`
	// Verifies is set for a verification, and its follow-up.
	Verifies bool      `json:"verifies,omitempty"`
	FollowUp *followUp `json:"follow_up,omitempty"`
}

// Format keeps release 0.1.0 out of an open verification, where it would skip live events without saying which.
func (p plan) Format() (needed, newest int) {
	if p.Verifies && !p.Finished {
		return 2, 2
	}
	return 1, 2
}

// scannedMarks returns the marks of the tables that the plan has ranges in.
func (p plan) scannedMarks() feed.Position {
	marks := feed.Position{}
	for _, r := range p.Ranges {
		if r.Foreign && p.Marks.Has(r.Name()) {
			marks[r.Name()] = p.Marks[r.Name()]
		}
	}
	return marks
}

func (p plan) stage(table driver.Table, name string, checkpoints family.Family) job.Stage {
	return job.Stage{Job: name, Name: checkpoints.Name, Ranges: p.Ranges, Table: table, Row: checkpoints.Row(p.ID)}
}

// jobSpec says which job to join or start.
type jobSpec struct {
	name  string
	state phase.State
	token phase.FencingToken
	// again starts afresh if the last such job has finished.
	again bool
	split func(context.Context) ([]job.Range, error)
}

// isMetBy reports whether a stored plan is the job that is asked for.
func (spec jobSpec) isMetBy(p plan) bool {
	return p.ID != "" && p.FencingToken == spec.token && (!p.Finished || !spec.again)
}

// jobRun is this worker's part in a plan.
type jobRun struct {
	*Worker
	plan
	name   string
	schema driver.Schema
	// parent is the verification that a follow-up belongs to.
	parent *jobRun
}

func (w *Worker) newRun(spec jobSpec, p plan) *jobRun {
	return &jobRun{Worker: w, plan: p, name: spec.name, schema: w.Schema(spec.state)}
}

// newRunner returns the runner of one stage. The caller sets its Handle or Open.
func (j *jobRun) newRunner(checkpoints family.Family) *job.Runner {
	return &job.Runner{
		Stage: j.stage(j.Control.Table(), j.name, checkpoints), Options: j.Options, Stores: j.Stores[:],
		Since: j.schema.Cutoff(j.Started), Check: j.stillCurrent, Yield: j.exceededLimit,
	}
}

// join returns the job under way for the same token, or else starts one. The job stamps what it writes to Cassandra.
func (w *Worker) join(ctx context.Context, spec jobSpec) (*jobRun, error) {
	j, err := w.choosePlan(ctx, spec, func(stored plan) (plan, error) {
		if spec.isMetBy(stored) {
			return stored, nil
		}
		asOf, err := w.stampCopy(ctx, spec)
		if err != nil {
			return plan{}, fmt.Errorf("plan the %s: %w", spec.name, err)
		}
		return w.newPlan(ctx, spec, plan{AsOf: asOf})
	})
	if err == nil && j.AsOf.IsZero() {
		err = j.stampLate(ctx, spec)
	}
	if err == nil && !j.AsOf.IsZero() {
		stamping := *w
		stamping.Stores[composite.New] = stamped{w.Stores[composite.New], j.AsOf}
		j.Worker = &stamping
	}
	return j, err
}

// choosePlan lets choose keep the stored plan or replace it. It calls that again if another worker stores a plan first.
func (w *Worker) choosePlan(ctx context.Context, spec jobSpec, choose func(stored plan) (plan, error)) (*jobRun, error) {
	var former, chosen plan
	err := document.Update(ctx, w.Control.Table(), plansAddress, spec.name, func(stored *plan) (err error) {
		former = *stored
		if epoch := former.FencingToken.Epoch; epoch > spec.token.Epoch {
			return phase.State{Epoch: epoch}.Honours(spec.token) // which refuses
		}
		if chosen, err = choose(former); err != nil {
			return err
		}
		if chosen.ID == former.ID {
			return document.ErrUnchanged
		}
		*stored = chosen
		return nil
	})
	if err == nil && former.ID != "" && former.ID != chosen.ID {
		err = w.discard(ctx, former, spec.state)
	}
	return w.newRun(spec, chosen), err
}

// loadPlan returns the zero plan if there is none.
func (w *Worker) loadPlan(ctx context.Context, name string) (plan, error) {
	d, err := document.Load[plan](ctx, w.Control.Table(), plansAddress, name)
	return d.Value, err
}

// newPlan completes a plan that holds what must be known before its marks.
func (w *Worker) newPlan(ctx context.Context, spec jobSpec, next plan) (_ plan, err error) {
	next.ID, next.FencingToken, next.Started = rand.Text(), spec.token, time.Now().UTC()
	if w.coversTables(spec.token) {
		err = w.planWithTables(ctx, spec, &next)
	} else {
		next.Ranges, err = spec.split(ctx)
	}
	if err != nil {
		return next, fmt.Errorf("plan the %s: %w", spec.name, err)
	}
	return next, nil
}

// coversTables reports whether a job copies the old tables, or compares them with their copies.
func (w *Worker) coversTables(token phase.FencingToken) bool {
	return w.Tables != nil && token.Source == composite.Old && token.Target == composite.New
}

// planWithTables marks the old tables before it splits them. One that comes in between is left to a later job.
func (w *Worker) planWithTables(ctx context.Context, spec jobSpec, p *plan) error {
	tables, err := w.listTables(ctx)
	if err != nil {
		return err
	}
	if p.Marks, err = feed.Now(ctx, tables); err != nil {
		return err
	}
	if p.Ranges, err = spec.split(ctx); err != nil {
		return err
	}
	p.Ranges = slices.DeleteFunc(p.Ranges, func(r job.Range) bool { return r.Foreign && !p.Marks.Has(r.Name()) })
	return w.admitTables(ctx, *p)
}

// discard removes what a replaced job left behind.
func (w *Worker) discard(ctx context.Context, former plan, state phase.State) error {
	table := w.Control.Table()
	if former.ID != state.Quarantine.Job {
		if err := removeAll(ctx, table, family.Quarantine.Row(former.ID), 1000); err != nil {
			return err
		}
	}
	for _, checkpoints := range stages {
		if err := former.stage(table, "", checkpoints).Discard(ctx); err != nil {
			return err
		}
	}
	return errors.Join(removeAll(ctx, table, family.Sketches.Row(former.ID), 4), removeAll(ctx, table, family.Suspects.Row(former.ID), 1000))
}

func removeAll(ctx context.Context, table driver.Table, at driver.Address, pageSize int) error {
	return driver.EachCellPage(ctx, table, at, "", pageSize, func(cells []driver.Cell) error {
		fields := make([]string, len(cells))
		for i, cell := range cells {
			fields[i] = cell.Field
		}
		return table.Remove(ctx, at, fields...)
	})
}

// stillCurrent refuses a job whose work no longer counts.
func (j *jobRun) stillCurrent(ctx context.Context) error {
	state, err := j.Control.State(ctx)
	if err != nil {
		return err
	}
	if err := state.Honours(j.FencingToken); err != nil {
		return err
	}
	current, err := j.loadPlan(ctx, j.name)
	if err == nil && current.ID != j.ID {
		return phase.Refuse(phase.GatePhase, "migrator status", "a newer %s has replaced this one", j.name)
	}
	if err == nil && j.parent != nil {
		return j.parent.stillCurrent(ctx)
	}
	return err
}

// finish records the job's result in the state, and then closes its plan.
func (j *jobRun) finish(ctx context.Context, record func(phase.State) (phase.State, error), change control.Change) error {
	var before phase.State
	after, err := j.Control.Update(ctx, func(state phase.State) (phase.State, control.Change, error) {
		next, err := record(state)
		before = state
		return next, change, err
	})
	if replaced := before.Quarantine.Job; err == nil && replaced != after.Quarantine.Job {
		err = errors.Join(removeAll(ctx, j.Control.Table(), family.Quarantine.Row(replaced), 1000), j.supersedeFollowed(ctx, after.Quarantine))
	}
	if err != nil {
		return err
	}
	return j.close(ctx)
}

func (j *jobRun) close(ctx context.Context) error {
	return j.closePlan(ctx, j.name, func(p plan) bool { return p.ID == j.ID })
}

// closeAbandoned closes the plan of a job that has nothing left to do, as when its table was dropped.
func (w *Worker) closeAbandoned(ctx context.Context, name string) error {
	return w.closePlan(ctx, name, func(p plan) bool { return !p.Finished })
}

// closePlan marks a job's plan as finished, if it is the one meant. A verification's follow-up and journal end with it.
func (w *Worker) closePlan(ctx context.Context, name string, isMeant func(plan) bool) error {
	var closed plan
	err := document.Update(ctx, w.Control.Table(), plansAddress, name, func(stored *plan) error {
		closed = plan{}
		if stored.ID == "" || !isMeant(*stored) {
			return document.ErrUnchanged
		}
		stored.Finished, stored.LogStarts = true, nil // those are large, and every status reads the plans
		closed = *stored
		return nil
	})
	if err != nil || !closed.Verifies || closed.FollowUp != nil {
		return err
	}
	return errors.Join(
		w.closePlan(ctx, followUpName(name), func(plan) bool { return true }),
		w.Control.CloseJournals(ctx, name, func(id string) bool { return id == closed.ID }))
}

// Unfinished returns the progress of the jobs that have begun in the state's epoch and not ended.
func Unfinished(ctx context.Context, c *control.Control, state phase.State) ([]job.Progress, error) {
	return openJobs(ctx, c.Table(), func(p plan) bool { return state.Honours(p.FencingToken) == nil })
}

// openJobs returns the progress in the latest stage that each wanted job has begun.
// It leaves out jobs that have finished, and the follow-ups of verifications that have been replaced.
func openJobs(ctx context.Context, table driver.Table, wanted func(plan) bool) (jobs []job.Progress, err error) {
	plans, err := document.LoadAll[plan](ctx, table, plansAddress)
	isOpen := func(id string) bool {
		return slices.ContainsFunc(plans, func(d *document.Document[plan]) bool { return d.Value.ID == id && !d.Value.Finished })
	}
	for _, d := range plans {
		p := d.Value
		if p.Finished || !wanted(p) || (p.FollowUp != nil && !isOpen(p.FollowUp.Of)) {
			continue
		}
		for _, checkpoints := range stages {
			progress, err := p.stage(table, d.Field, checkpoints).Progress(ctx)
			if err != nil {
				return nil, err
			}
			if progress.Beats > 0 {
				jobs = append(jobs, progress)
				break
			}
		}
	}
	return jobs, err
}
