package reconcile

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/state/document"
)

const (
	beatEvery = time.Second
	// takeOverAfter is how long a worker must see another's checkpoint stand still before it takes the span.
	// Doing a span twice is harmless, so this need not be generous.
	takeOverAfter = 5 * time.Second
)

// checkpoint is how far one span has come in one stage.
type checkpoint struct {
	Cursor  []byte `json:"cursor,omitempty"`
	Done    bool   `json:"done,omitempty"`
	Scanned int64  `json:"scanned"`
	Counts  Counts `json:"counts"`
	// Sketch names the fingerprints of the span up to Cursor.
	Sketch string `json:"sketch,omitempty"`
	// Counted is how many rows the server said that a span of an old table had, before its scan.
	Counted int64 `json:"counted,omitempty"`
	// Skipped holds the times of the live entries that the scan has left to a follow-up.
	Skipped control.Periods `json:"skipped,omitempty"`

	Owner string `json:"owner,omitempty"`
	Beat  int64  `json:"beat"`
	// Heard is the owner's clock at that beat. It is for reports: takeovers go by Beat alone.
	Heard   time.Time `json:"heard,omitzero"`
	Problem string    `json:"problem,omitempty"`
	Waiting string    `json:"waiting,omitempty"`
}

type checkpointDoc = document.Document[checkpoint]

// Incomplete is the error of a job that could not read or write some spans. Running it again retries just those.
type Incomplete struct{ Failures []error }

func (e *Incomplete) Error() string {
	return fmt.Sprintf("%d ranges are not done; run this again to retry them:\n%v", len(e.Failures), errors.Join(e.Failures[:min(len(e.Failures), 10)]...))
}

// ErrPartial is the outcome of a worker that has done the spans it was limited to, while others are left.
var ErrPartial = errors.New("the chosen ranges are done, but not the whole job")

// stage is one worker's part in one pass over a job's spans.
type stage struct {
	*job
	name  string
	owner string
	open  func(context.Context, task, checkpoint) (handler, error)

	pacer        pacer
	workers      atomic.Int64
	failingSince atomic.Pointer[time.Time] // since when no lane has got anywhere

	// Only run's goroutine uses these.
	mine     map[int]bool // running here, or given up
	failures []error
	beats    control.Beats[int]
}

type outcome struct {
	index int
	err   error
}

// runStage works until every span is done, by this worker or another, and returns their checkpoints.
func (j *job) runStage(ctx context.Context, name string, open func(context.Context, task, checkpoint) (handler, error)) ([]*checkpointDoc, Progress, error) {
	s := &stage{job: j, name: name, owner: rand.Text(), open: open, mine: map[int]bool{}, beats: control.Beats[int]{}}
	lanes := cmp.Or(j.Lanes, DefaultLanes)
	outcomes := make(chan outcome, lanes)
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	stopGoverning := j.govern(ctx, &s.pacer, func(context.Context) int { return int(s.workers.Load()) })
	defer stopGoverning()

	var progress Progress
	for busy := 0; ; {
		var checkpoints []*checkpointDoc
		err := s.retry(ctx, func(ctx context.Context) (err error) {
			checkpoints, err = s.survey(ctx)
			return err
		}, nil)
		if err != nil {
			return nil, progress, err
		}
		progress = j.progress(j.name, name, checkpoints)
		progress.Waiting = s.pacer.reason()
		if s.workers.Store(int64(progress.Workers)); j.Report != nil {
			j.Report(progress)
		}
		left := 0
		for index, d := range checkpoints {
			if d.Value.Done || s.mine[index] || (j.Only != nil && !j.Only(j.Tasks[index].Span)) {
				continue
			}
			if left++; s.isFree(index, d.Value) && busy < lanes {
				s.mine[index] = true
				busy++
				running.Go(func() { outcomes <- outcome{index, s.work(ctx, index, d)} })
			}
		}
		if left == 0 && busy == 0 {
			switch {
			case progress.SpansDone == progress.Spans:
				return checkpoints, progress, nil
			case len(s.failures) > 0:
				return nil, progress, &Incomplete{s.failures}
			default:
				return nil, progress, ErrPartial
			}
		}
		select {
		case <-ctx.Done():
			return nil, progress, ctx.Err()
		case <-time.After(beatEvery):
		case ended := <-outcomes:
			if busy--; ended.err == nil || errors.Is(ended.err, errTakenOver) {
				delete(s.mine, ended.index)
			} else {
				s.failures = append(s.failures, fmt.Errorf("%s: %w", j.describe(ended.index), ended.err))
			}
		}
	}
}

// survey checks that the job still counts, and returns a checkpoint for each task.
func (s *stage) survey(ctx context.Context) ([]*checkpointDoc, error) {
	table, at := s.Control.Table(), s.address(s.name)
	stored, err := document.LoadAll[checkpoint](ctx, table, at)
	if err != nil {
		return nil, err
	}
	if err := s.stillCurrent(ctx); err != nil {
		return nil, err
	}
	checkpoints := make([]*checkpointDoc, len(s.Tasks))
	for index := range checkpoints {
		checkpoints[index] = document.New[checkpoint](table, at, strconv.Itoa(index))
	}
	for _, d := range stored {
		if index, err := strconv.Atoi(d.Field); err == nil && index < len(checkpoints) {
			checkpoints[index] = d
		}
	}
	return checkpoints, nil
}

func (s *stage) isFree(index int, c checkpoint) bool {
	since := s.beats.StillSince(index, c.Beat)
	return c.Owner == "" || time.Since(since) > takeOverAfter
}

func (j *job) describe(index int) string {
	t := j.Tasks[index]
	return fmt.Sprintf("range %d of %d (%s %s)", index+1, len(j.Tasks), j.Stores[t.Side].Name(), t.Name())
}

func (p plan) progress(job, stage string, checkpoints []*checkpointDoc) Progress {
	progress := Progress{Job: job, Stage: stage, Spans: len(p.Tasks), Estimate: p.estimate(), Servers: p.byServer(checkpoints)}
	owners := map[string]bool{}
	var latest time.Time
	for _, d := range checkpoints {
		progress.Add(d.Value.Counts)
		progress.Scanned += d.Value.Scanned
		progress.Problem = cmp.Or(progress.Problem, d.Value.Problem)
		if d.Value.Done {
			progress.SpansDone++
		} else if d.Value.Owner != "" && time.Since(d.Value.Heard) < 2*takeOverAfter { // a worker that was killed leaves its name behind
			owners[d.Value.Owner] = true
			if d.Value.Waiting != "" && d.Value.Heard.After(latest) {
				progress.Waiting, latest = d.Value.Waiting, d.Value.Heard
			}
		}
	}
	progress.Workers = len(owners)
	return progress
}
