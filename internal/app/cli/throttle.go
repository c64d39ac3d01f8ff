package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

func (a *App) throttleCommand() *cobra.Command {
	var rate uint
	var pause, resume bool
	cmd := &cobra.Command{
		Use: "throttle", Short: "Limit, pause or resume every backfill, verification, rollup build, erasure and replay of debt, also while they run", Args: exactly(0),
		Example: "  migrator throttle --rate 5000\n  migrator throttle --pause",
	}
	cmd.Flags().UintVar(&rate, "rate", 0, "the most `rows` a second that all workers of a job scan together; 0 lifts the limit")
	cmd.Flags().BoolVar(&pause, "pause", false, "make jobs wait")
	cmd.Flags().BoolVar(&resume, "resume", false, "let jobs go on")
	cmd.MarkFlagsMutuallyExclusive("pause", "resume")
	cmd.RunE = a.onSite((*site.Site).Find, false, func(ctx context.Context, s *site.Site, _ phase.State, _ []string) error {
		throttle, err := job.UpdateThrottle(ctx, s.Control.Table(), func(t *job.Throttle) {
			if pause || resume {
				t.Paused = pause
			}
			if cmd.Flags().Changed("rate") {
				t.Rate = int64(rate)
			}
		})
		if err != nil {
			return err
		}
		return report(a, throttle, func() { a.say("%s", throttle) })
	})
	return cmd
}
