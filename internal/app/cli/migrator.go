package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/app/status"
	"github.com/crossfade/crossfade/internal/intake/kafka"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/driver"
)

// Migrator is the program that moves a site between phases.
func Migrator(a *App) *cobra.Command {
	return group("migrator", "Move a running site from MySQL to Cassandra, and back",
		a.checkCommand(), a.initCommand(), a.statusCommand(), a.phaseCommand(), a.backfillCommand(), a.runCommand(), a.historyCommand(),
		a.mismatchesCommand(), a.retireCommand(), a.copyCommand(), a.throttleCommand(), a.quarantineCommand(), a.podsCommand())
}

// next returns the command that an operator would type now, or nothing if that cannot be told.
func next(ctx context.Context, s *site.Site) string {
	current, _ := status.Gather(ctx, s)
	return current.Next
}

func (a *App) sayNext(command string) {
	if command != "" {
		a.say("next: %s", command)
	}
}

func (a *App) initCommand() *cobra.Command {
	return &cobra.Command{
		Use: "init", Short: "Create the tables and topics that are missing, and record a changed config", Args: exactly(0),
		Example: "  migrator init --config crossfade.yaml",
		RunE: a.onSite(nil, true, func(ctx context.Context, s *site.Site, _ phase.State, _ []string) error {
			result, err := s.Init(ctx)
			if err == nil && s.Config.Kafka != nil {
				err = a.withKafka(s.Config, func(client *kafka.Client) error {
					topics, err := client.EnsureTopics(ctx)
					for _, topic := range topics {
						result.Changes = append(result.Changes, "created the topic "+topic)
					}
					return err
				})
			}
			if result.Created && err == nil {
				a.say("created the tables and the control state")
			}
			for _, change := range result.Changes {
				a.say("%s", change)
			}
			if err != nil {
				return err
			}
			return report(a, result, func() {
				if result.Created {
					a.sayNext("tracker serve")
				} else if len(result.Changes) == 0 {
					a.say("nothing has changed")
				}
			})
		}),
	}
}

func (a *App) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use: "status", Short: "Show where the migration stands, what blocks it and what comes next", Args: exactly(0),
		Example: "  migrator status --json",
		RunE: a.onSite((*site.Site).Find, false, func(ctx context.Context, s *site.Site, _ phase.State, _ []string) error {
			current, err := status.Gather(ctx, s)
			if err != nil {
				return err
			}
			return report(a, current, func() { current.Print(a.Out) })
		}),
	}
}

func (a *App) historyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "history", Short: "Show who changed what, when, and on what evidence", Args: exactly(0),
		Example: "  migrator history",
		RunE: a.onSite((*site.Site).Find, false, func(ctx context.Context, s *site.Site, _ phase.State, _ []string) error {
			changes, err := s.Control.History(ctx)
			if err != nil {
				return err
			}
			return report(a, map[string][]control.Change{"history": changes}, func() {
				for _, change := range changes {
					a.say("%s  %s  %s", change.Time.Format(time.RFC3339), change.Actor, change.Action)
					if len(change.Evidence) > 0 {
						a.say("    evidence: %s", strings.Join(change.Evidence, "; "))
					}
					if len(change.Override) > 0 {
						a.say("    overrode: %s", change.Override)
					}
					if change.Reason != "" {
						a.say("    reason: %s", printable(change.Reason))
					}
				}
			})
		}),
	}
}

func (a *App) mismatchesCommand() *cobra.Command {
	return &cobra.Command{
		Use: "mismatches", Short: "Show the rows on which shadow reads found the stores to differ", Args: exactly(0),
		Example: "  migrator mismatches",
		RunE: a.onSite((*site.Site).Find, false, func(ctx context.Context, s *site.Site, state phase.State, _ []string) error {
			mismatches, err := s.Control.Mismatches(ctx)
			if err != nil {
				return err
			}
			return report(a, map[string][]control.Mismatch{"mismatches": mismatches}, func() { a.printMismatches(mismatches, state.Remedy()) })
		}),
	}
}

