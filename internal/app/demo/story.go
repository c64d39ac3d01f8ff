package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/composite"
)

const (
	usualClicks = 10_000
	stayInPhase = time.Second // in each phase
)

type story struct {
	site    *site.Site
	traffic *traffic
	out     io.Writer
	start   time.Time

	shop   shop
	orders []order // as the shop has them
}

func (s *story) step(command, text string, args ...any) {
	fmt.Fprintf(s.out, "\n%4.1fs  %s\n       %s\n", time.Since(s.start).Seconds(), command, fmt.Sprintf(text, args...))
}

func (s *story) tell(ctx context.Context) error {
	if err := s.traffic.seed(ctx); err != nil {
		return err
	}
	s.step("tracker serve", "MySQL holds %d clicks. From here on a producer keeps writing, and a reader\n       keeps checking that no acknowledged event is missing.", s.traffic.clicks)
	if err := s.placeOrders(ctx); err != nil {
		return err
	}

	group, groupCtx := errgroup.WithContext(ctx)
	// The end of the migration stops the traffic, but does not cancel a request that is under way.
	migrating, migrated := context.WithCancel(ctx)
	group.Go(func() error {
		return repeat(migrating, func() error { return s.traffic.post(groupCtx, max(s.traffic.clicks/1000, 1), 0) })
	})
	group.Go(func() error {
		return repeat(migrating, func() error {
			_, _, err := s.traffic.check(groupCtx, rand.IntN(users))
			return err
		})
	})
	group.Go(func() error {
		defer migrated()
		return s.migrate(groupCtx)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	found, err := s.traffic.audit(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(s.out, "\nDone: all %d clicks are in Cassandra exactly once, and none of %d reads missed one.\n", found, s.traffic.reads.Load())
	return nil
}

func (s *story) migrate(ctx context.Context) error {
	reads := func(percent int) phase.Position { return phase.Position{Rung: phase.SomeReads, Percent: percent} }
	if err := s.move(ctx, phase.At(phase.DualWrite), "New events go to both stores."); err != nil {
		return err
	}
	var refusal *phase.Refusal
	if _, err := s.site.Control.Move(ctx, s.site.Request(phase.Move{To: reads(10)}, "")); !errors.As(err, &refusal) {
		return errors.Join(errors.New("reads were not refused before the backfill"), err)
	}
	s.step(reads(10).Command(), "Refused: %s.", refusal.Blockers[0].Reason)

	if err := s.backfill(ctx, s.site.Worker(), "migrator backfill", composite.New); err != nil {
		return err
	}
	if err := s.verify(ctx, s.site.Worker()); err != nil {
		return err
	}

	for _, step := range []struct {
		to   phase.Position
		text string
	}{
		{reads(10), "A tenth of the users are read from Cassandra."},
		{phase.At(phase.DualWrite), "Second thoughts: the way back is one command."},
		{reads(100), "The evidence still holds, so forward again. MySQL remains as the fallback."},
	} {
		if err := s.move(ctx, step.to, step.text); err != nil {
			return err
		}
	}
	if err := s.refundOrder(ctx); err != nil {
		return err
	}
	if err := s.move(ctx, phase.At(phase.Cassandra), "Events no longer go to MySQL. `migrator backfill --reverse` would still lead back."); err != nil {
		return err
	}
	return s.removeOrder(ctx)
}

func (s *story) backfill(ctx context.Context, worker *reconcile.Worker, command string, target composite.Side) error {
	counts, err := worker.Backfill(ctx, target, false)
	if err == nil {
		s.step(command, "%s.", counts)
	}
	return err
}

func (s *story) verify(ctx context.Context, worker *reconcile.Worker) error {
	verdict, err := worker.Verify(ctx, reconcile.VerifyOptions{})
	if err == nil {
		s.step("verifier run", "The verdict is %s: %s.", verdict.Verdict, verdict)
	}
	return err
}

func (s *story) move(ctx context.Context, to phase.Position, text string) error {
	request := s.site.Request(phase.Move{To: to}, "demo")
	request.AwaitDebt = 2 * time.Minute // a Cassandra that has just started causes some debt
	if _, err := s.site.Control.Move(ctx, request); err != nil {
		return err
	}
	s.step(to.Command(), "%s", text)
	before := s.traffic.reads.Load()
	if err := periodic.Sleep(ctx, stayInPhase); err != nil {
		return err
	}
	leases, err := s.site.Control.Leases(ctx)
	health := control.FleetHealth(leases)
	fmt.Fprintf(s.out, "       %d reads checked against the ledger", s.traffic.reads.Load()-before)
	if health.Compared > 0 {
		fmt.Fprintf(s.out, "; %d compared between the stores, %d differed", health.Compared, health.Mismatched)
	}
	fmt.Fprintln(s.out, ".")
	return err
}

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
	switch {
	case state.Rung == phase.Cassandra:
		request := s.site.Request(phase.Move{To: phase.At(phase.AllReads)}, "demo: backfill --reverse")
		request.From = &state.Position
		_, err = s.site.Control.Move(ctx, request)
	case !state.MySQL.IsBackfilled():
		err = s.backfill(ctx, worker, "migrator backfill --reverse", composite.Old)
	case !state.Cassandra.IsBackfilled():
		err = s.backfill(ctx, worker, "migrator backfill", composite.New)
	case !state.MySQL.Complete() || !state.Cassandra.Complete():
		worker.Rate *= 6 // it scans the lookups too, in both stores
		err = s.verify(ctx, worker)
	default:
		return false, nil
	}
	return true, err
}
