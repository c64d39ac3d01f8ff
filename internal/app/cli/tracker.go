package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/demo"
	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/app/tracker"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/intake/ingest"
	"github.com/crossfade/crossfade/internal/intake/kafka"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
)

// Tracker is the program that takes events in and gives them out.
func Tracker(a *App) *cobra.Command {
	return group("tracker", "Take events in, and answer for histories and lookups",
		a.serveCommand(), a.demoCommand(), a.importCommand(), a.exportCommand(), a.userCommand(), a.lookupCommand(), a.rollupCommand(),
		a.alertsCommand(), a.outliersCommand(),
		a.deadLettersCommand(), a.discloseCommand(), a.eraseCommand(), a.erasuresCommand(), a.unsuppressCommand())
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
			"It uses two temporary embedded stores, or with --config the servers named there, which must hold no site yet.\n" +
			"There it makes the table demo_orders, and follows an UPDATE and a DELETE through the binary log.",
		Example: "  tracker demo --keep",
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			options := demo.Options{Keep: keep, Out: a.Out, Log: a.log}
			if a.configPath != "" { // only a config that was named: the demo migrates its servers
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

func (a *App) withKafka(cfg *config.Config, work func(*kafka.Client) error) error {
	if cfg.Kafka == nil {
		return errors.New("the config has no kafka section, so there are no dead letters")
	}
	client, err := kafka.New(*cfg.Kafka, cfg.Events.Fields, a.log)
	if err != nil {
		return err
	}
	defer client.Close()
	return work(client)
}

func (a *App) deadLettersCommand() *cobra.Command {
	var all bool
	list := &cobra.Command{
		Use: "list", Short: "Show the records that were not valid events, and why", Args: exactly(0),
		Example: "  tracker dead-letters list --json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			a.reported = true
			cfg, err := config.Load(a.configPath)
			if err != nil {
				return err
			}
			return a.withKafka(cfg, func(client *kafka.Client) error {
				erased := a.erasedUsers(cmd)
				client.Heed(func(context.Context) (*erasure.List, error) { return erased, nil })
				return a.listLetters(cmd.Context(), client, all)
			})
		},
	}
	list.Flags().BoolVar(&all, "all", false, "also show those that have been replayed")
	replay := &cobra.Command{
		Use: "replay", Short: "Store the dead letters that are valid under the current config", Args: exactly(0),
		Example: "  tracker dead-letters replay",
		RunE: a.onSite((*site.Site).Open, true, func(ctx context.Context, s *site.Site, _ phase.State, _ []string) error {
			var result kafka.ReplayResult
			err := a.withKafka(s.Config, func(client *kafka.Client) error {
				client.Heed(s.Erasures().Recent)
				return a.withPipeline(ctx, s, "replay", func(ctx context.Context, pipeline *ingest.Pipeline) (err error) {
					result, err = client.Replay(ctx, pipeline)
					return err
				})
			})
			if err != nil {
				return err
			}
			totals := struct {
				kafka.ReplayResult
				Erased int64 `json:"erased,omitempty"`
			}{result, s.Dropped()}
			return report(a, totals, func() {
				a.say("%d replayed, %d still not valid", result.Replayed, result.StillBad)
				if totals.Erased > 0 {
					a.say("%d of the replayed events belong to erased users, and so are not kept", totals.Erased)
				}
			})
		}),
	}
	return group("dead-letters", "Show or replay the Kafka records that were not valid events", list, replay)
}

// erasedUsers only warns if it cannot read the list, since listing the dead letters needs nothing but Kafka.
func (a *App) erasedUsers(cmd *cobra.Command) (list *erasure.List) {
	const timeout = 5 * time.Second
	err := a.onSite(nil, false, func(ctx context.Context, s *site.Site, _ phase.State, _ []string) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		_, _ = s.Find(ctx) // Recent fails likewise, unless it can use the state's backup
		var err error
		list, err = s.Erasures().Recent(ctx)
		return err
	})(cmd, nil)
	if err != nil && !errors.Is(err, driver.ErrNotInitialised) {
		fmt.Fprintf(a.Err, "this may show letters that an erasure has yet to remove, as the list of erased users cannot be read: %v\n", err)
	}
	return list
}

func (a *App) listLetters(ctx context.Context, client *kafka.Client, all bool) error {
	count := 0
	err := client.DeadLetters(ctx, all, func(letter kafka.DeadLetter) error {
		count++
		value := fmt.Sprintf("(%d bytes that are not text; --json shows them)", len(letter.ValueBase64))
		if letter.Value != nil {
			value = printable(fmt.Sprintf("%.200s", *letter.Value))
		}
		return report(a, letter, func() {
			a.say("%s/%d@%d: %s\n    %s", letter.Topic, letter.Partition, letter.Offset, printable(letter.Reason), value)
		})
	})
	if err == nil && count == 0 && !a.json {
		fmt.Fprintln(a.Err, "no dead letters")
	}
	return err
}
