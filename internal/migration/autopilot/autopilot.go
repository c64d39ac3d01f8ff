// Package autopilot moves a site up the ladder while Cassandra stays within limits, and back when it does not.
// It keeps no state of its own: where the site stands, and since when, tells it what comes next.
package autopilot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/composite"
)

// Pilot is one run.
type Pilot struct {
	Worker *reconcile.Worker
	// Request returns the request for a move, with the checks that its gates need.
	Request func(move phase.Move, reason string) control.Request
	// Say tells what happens.
	Say func(text string, args ...any)
	// Warn is told of failures in following the old tables, which are tried again.
	Warn func(error)

	// Steps are the rising percentages of reads, of which the last is 100.
	Steps []int
	Soak  time.Duration
	// Repair lets the verification repair, without pruning.
	Repair bool
	// Finish goes on from all reads to cassandra.
	Finish bool
	Limits Limits
}

// Limits says how Cassandra may behave during one soak.
type Limits struct {
	ErrorPercent float64
	ReadP99      time.Duration
}

// How long a move waits for the debt to be paid, and for the followers to catch up.
const (
	debtTimeout   = 10 * time.Minute
	tablesTimeout = 10 * time.Minute
)

// maxResumes is how often one run starts its steps again, after an old table has taken reads back to MySQL.
const maxResumes = 3

// podGrace is how long a limit must stay exceeded on a site with pods. By then a lost pod is marked away, which resets the counts.
const podGrace = 20 * time.Second

// minSample is how many calls a rate or a percentile is judged on.
const minSample = 100

// foundWrong is the breach of a soak in which Cassandra has lost its completeness.
const foundWrong = "shadow reads differed, or a verification found Cassandra wrong"

// breach says which limit is exceeded, if any.
func (l Limits) breach(health control.Health) string {
	cassandra := health.Cassandra
	calls := cassandra.Reads + cassandra.Writes
	switch p99 := time.Duration(cassandra.ReadP99 * float64(time.Millisecond)); {
	case 100*float64(cassandra.Errors) > l.ErrorPercent*float64(max(calls, minSample)):
		return fmt.Sprintf("%d of %d calls to Cassandra failed, and the limit is %g%%", cassandra.Errors, calls, l.ErrorPercent)
	case cassandra.Reads >= minSample && p99 > l.ReadP99:
		return fmt.Sprintf("Cassandra's reads took %s at p99, and the limit is %s", p99.Round(time.Microsecond), l.ReadP99)
	}
	return ""
}

// Stopped is the error of a run that found a reason not to go on.
type Stopped struct{ Reason, Next string }

func (s *Stopped) Error() string { return "stopped: " + s.Reason + "\nnext: " + s.Next }

// Run goes as far as it may.
func (p *Pilot) Run(ctx context.Context) error {
	state, err := p.Worker.Control.State(ctx)
	if err != nil || state.Rung == phase.Cassandra {
		return err
	}
	if state.OnTheWayBack() {
		return &Stopped{"the site is on its way back from cassandra", "migrator status"}
	}
	stop := periodic.Start(ctx, p.Worker.FollowTasks(p.Warn)...) // in case no tracker does
	defer stop()
	for resumed := 0; ; resumed++ {
		at := state.Position
		ended := p.climb(ctx, &at, state.Cassandra)
		if ended == nil || at.Rung < phase.SomeReads || resumed == maxResumes {
			return ended
		}
		reason, takenBack, err := p.Worker.Control.TakenBackForTables(ctx)
		if !takenBack || err != nil {
			return ended
		}
		p.Say("reads went back to MySQL, as %s", reason)
		if state, err = p.Worker.Control.State(ctx); err != nil {
			return err
		}
	}
}

// climb goes up from a position, which it updates with each of its moves.
func (p *Pilot) climb(ctx context.Context, at *phase.Position, cassandra phase.Evidence) error {
	take := func(move phase.Move, reason string) error {
		request := p.Request(move, "migrator run: "+reason)
		request.From = at
		request.AwaitDebt = debtTimeout
		if _, err := p.Worker.Control.Move(ctx, request); err != nil {
			return err
		}
		*at = move.To
		p.Say("now in %s", at)
		return nil
	}
	move := func(to phase.Position, reason string) error { return take(phase.Move{To: to}, reason) }
	if at.Rung == phase.MySQL {
		if err := move(phase.At(phase.DualWrite), "start"); err != nil {
			return err
		}
	}
	if err := p.complete(ctx, cassandra); err != nil {
		return err
	}
	evidence := "backfilled and verified"
	for {
		if at.Rung == phase.SomeReads {
			health, breach, err := p.soak(ctx, *at)
			if err != nil {
				return err
			}
			if breach != "" {
				stopped := &Stopped{breach, "migrator status"}
				if breach == foundWrong {
					stopped.Next = "migrator mismatches"
				}
				return errors.Join(stopped, take(phase.Retreat(phase.DualWrite), breach))
			}
			evidence = fmt.Sprintf("in %s, Cassandra took %d reads (p99 %.1f ms) and %d writes with %d errors; %d of %d shadow reads differed",
				at, health.Cassandra.Reads, health.Cassandra.ReadP99, health.Cassandra.Writes, health.Cassandra.Errors, health.Mismatched, health.Compared)
			p.Say("%s", evidence)
		}
		step := slices.IndexFunc(p.Steps, func(percent int) bool { return percent > at.Percent || len(at.Instances) > 0 })
		if step < 0 && !p.Finish {
			return nil
		}
		if err := p.verifyPods(ctx); err != nil {
			return err
		}
		if err := p.coverTables(ctx); err != nil {
			return err
		}
		if step < 0 {
			return move(phase.At(phase.Cassandra), evidence)
		}
		if err := move(phase.Position{Rung: phase.SomeReads, Percent: p.Steps[step]}, evidence); err != nil {
			return err
		}
	}
}

