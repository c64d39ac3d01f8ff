package demo

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

const (
	watchableRate = 8000 // rows a second, so that a job's progress can be seen
	// stayOnCassandra is how long the site stays in the phase cassandra before the demo starts the way back.
	stayOnCassandra = 30 * time.Second
)

// keep leaves the site halfway, under traffic, for a visitor to move from the console. It runs the jobs that the gates
// ask for, since no other process can open the stand-ins.
func (s *story) keep(ctx context.Context) error {
	fmt.Fprintf(s.out, "\nThe console is at %s/\nTraffic goes on until you interrupt it. The demo now walks back to halfway, and runs each job that a gate asks for.\n", s.traffic.url)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.traffic.keepVisiting(ctx, s.site.Config.Caches) })
	group.Go(func() error {
		// A failure is only shown: a visitor's move cancels the job that is under way.
		show := func(err error) { fmt.Fprintf(s.out, "\n%v\n", err) }
		if err := s.returnToHalfway(ctx); err != nil && ctx.Err() == nil {
			show(err)
		}
		periodic.Run(ctx, periodic.Task{Delay: time.Second, Interval: time.Second, Report: show, Do: func(ctx context.Context) error {
			_, err := s.runJob(ctx, stayOnCassandra)
			return err
		}})
		return nil
	})
	return group.Wait()
}

func (s *story) returnToHalfway(ctx context.Context) (err error) {
	for worked := true; worked; {
		if worked, err = s.runJob(ctx, 0); err != nil {
			return err
		}
	}
	halfway := phase.Position{Rung: phase.SomeReads, Percent: 50}
	request := s.site.Request(phase.Move{To: halfway}, "demo")
	request.From = new(phase.At(phase.AllReads))
	if _, err := s.site.Control.Move(ctx, request); err != nil {
		return err
	}
	s.step(halfway.Command(), "Over to you, at %s/", s.traffic.url)
	return nil
}

// runJob does the next thing that both stores need to be complete, if there is one.
func (s *story) runJob(ctx context.Context, stay time.Duration) (worked bool, err error) {
	state, err := s.site.Control.State(ctx)
	if err != nil || state.Rung == phase.MySQL || (state.Rung == phase.Cassandra && time.Since(state.Since) < stay) {
		return false, err
	}
	worker := s.site.Worker()
	worker.Rate = watchableRate
	backfill := func(command string, target composite.Side) error {
		counts, err := worker.Backfill(ctx, target, false)
		if err == nil {
			s.step(command, "%s.", counts)
		}
		return err
	}
	switch {
	case state.Rung == phase.Cassandra:
		request := s.site.Request(phase.Move{To: phase.At(phase.AllReads)}, "demo: backfill --reverse")
		request.From = &state.Position
		_, err = s.site.Control.Move(ctx, request)
	case !state.MySQL.IsBackfilled():
		err = backfill("migrator backfill --reverse", composite.Old)
	case !state.Cassandra.IsBackfilled():
		err = backfill("migrator backfill", composite.New)
	case !state.MySQL.Complete() || !state.Cassandra.Complete():
		worker.Rate *= 6 // it scans the lookups too, in both stores
		err = s.verify(ctx, worker)
	default:
		return false, nil
	}
	return true, err
}
