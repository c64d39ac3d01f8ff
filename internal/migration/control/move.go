package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/base/retry"
	"github.com/crossfade/crossfade/internal/migration/debt"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

// Request asks for a move.
type Request struct {
	phase.Move
	// Reason goes to the history. An override needs one.
	Reason string
	// From, if set, is the position that the decision was based on. The move is refused if the site has left it.
	From *phase.Position
	// AwaitDebt is how long to keep asking while only debt is in the way, which trackers are paying.
	AwaitDebt time.Duration
	// CheckCassandra and CheckTables are called before each step up the ladder.
	CheckCassandra func(context.Context) error
	CheckTables    func(context.Context) (phase.TableFacts, error)
}

// Debt returns about how many events Cassandra is owed. It is 0 only if nothing is owed.
func (c *Control) Debt(ctx context.Context) (int64, error) { return debt.Total(ctx, c.table) }

// Facts gathers what the gates need for a request, in the order that they need it.
func (c *Control) Facts(ctx context.Context, state phase.State, request Request) (facts phase.Facts, err error) {
	// No step needs the leases in Cassandra: those trackers are at the top rung, and the gate backfill waits for them.
	leases, err := c.Leases(ctx)
	if err != nil {
		return facts, err
	}
	facts.Reports = reportsOf(leases)
	if facts.Debt, err = c.Debt(ctx); err != nil {
		return facts, err
	}
	if request.CheckCassandra != nil && state.NeedsCassandra(request.Move) {
		err := request.CheckCassandra(ctx)
		if refusal, ok := errors.AsType[*phase.Refusal](err); ok {
			facts.CassandraProblem = refusal.Blockers[0].Reason
			facts.CassandraNext = refusal.Blockers[0].Next
		} else if err != nil {
			facts.CassandraProblem = err.Error()
		}
	}
	if request.CheckTables != nil && state.NeedsCassandra(request.Move) {
		if facts.Tables, err = request.CheckTables(ctx); err != nil {
			facts.Tables.Problem = "cannot tell whether the old tables have changed: " + err.Error()
		}
	}
	return facts, nil
}

// Rehearse returns the steps that Move would take from a state, or its refusal.
func (c *Control) Rehearse(ctx context.Context, state phase.State, request Request) ([]phase.Position, error) {
	facts, err := c.Facts(ctx, state, request)
	if err != nil {
		return nil, err
	}
	return state.Path(request.Move, facts)
}

// Move walks to the requested position, and returns the steps it took once every tracker has followed.
// If a gate shuts on the way up, it walks back.
func (c *Control) Move(ctx context.Context, request Request) ([]phase.Position, error) {
	state, err := c.State(ctx)
	if err != nil {
		return nil, err
	}
	origin := state.Position
	if request.From != nil {
		origin = *request.From
	}
	steps, err := c.walk(ctx, origin, request)
	var refusal *phase.Refusal
	if len(steps) > 0 && request.To.Rung > origin.Rung && errors.As(err, &refusal) && !refusal.Only(phase.GatePhase) {
		back := Request{Move: phase.Move{To: origin}, Reason: "the way up was refused: " + refusal.Blockers[0].Reason}
		if _, backErr := c.walk(ctx, steps[len(steps)-1], back); backErr != nil {
			return steps, fmt.Errorf("stopped at %s, as the move was %v\nand going back failed: %v", steps[len(steps)-1], err, backErr) //nolint:errorlint // no longer a refusal that changed nothing
		}
		return nil, err
	}
	if err != nil {
		return steps, err
	}
	if state.CountsStandby() && request.To.Rung < phase.AllReads {
		_ = c.AwaitStandby(ctx) // only overrides lead here, and they are meant for a Cassandra that may not answer
	}
	if err := c.AwaitSettled(ctx); err != nil {
		return steps, fmt.Errorf("the control state says %s, but not every tracker has followed: %v", request.To, err) //nolint:errorlint // as above
	}
	return steps, nil
}

func (c *Control) walk(ctx context.Context, at phase.Position, request Request) (steps []phase.Position, err error) {
	start := time.Now()
	for {
		state, err := c.updatePatiently(ctx, func(state phase.State) (phase.State, Change, error) { return c.step(ctx, state, at, request) })
		if refusal, ok := errors.AsType[*phase.Refusal](err); ok && refusal.Only(phase.GateDebt) && time.Since(start) < request.AwaitDebt {
			continue
		}
		if err != nil {
			return steps, err
		}
		if !state.Equal(at) {
			at = state.Position
			steps = append(steps, at)
		}
		if at.Equal(request.To) {
			return steps, nil
		}
	}
}

