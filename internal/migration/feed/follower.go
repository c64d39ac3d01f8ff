package feed

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/internal/state/lease"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// leaseTTL is how soon another process takes over from one that was killed.
	leaseTTL = 4 * time.Second
	// batchEvery bounds the commits that following adds to a server, since each batch takes three.
	batchEvery = 50 * time.Millisecond
	// idleSaveEvery is how often progress is stored while no table changes.
	idleSaveEvery = 500 * time.Millisecond
	// unavailableFor is the pause before a log that is unavailable is tried again.
	unavailableFor = 3 * time.Second
	// callTimeout ends a call to a server that does not answer, so that the failure shows in the status.
	callTimeout = 10 * time.Second
	// maxLeftovers bounds the stored definitions that one run looks through for unused ones.
	maxLeftovers = 16
	// stallTimeout is how long Await waits for a follower that does not move.
	stallTimeout = time.Minute
)

// Source is one server's log.
type Source struct {
	driver.ChangeLog
	// Barrier returns once a SELECT on the primary sees all that had been logged when it was called.
	Barrier func(context.Context) error
}

// Batch is changes that a SELECT sees.
type Batch struct {
	driver.LogBatch
	// AsOf is later than that of every earlier batch, whichever process applied it. A SELECT that saw a row as it was
	// before this batch began before AsOf.
	AsOf time.Time
	// Restamp moves AsOf to the present.
	Restamp func(context.Context) error
}

// Follower passes one server's changes to one consumer, at least once and in order. Any number of processes may run it.
type Follower struct {
	Source
	// Consumer names the progress, which is stored in Table.
	Consumer string
	Table    driver.Table
	// Now is the clock for Batch.AsOf. If it is nil, that is this machine's.
	Now func(context.Context) (time.Time, error)
	// Wanted reports whether there is reason to follow. It is asked before each batch.
	Wanted func(context.Context) (bool, error)
	// Apply is given the progress before the batch. It may add to the batch's Events, which are recorded with the progress.
	Apply func(context.Context, Progress, *Batch) error
}

// Task returns the task that follows whenever no other process does.
func (f Follower) Task(report func(error)) periodic.Task {
	return periodic.Task{Do: f.Run, Interval: 500 * time.Millisecond, Report: report}
}

// Run follows until that fails, is no longer wanted, or ctx ends. It does nothing while another process follows.
func (f Follower) Run(ctx context.Context) error {
	if wanted, err := f.Wanted(ctx); !wanted || err != nil {
		return err
	}
	err := lease.Named(f.Table, "follow "+f.Server()+" for "+f.Consumer, leaseTTL).Do(ctx, func(ctx context.Context) error {
		r := &run{Follower: f, id: rand.Text()}
		return r.recordEnd(ctx, r.follow(ctx))
	})
	if _, unavailable := errors.AsType[*driver.LogUnavailable](err); unavailable {
		return periodic.Sleep(ctx, unavailableFor) // the progress says why; with append-only tables it is no fault
	} else if err != nil {
		return fmt.Errorf("follow the binary log of %s: %w", f.Server(), err)
	}
	return nil
}

func (f Follower) load(ctx context.Context) (*document.Document[Progress], error) {
	return document.Load[Progress](ctx, f.Table, family.Followers.Row(f.Consumer), f.Server())
}

func (f Follower) change(ctx context.Context, change func(*Progress) error) error {
	return document.Update(ctx, f.Table, family.Followers.Row(f.Consumer), f.Server(), change)
}

// Progress returns what is stored.
func (f Follower) Progress(ctx context.Context) (Progress, error) {
	d, err := f.load(ctx)
	return d.Value, err
}

// CloseGaps closes those of the first count gaps that match, once work that began at that Progress.GapCount has mended them.
func (f Follower) CloseGaps(ctx context.Context, count int64, match func(Gap) bool) error {
	return f.change(ctx, func(p *Progress) error {
		open := slices.DeleteFunc(slices.Clone(p.Gaps), func(gap Gap) bool { return gap.Number <= count && match(gap) })
		if len(open) == len(p.Gaps) {
			return document.ErrUnchanged
		}
		p.Gaps = open
		return nil
	})
}

