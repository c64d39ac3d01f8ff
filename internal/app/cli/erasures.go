package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/erasure/eraser"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

func (a *App) erasuresCommand() *cobra.Command {
	show := &cobra.Command{
		Use: "show ID", Short: "Show an erasure's receipt: what is done, and what is owed", Args: exactly(1),
		Example: "  tracker erasures show fe70a1b2c3d45e6f7a8b",
		RunE: a.onSite((*site.Site).Open, false, func(ctx context.Context, s *site.Site, _ phase.State, args []string) error {
			receipt, err := s.Eraser().Get(ctx, args[0])
			if errors.Is(err, eraser.ErrUnknown) {
				return negative{fmt.Errorf("%w: see `tracker erasures list`", err)}
			} else if err != nil {
				return err
			}
			return report(a, receipt, func() { a.sayReceipt(receipt) })
		}),
	}
	finish := &cobra.Command{
		Use: "finish", Short: "Work until every erasure is done, where no tracker runs or to skip the rest between scans", Args: exactly(0),
		Example: "  tracker erasures finish",
		RunE: a.onSite((*site.Site).Open, false, func(ctx context.Context, s *site.Site, _ phase.State, _ []string) error {
			if err := a.eraserOf(s).Finish(ctx); err != nil {
				return err
			}
			return report(a, eraser.Summary{}, func() { a.say("every erasure is done") })
		}),
	}
	return group("erasures", "Show the receipts of erasures, or finish them", a.listErasuresCommand(), show, finish)
}

func (a *App) listErasuresCommand() *cobra.Command {
	var limit uint16
	var after string
	cmd := &cobra.Command{
		Use: "list", Short: "List the erasures, the newest first", Args: exactly(0),
		Example: "  tracker erasures list --limit 1000 --json",
		RunE: a.onSite((*site.Site).Open, false, func(ctx context.Context, s *site.Site, _ phase.State, _ []string) error {
			receipts, next, err := s.Eraser().List(ctx, after, int(limit))
			if err != nil {
				return err
			}
			page := struct {
				Erasures []eraser.Receipt `json:"erasures"`
				Next     string           `json:"next,omitempty"`
			}{append([]eraser.Receipt{}, receipts...), next}
			return report(a, page, func() { a.sayErasures(receipts, next) })
		}),
	}
	cmd.Flags().Uint16Var(&limit, "limit", 50, "the most erasures to list")
	cmd.Flags().StringVar(&after, "after", "", "begin after the erasure with this `id`")
	return cmd
}

func (a *App) sayErasures(receipts []eraser.Receipt, next string) {
	var rows [][]string
	for _, r := range receipts {
		var owed []string
		for _, outcome := range r.Owed() {
			owed = append(owed, outcome.Place)
		}
		rows = append(rows, []string{
			r.ID, r.Requested.Format(time.RFC3339), string(r.Stage), strconv.FormatInt(r.Users, 10), strconv.FormatInt(r.NotFound, 10),
			r.Actor, r.Reason, strings.Join(owed, ", "),
		})
	}
	if len(rows) == 0 {
		a.say("no erasures")
	} else {
		a.sayColumns("ID,REQUESTED,STAGE,USERS,NOT FOUND,BY,REASON,OWED", rows)
	}
	if next != "" {
		a.say("for older ones, add --after %s", next)
	}
}

var stageMeanings = map[eraser.Stage]string{
	eraser.Accepted: "its users may still be served; trackers go on with it, and so does `tracker erasures finish`",
	eraser.Hidden:   "nothing of its users is served, and the removal is not complete",
	eraser.Removed:  "trackers scan every store for leftovers next, and so does `tracker erasures finish`",
	eraser.Done:     "every store has been scanned for leftovers",
}

func (a *App) sayReceipt(r eraser.Receipt) {
	if r.Stage == eraser.Planned {
		a.say("Dry run: nothing was changed.")
	} else {
		a.say("Erasure %s is %s: %s.", r.ID, r.Stage, stageMeanings[r.Stage])
	}
	a.columns(func(row func(string, ...any)) {
		row("Users\t%d, of whom %d had nothing stored", r.Users, r.NotFound)
		row("Later events\t%s", map[bool]string{true: "dropped", false: "stored"}[r.Suppress])
		row("Requested\t%s by %s", r.Requested.Format(time.RFC3339), printable(r.Actor))
		for _, line := range [][2]string{{"Reason", r.Reason}, {"Problem", r.Problem}} {
			if line[1] != "" {
				row("%s\t%s", line[0], printable(line[1]))
			}
		}
		if !r.Done.IsZero() {
			row("Done\t%s; the scan removed %d leftovers", r.Done.Format(time.RFC3339), r.Swept)
		}
	})
	var rows [][]string
	for _, o := range r.Places {
		var notes []string
		if o.Owed {
			notes = append(notes, "owed")
		}
		if o.Unsearched {
			notes = append(notes, "did not answer the first search")
		}
		if o.Problem != "" {
			notes = append(notes, o.Problem)
		}
		rows = append(rows, []string{o.Place, strconv.FormatInt(o.Found, 10), strconv.FormatInt(o.Removed, 10), strings.Join(notes, "; ")})
	}
	for _, table := range r.OldTables {
		rows = append(rows, []string{"old table " + table.Table, strconv.FormatInt(table.Rows, 10), "0", "only its owner can delete them"})
	}
	a.say("")
	a.sayColumns("PLACE,FOUND,REMOVED,NOTE", rows)
	a.say("\nCrossfade cannot remove:")
	for _, sentence := range r.Remains {
		a.say("  - %s", sentence)
	}
}
