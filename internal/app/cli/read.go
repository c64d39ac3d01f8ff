package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/serving/export"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
)

// queryFlags adds the flags that narrow a read.
func queryFlags(cmd *cobra.Command, q *repository.Query) {
	timeFlag(cmd, &q.From, "from", "only events at or after this `time`")
	timeFlag(cmd, &q.To, "to", "only events before this `time`")
	cmd.Flags().StringVar(&q.Type, "type", "", "only events of this type")
	cmd.Flags().Func("versions", "`latest` (the default), or all to show replaced and retracted versions too", func(text string) error {
		q.AllVersions = text == "all"
		if !q.AllVersions && text != "latest" {
			return errors.New("must be latest or all")
		}
		return nil
	})
}

func (a *App) userCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "user ID", Short: "Show a user's events, newest first", Args: exactly(1), Example: "  tracker user u-42 --from 2027-01-01 --json"}
	return a.pagedCommand(cmd, func(ctx context.Context, r *repository.Repository, args []string, q repository.Query) (repository.Page, error) {
		return r.History(ctx, args[0], q)
	})
}

func (a *App) lookupCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "lookup INDEX VALUE", Short: "Show the events with a value, newest first", Args: exactly(2), Example: "  tracker lookup campaign_id 17 --limit 20"}
	return a.pagedCommand(cmd, func(ctx context.Context, r *repository.Repository, args []string, q repository.Query) (repository.Page, error) {
		return r.Lookup(ctx, args[0], args[1], q)
	})
}

type pageFunc func(ctx context.Context, r *repository.Repository, args []string, q repository.Query) (repository.Page, error)

func (a *App) pagedCommand(cmd *cobra.Command, read pageFunc) *cobra.Command {
	const pageSize = 5000
	var q repository.Query
	var limit uint
	queryFlags(cmd, &q)
	cmd.Flags().UintVar(&limit, "limit", 0, "stop after this many events (default all)")
	cmd.RunE = a.onSite((*site.Site).Open, false, func(ctx context.Context, s *site.Site, state phase.State, args []string) error {
		a.reported = true // a failure must not look like one more event
		stale := s.StaleTables(ctx, state)
		return s.WithSession(ctx, cmd.Name(), nil, func(ctx context.Context, session *site.Session) error {
			if len(stale) > 0 && !session.AvoidCassandra() {
				a.warnOfStale(stale)
			}
			out := bufio.NewWriter(a.Out)
			for shown := uint(0); ; {
				q.Limit = pageSize
				if limit > 0 {
					q.Limit = int(min(limit-shown, pageSize))
				}
				page, err := read(ctx, session.Repository, args, q)
				if err != nil {
					return err
				}
				for i := range page.Events {
					a.printEvent(out, &page.Events[i])
				}
				if err := out.Flush(); err != nil {
					return err
				}
				shown += uint(len(page.Events))
				q.Cursor = page.Next
				if page.Next == "" || (limit > 0 && shown == limit) {
					if shown == 0 && !a.json {
						fmt.Fprintln(a.Err, "no events")
					}
					return nil
				}
			}
		})
	})
	return cmd
}

func (a *App) warnOfStale(stale []phase.Blocker) {
	for _, tables := range stale {
		fmt.Fprintf(a.Err, "warning: Cassandra may lack changes: %s\nnext: %s\n", tables.Reason, tables.Next)
	}
}

// printEvent leaves errors to out's Flush.
func (a *App) printEvent(out *bufio.Writer, e *events.Event) {
	if a.json {
		_, _ = out.Write(append(e.AppendJSON(out.AvailableBuffer()), '\n'))
		return
	}
	fmt.Fprintln(out, eventLine(e))
}

func eventLine(e *events.Event) string {
	version := fmt.Sprint("v", e.Version)
	if e.Retracted {
		version += " retracted"
	}
	return printable(strings.Join([]string{e.Time.Format("2006-01-02T15:04:05.000000Z"), e.UserID, e.Type, e.ID, version, e.Attributes.JSON()}, "  "))
}

func (a *App) exportCommand() *cobra.Command {
	var q repository.Query
	cmd := &cobra.Command{
		Use: "export", Short: "Write every event as JSON Lines, by user and newest first", Args: exactly(0),
		Example: "  tracker export --versions all | gzip > backup.jsonl.gz",
		RunE: a.onSite((*site.Site).Open, false, func(ctx context.Context, s *site.Site, state phase.State, _ []string) error {
			a.reported = true
			if state.Authority() == composite.New {
				a.warnOfStale(s.StaleTables(ctx, state))
			}
			if err := export.Write(ctx, a.Out, s.Sides[state.Authority()], s.Control.Notes(state), s.Schema(state), q); err != nil {
				return fmt.Errorf("the export is not complete: %w", err)
			}
			return nil
		}),
	}
	queryFlags(cmd, &q)
	return cmd
}
