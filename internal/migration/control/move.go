package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

// Request asks for a move.
type Request struct {
	phase.Move
	// Reason goes to the audit trail. An override needs one.
	Reason string
	// From, if set, refuses the move unless the site still stands there: whoever decided on it saw that position.
	From *phase.Position
	// AwaitDebt is how long to keep asking while only debt is in the way, which trackers are paying.
	AwaitDebt time.Duration
	// CheckCassandra is asked before each step up the ladder.
	CheckCassandra func(context.Context) error
	// CheckTables is asked then, too.
	CheckTables func(context.Context) (phase.TableFacts, error)
}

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
			facts.CassandraProblem, facts.CassandraCure = refusal.Blockers[0].Reason, refusal.Blockers[0].Next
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
		return steps, fmt.Errorf("the flags say %s, but not every tracker has followed: %v", request.To, err) //nolint:errorlint // as above
	}
	return steps, nil
}

func (c *Control) walk(ctx context.Context, at phase.Position, request Request) (steps []phase.Position, err error) {
	for start := time.Now(); ; {
		var state phase.State
		err := Patiently(ctx, func() (err error) {
			state, err = c.Update(ctx, func(state phase.State) (phase.State, Change, error) { return c.step(ctx, state, at, request) })
			return err
		})
		if refusal, ok := errors.AsType[*phase.Refusal](err); ok && refusal.Only(phase.GateDebt) && time.Since(start) < request.AwaitDebt {
			continue
		}
		if err != nil {
			return steps, err
		}
		if !state.Equal(at) {
			at, steps = state.Position, append(steps, state.Position)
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
	change := Change{Action: fmt.Sprintf("moved from %s to %s", state.Position, next.Position), Override: state.Overridden(request.Move, facts), Reason: request.Reason}
	change.Evidence = describe(state, facts)
	return next, change, err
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

// AwaitSettled returns once every tracker has reported the current flags.
func (c *Control) AwaitSettled(ctx context.Context) error {
	return c.Await(ctx, phase.State.RequireSettled)
}

// Await patiently asks a rule about the current state and the reports that follow it.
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
