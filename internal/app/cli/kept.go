package cli

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/vanished"
)

// keptRow is one line of `verifier kept --json`.
type keptRow struct {
	Hidden time.Time `json:"hidden"`
	// Reason is "deleted", or "replaced" if the row's key was still in use.
	Reason string          `json:"reason"`
	Event  json.RawMessage `json:"event"`
}

func (a *App) keptCommand() *cobra.Command {
	var prune bool
	cmd := &cobra.Command{
		Use: "kept", Short: "List the copies of deleted rows, which are hidden and kept", Args: exactly(0),
		Example: "  verifier kept --json > deleted.jsonl",
	}
	cmd.Flags().BoolVar(&prune, "prune", false, "destroy all of them instead")
	cmd.RunE = a.onSite((*site.Site).Open, false, func(ctx context.Context, s *site.Site, state phase.State, _ []string) error {
		worker := s.Worker()
		if worker.Kept.Table == nil {
			return errors.New("kept rows lie in Cassandra, and the config has no cassandra section")
		}
		if prune {
			return a.pruneKept(ctx, worker.Kept)
		}
		a.reported = true
		count := 0
		err := worker.EachKept(ctx, state, func(c vanished.Copy) error {
			count++
			return a.printKept(c)
		})
		if err == nil {
			a.say("%d rows are hidden and kept", count)
		}
		return err
	})
	return cmd
}

func (a *App) printKept(c vanished.Copy) error {
	event := c.Event()
	row := keptRow{c.Hidden, "deleted", event.AppendJSON(nil)}
	if c.Replaced {
		row.Reason = "replaced"
	}
	if a.json {
		return printJSON(a.Out, row)
	}
	a.say("%s, hidden at %s: %s", row.Reason, c.Hidden.Format(time.RFC3339), eventLine(&event))
	return nil
}

func (a *App) pruneKept(ctx context.Context, kept vanished.Kept) error {
	count, err := kept.Prune(ctx)
	if err != nil {
		return err
	}
	return report(a, map[string]int{"pruned": count}, func() { a.say("destroyed %d kept rows", count) })
}
