package cli

import (
	"context"
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/demo"
	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/app/tracker"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

// Tracker is the program that takes events in and gives them out.
func Tracker(a *App) *cobra.Command {
	return group("tracker", "Take events in, and answer for histories and lookups",
		a.serveCommand(), a.demoCommand(), a.importCommand(), a.exportCommand(), a.userCommand(), a.lookupCommand(), a.rollupCommand(),
		a.alertsCommand(), a.outliersCommand(),
		a.deadLettersCommand())
}

func (a *App) serveCommand() *cobra.Command {
	var options tracker.Options
	var listen, instance string
	cmd := &cobra.Command{
		Use: "serve", Short: "Consume from Kafka and serve the HTTP API", Args: exactly(0),
		Example: "  tracker serve --config crossfade.yaml",
		RunE: a.onSite((*site.Site).Open, true, func(ctx context.Context, s *site.Site, _ phase.State, _ []string) (err error) {
			if err := s.Config.Override(listen, instance); err != nil {
				return err
			}
			if options.Listener, err = new(net.ListenConfig).Listen(ctx, "tcp", s.Config.HTTP.Listen); err != nil {
				return fmt.Errorf("%w: choose another address with --listen or http.listen", err)
			}
			return tracker.Serve(ctx, s, options)
		}),
	}
	cmd.Flags().StringVar(&listen, "listen", "", "listen on this `address`, in place of the config's")
	cmd.Flags().StringVar(&instance, "instance", "", "this tracker's `name`, in place of the config's")
	cmd.Flags().BoolVar(&options.AcceptLostOffsets, "accept-lost-offsets", false, "resume partitions whose next records Kafka has deleted")
	return cmd
}

func (a *App) demoCommand() *cobra.Command {
	var keep bool
	cmd := &cobra.Command{
		Use: "demo", Short: "Run a whole migration under generated traffic", Args: exactly(0),
		Long: "Run a whole migration under generated traffic, and check every event against a ledger.\n" +
			"It uses two temporary embedded stores, or with --config the servers named there, which must hold no site yet.",
		Example: "  tracker demo --keep",
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			options := demo.Options{Keep: keep, Out: a.Out, Log: a.log}
			if a.configPath != "" { // never a config that is merely lying around
				if options.Config, err = config.Load(a.configPath); err != nil {
					return err
				}
			}
			return demo.Run(cmd.Context(), options)
		},
	}
	cmd.Flags().BoolVar(&keep, "keep", false, "keep serving afterwards")
	return cmd
}
