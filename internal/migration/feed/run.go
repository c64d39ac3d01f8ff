package feed

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/internal/state/lease"
	"github.com/crossfade/crossfade/repository/driver"
)

// run is one process's turn as a follower.
type run struct {
	Follower
	id       string
	progress *document.Document[Progress]
	// definitions is what the cell that the progress names holds.
	definitions []byte
	saved       time.Time
}

func (r *run) follow(ctx context.Context) error {
	from, err := r.takeOver(ctx)
	if err != nil {
		return err
	}
	reader, err := r.Open(ctx, from)
	if err != nil {
		return err
	}
	defer reader.Close()
	for {
		read, err := reader.Next(ctx)
		if err != nil {
			return err
		}
		began := time.Now()
		isEmpty := len(read.Changes)+len(read.Events) == 0
		if !isEmpty || time.Since(r.saved) >= idleSaveEvery {
			if wanted, err := r.Wanted(ctx); !wanted || err != nil {
				return err
			}
			if err := r.handle(ctx, Batch{LogBatch: read}); err != nil {
				return err
			}
		}
		if err := periodic.Sleep(ctx, batchEvery-time.Since(began)); err != nil {
			return err
		}
	}
}

// takeOver makes the progress this run's, and returns its position.
func (r *run) takeOver(ctx context.Context) (from driver.LogPosition, err error) {
	if r.progress, err = r.load(ctx); err != nil {
		r.progress = nil
		return from, err
	}
	// These are read before the takeover, so that none can be a successor's.
	earlier, err := r.Table.Slice(ctx, r.definitionsAddress(), "", maxLeftovers)
	if err != nil {
		return from, err
	}
	if err := r.progress.Update(ctx, func(p *Progress) error { p.Run = r.id; return nil }); err != nil {
		return from, err
	}
	if err := r.begin(ctx, r.progress); err != nil {
		return from, err
	}
	name := r.progress.Value.Definitions
	for _, cell := range earlier {
		if cell.Field != name { // left by a process that was killed, or lost a race
			if err := r.Table.Remove(ctx, r.definitionsAddress(), cell.Field); err != nil {
				return from, err
			}
		}
	}
	stored, err := r.Table.Get(ctx, r.definitionsAddress(), name)
	if err != nil {
		return from, err
	}
	if r.definitions, err = document.Decode[[]byte](stored); err != nil {
		return from, fmt.Errorf("%s/%s: %w", family.LogDefinitions.Name, name, err)
	}
	return driver.LogPosition{Offset: r.progress.Value.Offset, Tables: r.definitions}, nil
}

func (r *run) handle(ctx context.Context, batch Batch) error {
	if len(batch.Changes)+len(batch.Events) > 0 {
		batch.Restamp = func(ctx context.Context) (err error) {
			batch.AsOf, err = r.stamp(ctx)
			return err
		}
		if err := batch.Restamp(ctx); err != nil {
			return err
		}
		applying := context.WithValue(ctx, committedAfterKey{}, r.progress.Value.CaughtUp)
		if err := r.Apply(applying, r.progress.Value, &batch); err != nil {
			return err
		}
	}
	return r.save(ctx, batch)
}

type committedAfterKey struct{}

// CommittedAfter returns, within Follower.Apply, a time before which none of the batch was committed. Otherwise, or if no
// such time is known, it returns zero. It lets the stores that Apply writes to tell how old a change may be.
func CommittedAfter(ctx context.Context) time.Time {
	after, _ := ctx.Value(committedAfterKey{}).(time.Time)
	return after
}

// stamp returns the AsOf of the batch that has just been read.
//
// It stores that time, which fails if there is a successor. So if this process freezes and writes late, what it writes is
// older than all that a successor writes, even if the clock is put back.
func (r *run) stamp(ctx context.Context) (now time.Time, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := r.Barrier(ctx); err != nil {
		return now, fmt.Errorf("wait until the server shows what it has logged: %w", err)
	}
	now = time.Now()
	if r.Now != nil {
		if now, err = r.Now(ctx); err != nil {
			return now, err
		}
	}
	err = r.update(ctx, func(p *Progress) {
		if now.After(p.AsOf) {
			p.AsOf = now.UTC()
		} else {
			p.AsOf = p.AsOf.Add(time.Microsecond)
		}
	})
	return r.progress.Value.AsOf, err
}

func (r *run) save(ctx context.Context, batch Batch) (err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	former := r.progress.Value.Definitions
	name := former
	if !bytes.Equal(batch.Next.Tables, r.definitions) {
		if name, err = r.saveDefinitions(ctx, batch.Next.Tables); err != nil {
			return err
		}
	}
	err = r.update(ctx, func(p *Progress) {
		p.advance(batch)
		p.Definitions = name
	})
	if err != nil {
		return err
	}
	r.definitions, r.saved = batch.Next.Tables, time.Now()
	if name == former {
		return nil
	}
	return r.Table.Remove(ctx, r.definitionsAddress(), former)
}

func (r *run) update(ctx context.Context, change func(*Progress)) error {
	return r.progress.Update(ctx, func(p *Progress) error {
		if p.Run != r.id {
			return lease.ErrLost
		}
		change(p)
		return nil
	})
}

// recordEnd stores the error that ended the run for the status to show, and returns it.
func (r *run) recordEnd(ctx context.Context, ended error) error {
	if ended == nil || ctx.Err() != nil || r.progress == nil {
		return ended
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_ = r.update(ctx, func(p *Progress) { // if this fails too, the lag tells
		p.Ended, p.Failure = r.id, ended.Error()
		p.Unavailable, _ = errors.AsType[*driver.LogUnavailable](ended)
	})
	return ended
}

func (f Follower) definitionsAddress() driver.Address {
	return family.LogDefinitions.Row(f.Consumer + "/" + f.Server())
}

// saveDefinitions stores them under a new name, so that the progress always names those of its own offset.
func (f Follower) saveDefinitions(ctx context.Context, definitions []byte) (name string, _ error) {
	value, err := document.Encode(definitions)
	if err != nil {
		return "", err
	}
	name = rand.Text()
	return name, f.Table.Set(ctx, f.definitionsAddress(), []driver.Cell{{Field: name, Value: value}}, 0)
}
