package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/app/status"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/autopilot"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

type moveResult struct {
	// Phase and Position are where the site stands afterwards, or would.
	Phase string `json:"phase"`
	phase.Position
	From   string   `json:"from"`
	Steps  []string `json:"steps"`
	DryRun bool     `json:"dry_run"`
	Next   string   `json:"next,omitempty"`
}

func (a *App) phaseCommand() *cobra.Command {
	var (
		move                phase.Move
		percent             int
		instances, override []string
		reason              string
		dryRun              bool
	)
	cmd := &cobra.Command{
		Use: "phase NAME", Short: "Move the fleet to " + strings.Join(phase.Names, ", "), Args: exactly(1), ValidArgs: phase.Names,
		Example: "  migrator phase cassandra-read --percent 10 --dry-run",
		PreRunE: func(cmd *cobra.Command, args []string) (err error) {
			given := &percent
			if !cmd.Flags().Changed("percent") {
				given = nil
			}
			if move.To, err = phase.Parse(args[0], given, instances); err != nil {
				return err
			}
			move.Override, err = parseOverride(override, reason)
			return err
		},
		RunE: a.onSite((*site.Site).Find, false, func(ctx context.Context, s *site.Site, state phase.State, _ []string) error {
			request := s.Request(move, reason)
			request.From = &state.Position
			return a.move(ctx, s, state, request, dryRun)
		}),
	}
	cmd.Flags().IntVar(&percent, "percent", 100, "the share of users and lookup values that cassandra-read reads from Cassandra")
	cmd.Flags().StringSliceVar(&instances, "instances", nil, "only these `trackers` read from Cassandra")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the move without making it")
	cmd.Flags().StringSliceVar(&override, "override", nil, fmt.Sprintf("pass these `gates` although they are shut, out of %s; needs --reason", phase.Overridable))
	cmd.Flags().StringVar(&reason, "reason", "", "why, for the history")
	return cmd
}

func parseOverride(names []string, reason string) (gates []phase.Gate, err error) {
	for _, name := range names {
		if !slices.Contains(phase.Overridable, phase.Gate(name)) {
			return nil, fmt.Errorf("%q is not a gate that can be overridden; those are %s", name, phase.Overridable)
		}
		gates = append(gates, phase.Gate(name))
	}
	if len(gates) > 0 && strings.TrimSpace(reason) == "" {
		return nil, errors.New("--override needs --reason, which goes into the history")
	}
	return gates, nil
}

func (a *App) move(ctx context.Context, s *site.Site, state phase.State, request control.Request, dryRun bool) (err error) {
	var steps []phase.Position
	if dryRun {
		steps, err = s.Control.Rehearse(ctx, state, request)
	} else {
		if leases, _ := s.Control.Leases(ctx); len(leases) > 0 {
			request.AwaitDebt = 30 * time.Second // a tracker is running, and will pay it
		}
		steps, err = s.Control.Move(ctx, request)
	}
	if err != nil {
		return err
	}
	result := moveResult{Phase: request.To.Name(), Position: request.To, From: state.String(), Steps: []string{}, DryRun: dryRun}
	for _, step := range steps {
		result.Steps = append(result.Steps, step.String())
	}
	if !dryRun && request.To.Rung >= state.Rung { // the way back must work while Cassandra is down
		result.Next = next(ctx, s)
	}
	return report(a, result, func() {
		verb := "moved"
		if dryRun {
			verb = "would move"
		}
		if len(steps) == 0 {
			a.say("already in %s", state.Position)
		} else {
			a.say("%s: %s -> %s", verb, state.Position, strings.Join(result.Steps, " -> "))
		}
		for _, side := range []composite.Side{composite.Old, composite.New} {
			if state.Rung.Writes(side) && !request.To.Rung.Writes(side) {
				a.say("%s gets no new events from then on, so using it again needs a backfill and a verification", phase.StoreName(side))
			}
		}
		a.sayNext(result.Next)
	})
}

func (a *App) runCommand() *cobra.Command {
	var pilot autopilot.Pilot
	cmd := &cobra.Command{
		Use: "run", Short: "Drive the migration as far as the evidence allows", Args: exactly(0),
		Long: "Drive the migration: dual write, backfill, verify, then reads in steps with a soak at each.\n" +
			"If a limit is passed it goes back to dual-write and exits with 1. Run it again to resume.",
		Example: "  migrator run --steps 1,10,50,100 --soak 1h",
		PreRunE: func(*cobra.Command, []string) error {
			if len(pilot.Steps) == 0 || !slices.IsSorted(pilot.Steps) || pilot.Steps[0] < 1 || slices.Max(pilot.Steps) != 100 {
				return errors.New("--steps must be rising percentages from 1 up, and end with 100")
			}
			return nil
		},
	}
	flags := newJobFlags(cmd)
	cmd.Flags().IntSliceVar(&pilot.Steps, "steps", status.ReadSteps, "the `percentages` of reads to go through")
	cmd.Flags().DurationVar(&pilot.Soak, "soak", 10*time.Minute, "how long to watch each step")
	cmd.Flags().BoolVar(&pilot.Repair, "repair", false, "let the verification repair what it finds")
	cmd.Flags().BoolVar(&pilot.Finish, "finish", false, "go on to cassandra, where MySQL is no longer written")
	cmd.Flags().Int64("max-mismatches", 0, "")
	_ = cmd.Flags().MarkDeprecated("max-mismatches", "any confirmed mismatch now takes the reads back")
	cmd.Flags().Float64Var(&pilot.Limits.ErrorPercent, "max-error-percent", 1, "the share of calls to Cassandra that may fail")
	cmd.Flags().DurationVar(&pilot.Limits.ReadP99, "max-p99", 250*time.Millisecond, "the slowest that Cassandra's reads may be at p99")
	cmd.RunE = a.onSite(checked, false, func(ctx context.Context, s *site.Site, _ phase.State, _ []string) error {
		pilot.Worker = flags.worker(s, &a.line)
		pilot.Request = s.Request
		pilot.Say, pilot.Warn = a.say, periodic.Warner(a.log, "following")
		if err := pilot.Run(ctx); err != nil {
			return err
		}
		current, err := status.Gather(ctx, s)
		if err != nil {
			return err
		}
		return report(a, current, func() {
			a.say("done: the site is in %s", current.Position)
			a.sayNext(current.Next)
		})
	})
	return cmd
}