func (a *App) printMismatches(mismatches []control.Mismatch, next string) {
	if len(mismatches) == 0 {
		a.say("no mismatches in the last 7 days")
		return
	}
	for _, mismatch := range mismatches {
		a.say("%s  %s %q", mismatch.Time.Format(time.RFC3339), cmp.Or(mismatch.Index, "user"), mismatch.Value)
		for _, row := range mismatch.Rows {
			if len(row.Changed) > 0 {
				a.say("    changed: %s", printable(strings.Join(row.Changed, ", ")))
			}
			a.say("    MySQL      %s\n    Cassandra  %s", printable(cmp.Or(row.MySQL, "(missing)")), printable(cmp.Or(row.Cassandra, "(missing)")))
		}
	}
	a.sayNext(next)
}

func (a *App) retireCommand() *cobra.Command {
	var override []string
	var quietFor time.Duration
	var reason string
	cmd := &cobra.Command{
		Use: "retire", Short: "Move the control state to Cassandra, so that MySQL can be switched off", Args: exactly(0),
		Long:    "Move the control state to Cassandra, so that MySQL can be switched off.\nIt deletes no data, but there is no way back to MySQL afterwards.",
		Example: "  migrator retire",
		RunE: a.onSite((*site.Site).Open, false, func(ctx context.Context, s *site.Site, _ phase.State, _ []string) error {
			gates, err := parseOverride(override, reason)
			if err == nil {
				err = s.TableGuard().Retire(ctx, quietFor, control.Change{Override: gates, Reason: reason})
			}
			if err != nil {
				return err
			}
			return report(a, map[string]bool{"retired": true}, func() {
				a.say("MySQL is retired: its servers can be switched off, and the mysql section removed from the config")
			})
		}),
	}
	cmd.Flags().DurationVar(&quietFor, "quiet-for", reconcile.DefaultQuietFor, "refuse if a change to an old table was followed within this time")
	cmd.Flags().StringSliceVar(&override, "override", nil, "pass the `gate` tables although an old table may have changed; needs --reason")
	cmd.Flags().StringVar(&reason, "reason", "", "why, for the history")
	return cmd
}

func (a *App) podsCommand() *cobra.Command {
	var acceptLoss bool
	var reason string
	drop := &cobra.Command{
		Use: "drop NAME...", Short: "Take pods out of the site and of the keyspace's replication", Args: cobra.MinimumNArgs(1),
		Long: "Take pods out of the site and of the keyspace's replication. It deletes nothing on their nodes.\n" +
			"It also works when their loss has left the control state in Cassandra without a quorum, and gives that back.",
		Example: "  migrator pods drop west --reason 'the site is flooded'",
		RunE: a.onSite(nil, false, func(ctx context.Context, s *site.Site, _ phase.State, names []string) error {
			warnings, err := s.DropPods(ctx, names, acceptLoss, reason)
			for _, warning := range warnings {
				a.say("%s", warning)
			}
			if err != nil {
				return err
			}
			return report(a, map[string][]string{"dropped": names, "warnings": append([]string{}, warnings...)}, func() {
				a.say("dropped %s", strings.Join(names, ", "))
				a.sayNext("take it out of cassandra.replication and cassandra.failover in each config; `migrator init` adds again what is listed")
			})
		}),
	}
	drop.Flags().BoolVar(&acceptLoss, "accept-loss", false, "go on with what the local pod has, although it may lack events")
	drop.Flags().StringVar(&reason, "reason", "", "why, for the history")
	return group("pods", "Change the data centres of a site; `migrator init` adds them and `migrator status` shows them", drop)
}

func (a *App) quarantineCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "list", Short: "Show the rows that a backfill, a verification or a follower could not take, and why", Args: exactly(0),
		Example: "  migrator quarantine list --json",
		RunE: a.onSite((*site.Site).Find, false, func(ctx context.Context, s *site.Site, state phase.State, _ []string) error {
			a.reported = true
			rows, holds, err := reconcile.CountQuarantined(ctx, s.Control, state)
			if err != nil {
				return err
			}
			err = reconcile.Quarantined(ctx, s.Control, state, func(row driver.Rejected) error {
				if a.json {
					return printJSON(a.Out, row)
				}
				return a.sayRejected(row)
			})
			switch {
			case err != nil || a.json:
			case holds:
				a.sayNext("fix the rows and run `verifier run --repair`, or `migrator quarantine accept --reason TEXT`; `where` in the mapping leaves out rows that keep coming")
			case rows == 0:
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
