package job

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/lease"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// DefaultParallel keeps both stores busy from one small machine.
	DefaultParallel = 4
	// NoRetry is the Options.RetryFor of a caller that repeats the whole run by itself.
	NoRetry time.Duration = -1

	// pollEvery is how often a worker reads the throttle and the checkpoints, and shows that it is alive.
	pollEvery = time.Second
	// leaseTTL is how soon a killed worker's ranges are free. It can be short, since doing a window twice is harmless.
	leaseTTL = 5 * time.Second
)

// Options says how one worker takes part in a job.
type Options struct {
	// Parallel is how many ranges it works on at once. Zero means DefaultParallel.
	Parallel int
	// Only, if not nil, picks the ranges that it does. While others are left, a run ends with ErrPartial.
	Only func(driver.Span) bool
	// Rate limits the rows a second that it scans, unless it is 0 or the site's throttle has a rate.
	Rate int64
	// RetryFor is how long a range may keep failing before it is given up. Zero means a minute.
	RetryFor time.Duration
	// Report, if not nil, is called about once a second.
	Report func(Progress)
}

// Incomplete is the error of a run that could not read or write some ranges. Running it again retries just those.
type Incomplete struct{ Failures []error }

func (e *Incomplete) Error() string {
	return fmt.Sprintf("%d ranges are not done; run this again to retry them:\n%v", len(e.Failures), errors.Join(e.Failures[:min(len(e.Failures), 10)]...))
}

// ErrPartial is the outcome of a worker that has done the ranges it was limited to, while others are left.
var ErrPartial = errors.New("the chosen ranges are done, but not the whole job")

// Runner is one worker's part in a stage. It runs once.
type Runner struct {
	Stage
	Options
	Scanner
	Handler
	// Stores is indexed by a range's Side.
	Stores []driver.Store
	// Since lets the scans leave out the entries before that Unix microsecond.
	Since int64
	// Open, if not nil, takes the place of Handler. It returns the handler that takes a range on from its checkpoint.
	Open func(ctx context.Context, index int, from *Checkpoint) (Handler, error)
	// Check is called about once a second. An error ends the run, as when the job no longer counts.
	Check func(context.Context) error
	// Yield is that of Pace.
	Yield func(context.Context) string
	// EachPage, if not nil, limits each window to one page and runs the work on it, so that it can rest in between.
	EachPage func(ctx context.Context, work func() error) error

	owner        string
	failingSince atomic.Pointer[time.Time] // since when no range has made progress
}

// outcome is how the work on one range ended.
type outcome struct {
	index int
	err   error
}

// Run works until every range is done, by this worker or another, and returns their checkpoints.
func (r *Runner) Run(ctx context.Context) (done []Checkpoint, progress Progress, _ error) {
	var working sync.WaitGroup
	defer working.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := r.Obey(ctx, Pace{Table: r.Table, Rate: r.Rate, Yield: r.Yield})
	defer stop()

	r.owner = rand.Text()
	parallel := cmp.Or(r.Parallel, DefaultParallel)
	outcomes := make(chan outcome, parallel)
	running := map[int]bool{}
	failed := map[int]bool{}
	var failures []error
	for {
		checkpoints, err := r.poll(ctx)
		if err != nil {
			return nil, progress, err
		}
		progress = r.report(checkpoints)
		finished := len(running) == 0
		for index, d := range checkpoints {
			if d.Value.Done || running[index] || failed[index] || (r.Only != nil && !r.Only(r.Ranges[index].Span)) {
				continue
			}
			finished = false
			if len(running) == parallel {
				break
			}
			held, err := r.acquire(ctx, index)
			if err != nil {
				return nil, progress, err
			}
			if held != nil {
				running[index] = true
				working.Go(func() { outcomes <- outcome{index, r.work(held, index, d)} })
			}
		}
		switch {
		case finished && progress.SpansDone == progress.Spans:
			for _, d := range checkpoints {
				done = append(done, d.Value)
			}
			return done, progress, nil
		case finished && len(failures) > 0:
			return nil, progress, &Incomplete{failures}
		case finished:
			return nil, progress, ErrPartial
		}
		select {
		case <-ctx.Done():
			return nil, progress, ctx.Err()
		case <-time.After(pollEvery):
		case ended := <-outcomes:
			delete(running, ended.index)
			if ended.err != nil && !errors.Is(ended.err, lease.ErrLost) {
				failed[ended.index] = true
				failures = append(failures, fmt.Errorf("%s: %w", r.describe(ended.index), ended.err))
			}
		}
	}
}

// poll reads the checkpoints, and then checks that they still count.
func (r *Runner) poll(ctx context.Context) (checkpoints []*document.Document[Checkpoint], err error) {
	err = r.retry(ctx, nil, func(ctx context.Context) (err error) {
		if checkpoints, err = r.loadCheckpoints(ctx); err != nil {
			return err
		}
		return r.Check(ctx)
	})
	return checkpoints, err
}

func (r *Runner) report(checkpoints []*document.Document[Checkpoint]) Progress {
	progress := r.progressOf(checkpoints)
	progress.Waiting = r.whyWaiting()
	r.ShareRate(progress.Workers)
	if r.Report != nil {
		r.Report(progress)
	}
	return progress
}

// acquire returns nil if another worker has the range.
func (r *Runner) acquire(ctx context.Context, index int) (held *lease.Held, err error) {
	name := fmt.Sprintf("range %d of %s/%s", index, r.Row.Family, r.Row.Key)
	err = r.retry(ctx, nil, func(context.Context) (err error) {
		held, err = lease.Named(r.Table, name, leaseTTL).Acquire(ctx) // the lease must outlast the attempt's context
		return err
	})
	return held, err
}

func (r *Runner) describe(index int) string {
	part := r.Ranges[index]
	return fmt.Sprintf("range %d of %d (%s %s)", index+1, len(r.Ranges), r.Stores[part.Side].Name(), part.Name())
}