// NoteLosses opens a gap if the consumer has lost applied changes more often than the progress says.
func (f Follower) NoteLosses(ctx context.Context, count int64, reason string) error {
	return f.change(ctx, func(p *Progress) error {
		if count <= p.Losses {
			return document.ErrUnchanged
		}
		p.Losses = count
		p.open(Gap{Reason: reason})
		return nil
	})
}

// Begin makes sure that the changes from now on will be followed, if the log is available. It does not wait for that.
func (f Follower) Begin(ctx context.Context) error {
	d, err := f.load(ctx)
	if err == nil {
		err = f.begin(ctx, d)
	}
	return f.noteUnavailable(ctx, err)
}

// noteUnavailable stores an error that says that the log is unavailable, and returns any other.
func (f Follower) noteUnavailable(ctx context.Context, err error) error {
	unavailable, is := errors.AsType[*driver.LogUnavailable](err)
	if !is {
		return err
	}
	return f.change(ctx, func(p *Progress) error {
		if p.Unavailable != nil && *p.Unavailable == *unavailable {
			return document.ErrUnchanged
		}
		p.Unavailable, p.Failure = unavailable, unavailable.Error()
		return nil
	})
}

// begin stores a first position. What came before that is a gap.
func (f Follower) begin(ctx context.Context, d *document.Document[Progress]) error {
	if d.Value.Offset != "" {
		return nil
	}
	start, err := f.Start(ctx)
	if err != nil {
		return err
	}
	if err := f.Barrier(ctx); err != nil {
		return err
	}
	definitions, err := f.saveDefinitions(ctx, start.Tables)
	if err != nil {
		return err
	}
	return d.Update(ctx, func(p *Progress) error {
		if p.Offset != "" {
			return document.ErrUnchanged
		}
		p.Offset, p.Definitions = start.Offset, definitions
		p.open(Gap{First: true, Reason: "its binary log was not followed before"})
		return nil
	})
}

// Await returns once all that has been committed so far is applied, or lies in a gap. It follows by itself if no other
// process does. It also returns if the log is unavailable, which the progress then says, or if following is not wanted.
func (f Follower) Await(ctx context.Context) error {
	if wanted, err := f.Wanted(ctx); !wanted || err != nil {
		return err
	}
	began := time.Now().UTC()
	first, err := f.Progress(ctx)
	if err != nil {
		return err
	}
	target, err := f.End(ctx)
	if err != nil {
		return f.noteUnavailable(ctx, err)
	}
	stop := periodic.Start(ctx, f.Task(nil))
	defer stop()
	last := first
	for moved := time.Now(); time.Since(moved) < stallTimeout; {
		p, err := f.Progress(ctx)
		if err != nil {
			return err
		}
		if p.GapCount != last.GapCount && p.Unavailable == nil {
			if target, err = f.endAfterGap(ctx, target); err != nil {
				return f.noteUnavailable(ctx, err)
			}
		}
		switch {
		case p.Unavailable != nil:
			if p.Run != first.Run && p.Ended == p.Run { // and so it is no leftover of an earlier attempt
				return nil
			}
		case p.Offset != "" && f.Reached(p.Offset, target):
			return f.noteCaughtUp(ctx, began)
		}
		if p.Offset != last.Offset || p.Changes != last.Changes {
			moved = time.Now()
		}
		last = p
		if err := periodic.Sleep(ctx, batchEvery); err != nil {
			return err
		}
		if wanted, err := f.Wanted(ctx); !wanted || err != nil {
			return err
		}
	}
	return fmt.Errorf("the follower of %s has not moved for %s: %s", f.Server(), stallTimeout, last.Trouble())
}

// noteCaughtUp stores what Await has proved, which the log's reader may not know yet.
func (f Follower) noteCaughtUp(ctx context.Context, at time.Time) error {
	return f.change(ctx, func(p *Progress) error {
		if !p.CaughtUp.Before(at) {
			return document.ErrUnchanged
		}
		p.CaughtUp = at
		return nil
	})
}