// complete backfills and verifies Cassandra, unless that has been done.
func (p *Pilot) complete(ctx context.Context, evidence phase.Evidence) error {
	if _, _, err := p.Worker.BuildIndexes(ctx); err != nil {
		return err
	}
	if !evidence.IsBackfilled() {
		counts, err := p.Worker.Backfill(ctx, composite.New, false)
		if err != nil {
			return err
		}
		p.Say("backfilled: %s", counts)
	}
	state, err := p.Worker.Control.State(ctx)
	if err != nil {
		return err
	}
	if _, err := p.Worker.PayDebt(ctx, state); err != nil || (evidence.Complete() && !state.MySQL.Differs) {
		return err
	}
	return p.verify(ctx)
}

// verifyPods verifies again if a pod was lost, which may have taken its last writes along.
func (p *Pilot) verifyPods(ctx context.Context) error {
	state, err := p.Worker.Control.State(ctx)
	if err != nil || len(state.UnverifiedPods()) == 0 {
		return err
	}
	return p.verify(ctx)
}

// coverTables waits for the followers, and verifies again if they have a gap. The gate tables refuses whatever is left.
func (p *Pilot) coverTables(ctx context.Context) error {
	var said sync.Once
	waiting := func(coverage reconcile.Coverage) {
		said.Do(func() { p.Say("waiting for the old tables: %s", coverage.Blockers()[0].Reason) })
	}
	coverage, err := p.Worker.AwaitCoverage(ctx, tablesTimeout, waiting)
	if err != nil || !coverage.NeedsRepair() {
		return err
	}
	if err := p.verify(ctx); err != nil {
		return err
	}
	_, err = p.Worker.AwaitCoverage(ctx, tablesTimeout, waiting)
	return err
}

func (p *Pilot) verify(ctx context.Context) error {
	verdict, err := p.Worker.Verify(ctx, reconcile.VerifyOptions{Repair: p.Repair})
	if err != nil {
		return err
	}
	if verdict.Verdict != reconcile.Equal {
		return &Stopped{"the stores differ: " + verdict.String(), verdict.Next()}
	}
	p.Say("verified: %s", verdict)
	return nil
}

// soak watches the fleet until it has stood at a position for long enough, or a limit is exceeded.
func (p *Pilot) soak(ctx context.Context, at phase.Position) (health control.Health, breach string, err error) {
	const timeout = time.Minute // for a control server that does not answer
	p.Say("watching %s for %s", at, p.Soak)
	heard := time.Now() // when the control server last answered
	calm := heard       // when the limits last held
	for {
		state, leases, err := p.look(ctx)
		switch {
		case err != nil && time.Since(heard) > timeout:
			return health, "", err
		case err != nil:
		case !state.Equal(at):
			return health, "", &Stopped{fmt.Sprintf("the site was moved to %s meanwhile", state.Position), "migrator history"}
		case state.MySQL.Differs:
			return health, "", &Stopped{"MySQL was found to differ", state.Remedy()}
		default:
			heard = time.Now()
			health = control.FleetHealth(slices.DeleteFunc(leases, func(l control.Lease) bool { return l.Generation != state.Generation }))
			if state.Cassandra.Differs {
				return health, foundWrong, nil
			}
			breach = p.Limits.breach(health)
			if breach == "" {
				calm = heard
				if min(time.Since(state.Since), time.Since(state.Cassandra.Verified)) >= p.Soak {
					return health, "", nil
				}
			} else if len(state.Pods) < 2 || time.Since(calm) >= podGrace {
				return health, breach, nil
			}
		}
		if err := periodic.Sleep(ctx, 250*time.Millisecond); err != nil {
			return health, "", err
		}
	}
}

func (p *Pilot) look(ctx context.Context) (phase.State, []control.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	state, err := p.Worker.Control.State(ctx)
	if err != nil {
		return state, nil, err
	}
	leases, err := p.Worker.Control.Leases(ctx)
	return state, leases, err
}
