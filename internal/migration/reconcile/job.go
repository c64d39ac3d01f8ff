package reconcile

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

var jobsAddress = family.Jobs.Row("")

// The wide rows that belong to one job. The first three hold the checkpoints of a stage each.
const (
	stageCopy        = "copy"
	stageFingerprint = "fingerprint"
	stageLocate      = "locate"
	sketchesFamily   = "sketches"
	suspectsFamily   = "suspects"
)

// stages lists the later stages of a job first.
var stages = []string{stageLocate, stageFingerprint, stageCopy}

// plan is stored whole in one cell, so no crash can leave half of one.
type plan struct {
	ID           string             `json:"id"`
	FencingToken phase.FencingToken `json:"warrant"`
	Started      time.Time          `json:"started"`
	Tasks        []task             `json:"tasks"`
	// Marks describes the old tables as they were before any scan.
	Marks    marks `json:"marks,omitempty"`
	Finished bool  `json:"finished,omitempty"`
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

type task struct {
	Side composite.Side `json:"side"`
	driver.Span
	// TailRows is set for the tail of an old table, which may never end. Its scan stops after that many rows.
	TailRows int64 `json:"tail_rows,omitempty"`
}

func (p plan) address(family string) driver.Address {
	return driver.Address{Family: family, Key: p.ID}
}

func (p plan) estimate() (rows int64) {
	for _, t := range p.Tasks {
		rows += t.Rows
	}
	return rows
}

// job is this worker's view of a plan.
type job struct {
	*Worker
	plan
	name    string
	schema  driver.Schema
	portion portion
	// parent is the verification that a follow-up belongs to.
	parent *job
}

// jobSpec says which job to join or start.
type jobSpec struct {
	name  string
	state phase.State
	token phase.FencingToken
	// again starts afresh if the last such job has finished.
	again bool
	tasks func(context.Context) ([]task, error)
}

// isMetBy reports whether a stored plan is the job that is asked for.
func (spec jobSpec) isMetBy(d *document.Document[plan]) bool {
	return d.Exists() && d.Value.FencingToken == spec.token && (!d.Value.Finished || !spec.again)
}

// join returns the job under way for the same token, or else starts one.
func (w *Worker) join(ctx context.Context, spec jobSpec) (*job, error) {
	for {
		d, err := w.loadPlan(ctx, spec)
		if err != nil {
			return nil, err
		}
		if spec.isMetBy(d) {
			return w.newJob(spec, d.Value), nil
		}
		next, err := w.newPlan(ctx, spec)
		if err != nil {
			return nil, err
		}
		if replaced, err := w.replacePlan(ctx, d, next, spec.state); err != nil || replaced {
			return w.newJob(spec, next), err
		}
	}
}

// loadPlan refuses a worker whose token is older than the stored plan's.
func (w *Worker) loadPlan(ctx context.Context, spec jobSpec) (*document.Document[plan], error) {
	d, err := document.Load[plan](ctx, w.Control.Table(), jobsAddress, spec.name)
	if epoch := d.Value.FencingToken.Epoch; err == nil && epoch > spec.token.Epoch {
		err = phase.State{Epoch: epoch}.Honours(spec.token)
	}
	return d, err
}

func (w *Worker) newPlan(ctx context.Context, spec jobSpec) (next plan, err error) {
	next = plan{ID: rand.Text(), FencingToken: spec.token, Started: time.Now().UTC()}
	if spec.token.Source == composite.Old && spec.token.Target == composite.New {
		next.Marks, err = w.markTables(ctx)
	}
	if err == nil {
		next.Tasks, err = spec.tasks(ctx)
	}
	if err != nil {
		return next, fmt.Errorf("plan the %s: %w", spec.name, err)
	}
	return next, nil
}

// replacePlan stores the next plan, unless another worker was first.
func (w *Worker) replacePlan(ctx context.Context, d *document.Document[plan], next plan, state phase.State) (bool, error) {
	former := d.Value
	if swapped, err := d.Swap(ctx, next); err != nil || !swapped {
		return false, err
	}
	return true, w.discard(ctx, former, state)
}

func (w *Worker) newJob(spec jobSpec, p plan) *job {
	return &job{Worker: w, plan: p, name: spec.name, schema: w.Schema(spec.state)}
}

// discard removes what a replaced job left behind.
func (w *Worker) discard(ctx context.Context, former plan, state phase.State) error {
	table := w.Control.Table()
	if former.ID != state.Quarantine.Job {
		if err := removeAll(ctx, table, former.address(quarantineFamily), 1000); err != nil {
			return err
		}
	}
	for _, stage := range stages {
		checkpoints, err := document.LoadAll[checkpoint](ctx, table, former.address(stage))
		for _, d := range checkpoints {
			_, deleteErr := d.Delete(ctx)
			err = errors.Join(err, deleteErr)
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(removeAll(ctx, table, former.address(sketchesFamily), 4), removeAll(ctx, table, former.address(suspectsFamily), 1000))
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
func (j *job) stillCurrent(ctx context.Context) error {
	state, err := j.Control.State(ctx)
	if err != nil {
		return err
	}
	if err := state.Honours(j.FencingToken); err != nil {
		return err
	}
	current, err := document.Load[plan](ctx, j.Control.Table(), jobsAddress, j.name)
	if err == nil && current.Value.ID != j.ID {
		return phase.Refuse(phase.GatePhase, "migrator status", "a newer %s has replaced this one", j.name)
	}
	if err == nil && j.parent != nil {
		return j.parent.stillCurrent(ctx)
	}
	return err
}

// finish records the job's result in the state, and then closes its plan.
func (j *job) finish(ctx context.Context, record func(phase.State) (phase.State, error), change control.Change) error {
	var before phase.State
	after, err := j.Control.Update(ctx, func(state phase.State) (phase.State, control.Change, error) {
		next, err := record(state)
		before = state
		return next, change, err
	})
	if replaced := before.Quarantine.Job; err == nil && replaced != after.Quarantine.Job {
		err = removeAll(ctx, j.Control.Table(), plan{ID: replaced}.address(quarantineFamily), 1000)
	}
	if err != nil {
		return err
	}
	return j.close(ctx)
}

func (j *job) close(ctx context.Context) error {
	return j.closePlan(ctx, j.name, func(p plan) bool { return p.ID == j.ID })
}

// closePlan marks a job's plan as finished, if that is the one meant. Its follow-up and its journal end with it.
func (w *Worker) closePlan(ctx context.Context, name string, isMeant func(plan) bool) error {
	d, err := document.Load[plan](ctx, w.Control.Table(), jobsAddress, name)
	if err != nil || !d.Exists() || !isMeant(d.Value) {
		return err
	}
	finished := d.Value
	finished.Finished = true
	if _, err := d.Swap(ctx, finished); err != nil || !finished.Verifies || finished.FollowUp != nil {
		return err
	}
	return errors.Join(
		w.closePlan(ctx, followUpName(name), func(plan) bool { return true }),
		w.Control.CloseJournals(ctx, name, func(id string) bool { return id == finished.ID }))
}

// openPlans leaves out those that have finished, and the follow-ups of verifications that have been replaced.
func openPlans(all []*document.Document[plan]) []*document.Document[plan] {
	unfinished := planIDs{}
	for _, d := range all {
		unfinished[d.Value.ID] = !d.Value.Finished
	}
	return slices.DeleteFunc(all, func(d *document.Document[plan]) bool {
		return d.Value.Finished || (d.Value.FollowUp != nil && !unfinished[d.Value.FollowUp.Of])
	})
}

// split cuts a store into more spans the more it holds, up to about most in all.
func (w *Worker) split(ctx context.Context, side composite.Side, most int, wanted func(driver.Span) bool) ([]task, error) {
	const fewest, rowsPerSpan = 8, 5_000_000
	for parts := fewest; ; {
		spans, err := w.Stores[side].Split(ctx, parts)
		if err != nil {
			return nil, err
		}
		var tasks []task
		rows, largest := map[string]int64{}, int64(0)
		for _, span := range spans {
			if wanted(span) {
				tasks = append(tasks, task{Side: side, Span: span})
				rows[span.Name()] += span.Rows
				largest = max(largest, rows[span.Name()])
			}
		}
		needed := min(int(largest/rowsPerSpan), most/max(len(rows), 1)) // each table gets that many
		if parts > fewest || needed <= parts {
			return tasks, nil
		}
		parts = needed
	}
}

// Unfinished returns the progress of the jobs that have begun in the state's epoch and not ended.
func Unfinished(ctx context.Context, c *control.Control, state phase.State) (jobs []Progress, err error) {
	plans, err := document.LoadAll[plan](ctx, c.Table(), jobsAddress)
	for _, d := range openPlans(plans) {
		if state.Honours(d.Value.FencingToken) != nil {
			continue
		}
		for _, stage := range stages {
			checkpoints, err := document.LoadAll[checkpoint](ctx, c.Table(), d.Value.address(stage))
			if err != nil {
				return nil, err
			}
			if len(checkpoints) > 0 {
				jobs = append(jobs, d.Value.progress(d.Field, stage, checkpoints))
				break
			}
		}
	}
	return jobs, err
}
