package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/erasure/eraser"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

func (a *App) discloseCommand() *cobra.Command {
	return &cobra.Command{
		Use: "disclose USER", Short: "Write all that is held about a user as JSON Lines, for an access request or an audit", Args: exactly(1),
		Long: "Write all that is held about a user as JSON Lines, hidden copies and dead letters included. Each line names its place.\n" +
			"It exits with 2 if a place could not be searched, and with 1 while the user's erasure is not done.",
		Example: "  tracker disclose u-42 > u-42.jsonl",
		RunE: a.onSite((*site.Site).Open, false, func(ctx context.Context, s *site.Site, _ phase.State, args []string) error {
			a.reported = true
			out := bufio.NewWriter(a.Out)
			found, err := s.Eraser().Disclose(ctx, args[0], func(item eraser.Item) error { return printJSON(out, item) })
			if err = cmp.Or(out.Flush(), err); err != nil {
				return fmt.Errorf("the answer is not complete: %w", err)
			}
			fmt.Fprintf(a.Err, "searched %s\n", strings.Join(found.Searched, ", "))
			for place, count := range found.Unreadable {
				if count > 0 {
					fmt.Fprintf(a.Err, "unreadable %s that may concern this user: %d\n", place, count)
				}
			}
			if found.Unswept {
				return negative{errors.New("the user's erasure is not done, so lookups may hold more: wait for the trackers, or run `tracker erasures finish`")}
			}
			if found.Items == 0 {
				fmt.Fprintln(a.Err, "nothing is held about this user; ids are compared byte for byte")
			}
			return nil
		}),
	}
}
