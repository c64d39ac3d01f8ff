package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/sidebyside"
	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/migration/phase"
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
			sides := sidebyside.Sides(s, state)
			names := make([]string, len(sides))
			for i, side := range sides {
				names[i] = s.Sides[side].Name()
			}
			rows, differing := 0, 0
			err := sidebyside.Visit(ctx, s, state, sides, args[0], func(copies sidebyside.Copies) error {
				rows++
				if !copies.Equal() {
					differing++
				}
				if !a.json && rows == 1 {
					a.say("%s", columns(len(names), func(i int) string { return names[i] }))
				}
				return a.printCopies(names, copies)
			})
			if err != nil {
				return err
			}
			a.say("%d rows, of which %d differ", rows, differing)
			if differing > 0 {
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

func (a *App) printCopies(stores []string, copies sidebyside.Copies) error {
	shown := copies.First()
	event := shown.Event()
	if a.json {
		out := sideBySideRow{event.ID, event.Time, event.Version, shown.Key.Marker, copies.Equal(), map[string]json.RawMessage{}}
		for i, store := range stores {
			out.Stores[store] = copies.JSON(i)
		}
		return printJSON(a.Out, out)
	}
	line := eventLine(&event)
	if shown.Key.Marker {
		line = "marks as replaced: " + line
	}
	a.say("%s%s", columns(len(copies.Rows), func(i int) string {
		if state := copies.State(i); state != sidebyside.Held {
			return strings.ToUpper(state)
		}
		return sidebyside.Held
	}), line)
	for i, row := range copies.Rows {
		if row != nil && *row != *shown {
			other := row.Event()
			a.say("    in %s it is: %s", stores[i], eventLine(&other))
		}
	}
	return nil
}
