package binlog

import (
	"context"
	"fmt"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// samplePeriod is how often a reader asks where the log ends.
	samplePeriod = 250 * time.Millisecond
	// maxFailedSamples in a row fail the reader, so that its caller learns why it does not catch up.
	maxFailedSamples = 4
)

// Open makes the check, and starts to read. The context covers only that: the reader runs until it is closed.
func (l *Log) Open(ctx context.Context, from driver.LogPosition) (driver.LogReader, error) {
	if err := l.Check(ctx); err != nil {
		return nil, err
	}
	first, err := l.emptyBatch(from)
	if err != nil {
		return nil, l.name(err)
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	r := &reader{
		stop: stop, stopped: make(chan struct{}), news: make(chan struct{}, 1), room: make(chan struct{}, 1),
		queue: []driver.LogBatch{first},
	}
	go func() {
		defer close(r.stopped)
		err := l.explain(ctx, l.read(ctx, r, from))
		if ctx.Err() != nil {
			err = errClosed
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.err = err
	}()
	return r, nil
}

// read fills a reader until it fails. Where the log is lost, it reports a gap and starts afresh.
func (l *Log) read(ctx context.Context, r *reader, from driver.LogPosition) error {
	for {
		err := l.follow(ctx, r, from)
		reason, isLost := asLost(err)
		if !isLost {
			return err
		}
		r.forget()
		fresh, startErr := l.start(ctx)
		if startErr != nil {
			return startErr
		}
		if fresh.Offset == from.Offset { // starting afresh would not help
			return err
		}
		from = fresh
		batch, err := l.emptyBatch(from)
		if err != nil {
			return err
		}
		batch.Events = []driver.TableEvent{{Kind: driver.Gap, Reason: reason}}
		if err := r.push(ctx, batch, place{}); err != nil {
			return err
		}
		select { // in case every transaction loses the log again
		case <-time.After(samplePeriod):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// emptyBatch returns a batch that ends at a position.
func (l *Log) emptyBatch(at driver.LogPosition) (driver.LogBatch, error) {
	stored, err := decodeState(at.Tables)
	c := newCatalog(l, database{})
	if err == nil {
		err = c.restore(stored.Catalog)
	}
	return driver.LogBatch{Next: at, Unfollowable: c.snapshot().unfollowable}, err
}

// follow reads from a position over one connection.
func (l *Log) follow(ctx context.Context, r *reader, from driver.LogPosition) error {
	at, err := parseOffset(from.Offset)
	if err != nil {
		return err
	}
	stored, err := decodeState(from.Tables)
	if err != nil {
		return err
	}
	h, err := l.head(ctx)
	if err == nil && h.Server != at.Server { // a replica that takes over may lack transactions only because it lags
		h, err = l.latest(ctx)
	}
	if err != nil {
		return err
	}
	request, err := l.resume(ctx, at, h)
	if err != nil {
		return err
	}

	f := &follower{log: l, reader: r, catalog: newCatalog(l, h.database), at: at, cursor: request.place, gtids: at.gtids, xa: map[string]*summary{}}
	maps.Copy(f.xa, stored.XA)
	f.catalog.report = f.report
	if err := f.catalog.restore(stored.Catalog); err != nil {
		return err
	}
	if err := f.catalog.checkMappings(ctx); err != nil {
		return err
	}
	f.snapshot = f.catalog.snapshot()
	// The log up to its end after the listing has the CREATE TABLE of every listed table that has one.
	if err := f.catalog.expect(ctx); err != nil {
		return err
	}
	if len(f.catalog.expected) > 0 {
		end, err := l.end(ctx)
		if err != nil {
			return err
		}
		f.opened = end.offset
	}

	group, ctx := errgroup.WithContext(ctx)
	s, err := l.dump(ctx, request)
	if err != nil {
		return err
	}
	defer s.close()
	group.Go(func() error { return f.run(ctx, s) })
	group.Go(func() error { return l.watch(ctx, r, h.place) })
	return group.Wait()
}

// watch tells a reader where the log ends, again and again. It also notices that the log has been replaced, of which a
// connection that is waiting for more may say nothing.
func (l *Log) watch(ctx context.Context, r *reader, last place) error {
	ticker := time.NewTicker(samplePeriod)
	defer ticker.Stop()
	for failures := 0; ; {
		asked := time.Now()
		h, err := l.latest(ctx)
		switch {
		case err != nil:
			if failures++; failures >= maxFailedSamples {
				return fmt.Errorf("find its end: %w", err)
			}
		case h.Server != last.Server:
			return errOtherServer
		case h.compare(last) < 0:
			return errReset
		default:
			failures, last = 0, h.place
			r.note(sample{asked, h.place})
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
