package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/driver"
)

func (a *App) quarantineCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "list", Short: "Show the rows that the last backfill or verification could not take, and why", Args: exactly(0),
		Example: "  migrator quarantine list --json",
		RunE: a.onSite((*site.Site).Find, false, func(ctx context.Context, s *site.Site, state phase.State, _ []string) error {
			a.reported = true
			err := reconcile.Quarantined(ctx, s.Control, state, func(row driver.Rejected) error {
				if a.json {
					return printJSON(a.Out, row)
				}
				return a.sayRejected(row)
			})
			switch {
			case err != nil || a.json:
			case state.Quarantine.Holds():
				a.sayNext("fix the rows and run `verifier run --repair`, or `migrator quarantine accept --reason TEXT`")
			case state.Quarantine.Rows == 0:
				a.say("no rows are quarantined")
			default:
				a.say("their loss was accepted")
			}
			return err
		}),
	}
	var reason string
	accept := &cobra.Command{
		Use: "accept", Short: "Let the migration go on without the rows that are quarantined now", Args: exactly(0),
		Example: `  migrator quarantine accept --reason "test clicks with no visitor"`,
		RunE: a.onSite((*site.Site).Find, false, func(ctx context.Context, s *site.Site, _ phase.State, _ []string) error {
			if strings.TrimSpace(reason) == "" {
				return errors.New("give a --reason, which goes into the history")
			}
			rows, err := reconcile.AcceptQuarantine(ctx, s.Control, reason)
			if err != nil {
				return err
			}
			return report(a, map[string]int64{"accepted": rows}, func() {
				a.say("%d rows stay in their tables and will not be in Cassandra", rows)
				a.sayNext(next(ctx, s))
			})
		}),
	}
	accept.Flags().StringVar(&reason, "reason", "", "why, for the history")
	return group("quarantine", "Show or accept the rows of old tables that cannot be events", list, accept)
}

func (a *App) sayRejected(row driver.Rejected) error {
	a.say("%s", printable(row.Row+": "+row.Cause))
	return nil
}
