package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/internal/reconcile"
	"github.com/crossfade/crossfade/internal/site"
	"github.com/crossfade/crossfade/repository"
)

// sideBySideRow is one stored row. Stores holds its event in each store, or null.
type sideBySideRow struct {
	ID      string                     `json:"id"`
	Time    time.Time                  `json:"time"`
	Version int64                      `json:"event_version"`
	Marker  bool                       `json:"marker,omitempty"`
	Equal   bool                       `json:"equal"`
	Stores  map[string]json.RawMessage `json:"stores"`
}

func (a *App) verifyUserCommand() *cobra.Command {
	return &cobra.Command{
		Use: "user ID", Short: "Show one user's rows in each store, side by side", Args: exactly(1),
		Example: "  verifier user u-42",
		RunE: a.onSite((*site.Site).Open, false, func(ctx context.Context, s *site.Site, state phase.State, args []string) error {
			a.reported = true
			stores := slices.DeleteFunc(slices.Clone(s.Sides[:]), func(store repository.Store) bool { return store == nil })
			if state.Retired {
				stores = stores[len(stores)-1:]
			}
			rows, differing := 0, 0
			err := reconcile.SideBySide(ctx, stores, args[0], s.Schema(state).Cutoff(time.Now()), func(copies []*repository.Row) error {
				equal := !slices.ContainsFunc(copies, func(row *repository.Row) bool { return row == nil || !row.Intact() })
				if rows++; !equal {
					differing++
				}
				if !a.json && rows == 1 {
					a.say("%s", columns(len(stores), func(i int) string { return stores[i].Name() }))
				}
				return a.printCopies(stores, copies, equal)
			})
			if err != nil {
				return err
			}
			if a.say("%d rows, of which %d differ", rows, differing); differing > 0 {
				return negative{fmt.Errorf("the stores differ for user %q in %s", args[0], state.Position)}
			}
			return nil
		}),
	}
}

func columns(count int, cell func(int) string) (line string) {
	for i := range count {
		line += fmt.Sprintf("%-11s", cell(i))
	}
	return line
}

func (a *App) printCopies(stores []repository.Store, copies []*repository.Row, equal bool) error {
	shown := copies[slices.IndexFunc(copies, func(row *repository.Row) bool { return row != nil })]
	event := shown.Event()
	if a.json {
		out := sideBySideRow{event.ID, event.Time, event.Version, shown.Key.Marker, equal, map[string]json.RawMessage{}}
		for i, row := range copies {
			if out.Stores[stores[i].Name()] = nil; row != nil && row.Readable("") == nil {
				held := row.Event()
				out.Stores[stores[i].Name()] = held.AppendJSON(nil)
			}
		}
		return printJSON(a.Out, out)
	}
	line := eventLine(&event)
	if shown.Key.Marker {
		line = "marks as replaced: " + line
	}
	a.say("%s%s", columns(len(copies), func(i int) string {
		switch {
		case copies[i] == nil:
			return "MISSING"
		case !copies[i].Intact():
			return "ALTERED"
		default:
			return "ok"
		}
	}), line)
	for i, row := range copies {
		if row != nil && *row != *shown {
			other := row.Event()
			a.say("    in %s it is: %s", stores[i].Name(), eventLine(&other))
		}
	}
	return nil
}
