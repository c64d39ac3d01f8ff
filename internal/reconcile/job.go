package reconcile

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
)

var jobsAddress = repository.Address{Family: "jobs"}

// The wide rows that belong to one job. The first three hold the checkpoints of a stage each.
const (
	stageCopy        = "copy"
	stageFingerprint = "fingerprint"
	stageLocate      = "locate"
	sketchesFamily   = "sketches"
	suspectsFamily   = "suspects"
)

// plan is stored whole in one cell, so no crash can leave half of one.
type plan struct {
	ID      string        `json:"id"`
	Warrant phase.Warrant `json:"warrant"`
	Started time.Time     `json:"started"`
	Tasks   []task        `json:"tasks"`
	// Marks describes the old tables as they were before any scan.
	Marks    marks `json:"marks,omitempty"`
	Finished bool  `json:"finished,omitempty"`
}

type task struct {
	Side composite.Side `json:"side"`
	repository.Span
}

func (p plan) address(family string) repository.Address {
	return repository.Address{Family: family, Key: p.ID}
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
	schema  repository.Schema
	portion portion
}

// jobSpec says which job to join or start.
type jobSpec struct {
	name    string
	state   phase.State
	warrant phase.Warrant
	// again starts afresh if the last such job has finished.
	again bool
	tasks func(context.Context) ([]task, error)
}

// join returns the job under way for the same warrant, or else starts one.
func (w *Worker) join(ctx context.Context, spec jobSpec) (*job, error) {
	for {
		d, err := control.Load[plan](ctx, w.Control.Table(), jobsAddress, spec.name)
		if err != nil {
			return nil, err
		}
		former := d.Value
		if former.Warrant.Epoch > spec.warrant.Epoch {
			return nil, phase.State{Epoch: former.Warrant.Epoch}.Honours(spec.warrant)
		}
		if !d.Exists() || former.Warrant != spec.warrant || (former.Finished && spec.again) {
			next := plan{ID: rand.Text(), Warrant: spec.warrant, Started: time.Now().UTC()}
			if spec.warrant.Source == composite.Old && spec.warrant.Target == composite.New {
				next.Marks, err = w.markTables(ctx)
			}
			if err == nil {
				next.Tasks, err = spec.tasks(ctx)
			}
			if err != nil {
				return nil, fmt.Errorf("plan the %s: %w", spec.name, err)
			}
			if swapped, err := d.Swap(ctx, next); err != nil {
				return nil, err
			} else if !swapped {
				continue
			}
			if err := w.discard(ctx, former, spec.state); err != nil {
				return nil, err
			}
		}
		return &job{Worker: w, plan: d.Value, name: spec.name, schema: w.Schema(spec.state)}, nil
	}
}

// discard removes what a replaced job left behind.
func (w *Worker) discard(ctx context.Context, former plan, state phase.State) error {
	table := w.Control.Table()
	if former.ID != state.Quarantine.Job {
		if err := removeAll(ctx, table, former.address(quarantineFamily), 1000); err != nil {
			return err
		}
	}
	for _, stage := range []string{stageCopy, stageFingerprint, stageLocate} {
		checkpoints, err := control.LoadAll[checkpoint](ctx, table, former.address(stage))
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

func removeAll(ctx context.Context, table repository.Table, at repository.Address, pageSize int) error {
	return repository.EachCellPage(ctx, table, at, "", pageSize, func(cells []repository.Cell) error {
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
	if err := state.Honours(j.Warrant); err != nil {
		return err
	}
	current, err := control.Load[plan](ctx, j.Control.Table(), jobsAddress, j.name)
	if err == nil && current.Value.ID != j.ID {
		return phase.Refuse(phase.GatePhase, "migrator status", "a newer %s has replaced this one", j.name)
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
	d, err := control.Load[plan](ctx, j.Control.Table(), jobsAddress, j.name)
	if err == nil && d.Value.ID == j.ID {
		finished := d.Value
		finished.Finished = true
		_, err = d.Swap(ctx, finished)
	}
	return err
}

// split cuts a store into more spans the more it holds, up to about most in all.
func (w *Worker) split(ctx context.Context, side composite.Side, most int, wanted func(repository.Span) bool) ([]task, error) {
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
				tasks = append(tasks, task{side, span})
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
	plans, err := control.LoadAll[plan](ctx, c.Table(), jobsAddress)
	for _, d := range plans {
		if d.Value.Finished || state.Honours(d.Value.Warrant) != nil {
			continue
		}
		for _, stage := range []string{stageLocate, stageFingerprint, stageCopy} {
			checkpoints, err := control.LoadAll[checkpoint](ctx, c.Table(), d.Value.address(stage))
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
