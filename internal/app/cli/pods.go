package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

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
