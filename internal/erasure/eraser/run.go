package eraser

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// parallelUsers is how many users are read at once in one place.
	parallelUsers = 16
	pageRows      = 1000
)

// run is some work on requests under one state. It remembers which places have failed, so that each is waited for only once.
type run struct {
	*Eraser
	state  phase.State
	schema driver.Schema
	stores []Store

	failures sync.Map // of error, by the place's name
	// turn, if not zero, is how long one place works on a request. It always finishes a chunk.
	turn time.Duration

	pacer      job.Pacer
	stopPacing func()
}

func (e *Eraser) newRun(state phase.State) *run {
	return &run{Eraser: e, state: state, schema: e.Schema(state), stores: e.Stores(state)}
}

// throttle makes the rest of the run obey the pace.
func (r *run) throttle(ctx context.Context) {
	if r.stopPacing == nil {
		r.stopPacing = r.pacer.Obey(context.WithoutCancel(ctx), r.Pace)
	}
}

func (r *run) close() {
	if r.stopPacing != nil {
		r.stopPacing()
	}
}

// attempt does work in a place, unless that has failed before in this run.
func (r *run) attempt(place string, work func() error) error {
	if failure, failed := r.failures.Load(place); failed {
		return failure.(error)
	}
	err := work()
	if err != nil {
		r.failures.Store(place, err)
	}
	return err
}

// noteProblem stores a failure in one of the receipt's fields, and returns it.
func (r *run) noteProblem(ctx context.Context, d *openDocument, field *string, failure error, users []string) error {
	failure = Redact(failure, users...) // trackers log it
	if problem := failure.Error(); ctx.Err() == nil && problem != *field {
		*field = problem
		return errors.Join(failure, save(ctx, d))
	}
	return failure
}

// inParallel shares some users out among workers. Each takes one index after another from next, until that is false.
func inParallel(ctx context.Context, users int, work func(ctx context.Context, next func() (int, bool)) error) error {
	var taken atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	next := func() (int, bool) {
		i := int(taken.Add(1)) - 1
		return i, i < users
	}
	for range min(parallelUsers, users) {
		group.Go(func() error { return work(ctx, next) })
	}
	return group.Wait()
}

// reader is a store or an old table.
type reader interface {
	Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error)
}

// eachPage reads a user's whole history, the newest rows first. Each read has the timeout.
func (r *run) eachPage(ctx context.Context, source reader, user string, timeout time.Duration, visit func([]driver.Row) error) error {
	for left := driver.Everything(pageRows); ; {
		reading, cancel := context.WithTimeout(ctx, timeout)
		slice, err := source.Read(reading, driver.History(user), left)
		cancel()
		if errors.Is(err, driver.ErrTableGone) {
			return nil
		}
		if err == nil {
			err = r.pacer.Wait(ctx, max(len(slice.Rows), 1))
		}
		if err == nil && len(slice.Rows) > 0 {
			left.Before = slice.Rows[len(slice.Rows)-1].Key
			err = visit(slice.Rows)
		}
		if err != nil || !slice.More {
			return err
		}
	}
}

// pause is the wait between two looks at what another process does.
func pause(ctx context.Context) error { return periodic.Sleep(ctx, 100*time.Millisecond) }
