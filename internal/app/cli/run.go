package cli

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/app/status"
	"github.com/crossfade/crossfade/internal/migration/autopilot"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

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
		line := a.newStatusLine()
		pilot.Worker, pilot.Request, pilot.Say = flags.worker(s, line), s.Request, a.say
		err := pilot.Run(ctx)
		line.clear()
		if err != nil {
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