func (c *Control) step(ctx context.Context, state phase.State, at phase.Position, request Request) (phase.State, Change, error) {
	if state.Equal(request.To) {
		return state, Change{}, nil
	}
	if !state.Equal(at) && !state.Between(at, request.To) {
		return state, Change{}, phase.Refuse(phase.GatePhase, "migrator history", "somebody else moved the site to %s meanwhile", state.Position)
	}
	facts, err := c.Facts(ctx, state, request)
	if err != nil {
		return state, Change{}, err
	}
	next, err := state.Step(request.Move, facts, time.Now().UTC())
	if err == nil {
		err = c.handOverNotes(ctx, state, next)
	}
	return next, Change{
		Action:   fmt.Sprintf("moved from %s to %s", state.Position, next.Position),
		Evidence: describe(state, facts),
		Override: state.Overridden(request.Move, facts),
		Reason:   request.Reason,
	}, err
}

func describe(state phase.State, facts phase.Facts) (evidence []string) {
	for _, side := range []composite.Side{composite.Old, composite.New} {
		if e := state.Evidence(side); e.Complete() {
			evidence = append(evidence, fmt.Sprintf("%s complete as of %s", phase.StoreName(side), e.Verified.UTC().Format(time.RFC3339)))
		}
	}
	trackers := make([]string, len(facts.Reports))
	for i, report := range facts.Reports {
		trackers[i] = report.Instance
	}
	slices.Sort(trackers)
	return append(evidence, fmt.Sprint("debt ", facts.Debt), "trackers ["+strings.Join(trackers, " ")+"]")
}

// AwaitSettled returns once every tracker has reported the current generation.
func (c *Control) AwaitSettled(ctx context.Context) error {
	return c.Await(ctx, phase.State.RequireSettled)
}

// Await reads the state and then the reports, and applies a rule to them. It repeats that as Patiently does.
func (c *Control) Await(ctx context.Context, rule func(phase.State, []phase.Report) error) error {
	return Patiently(ctx, func() error {
		state, err := c.State(ctx)
		if err != nil {
			return err
		}
		reports, err := c.Reports(ctx)
		if err != nil {
			return err
		}
		return rule(state, reports)
	})
}

// Patiently repeats a request for as long as its refusal may end by itself: trackers catch up, a dead one's lease
// runs out, or a small debt is paid.
func Patiently(ctx context.Context, request func() error) error {
	const pause = 50 * time.Millisecond
	start := time.Now()
	var waiting bool
	err := retry.Policy{First: pause, Max: pause}.Do(ctx, func() error {
		err := request()
		waiting = time.Since(start) < worthWaiting(err)
		if waiting {
			return err
		}
		return retry.Permanent(err)
	})
	if waiting {
		return cmp.Or(ctx.Err(), err) // the wait was interrupted, which callers must not take for a refusal
	}
	return err
}

// worthWaiting returns how long it may take for an error to end by itself.
func worthWaiting(err error) time.Duration {
	switch refusal, refused := errors.AsType[*phase.Refusal](err); {
	case refused && refusal.Only(phase.GateTrackers):
		return 30 * time.Second
	case refused && refusal.Only(phase.GateDebt, phase.GateRollout):
		return 2 * phase.LeaseTime
	default:
		return 0
	}
}

func (c *Control) updatePatiently(ctx context.Context, rule func(phase.State) (phase.State, Change, error)) (state phase.State, err error) {
	err = Patiently(ctx, func() error {
		state, err = c.Update(ctx, rule)
		return err
	})
	return state, err
}

// Advance takes announced parts of the config into use, as far as the trackers allow now. Call it only after
// checking that the configured stores belong to the site.
func (c *Control) Advance(ctx context.Context) (state phase.State, err error) {
	for advanced := true; advanced && err == nil; {
		state, err = c.Update(ctx, func(state phase.State) (phase.State, Change, error) {
			reports, err := c.Reports(ctx)
			next, done := state.Advance(reports)
			advanced = len(done) > 0
			return next, Change{Action: strings.Join(done, "; ")}, err
		})
	}
	return state, err
}
