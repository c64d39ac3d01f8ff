package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
	"github.com/crossfade/crossfade/repository"
)

func (a *App) rollupCommand() *cobra.Command {
	var q rollup.Query
	var rebuild bool
	cmd := &cobra.Command{
		Use: "rollup [NAME [KEY]]", Short: "Show a rollup's buckets for a key, or its keys, or the rollups",
		Long: "Show a rollup's buckets for a key, oldest first. Without KEY it lists the rollup's keys, and without NAME the rollups.\n" +
			"If no tracker is running, it first brings the rollups up to date.",
		Example: "  tracker rollup spend 17 --from 2027-01-01 --step 1h --json",
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) > 2 || (len(args) > 0 && args[0] == ""):
				return fmt.Errorf("usage: %s", cmd.UseLine())
			case rebuild && len(args) == 2:
				return errors.New("--rebuild takes a whole rollup, so leave the key out")
			case q != (rollup.Query{}) && len(args) < 2:
				return errors.New("--from, --to and --step need a rollup's name and a key")
			}
			return nil
		},
		RunE: a.onSite((*site.Site).Open, false, func(ctx context.Context, s *site.Site, _ phase.State, args []string) (err error) {
			reader := s.Rollups()
			name := strings.Join(args[:min(len(args), 1)], "")
			if rebuild {
				err = reader.Rebuild(ctx, name)
			}
			if err == nil {
				err = a.catchUp(ctx, s)
			}
			switch {
			case err != nil:
			case name == "" || rebuild:
				err = a.showRollups(ctx, reader)
			case len(args) == 1:
				err = a.showKeys(ctx, reader, name)
			default:
				err = a.showBuckets(ctx, reader, name, args[1], q)
			}
			if errors.Is(err, rollup.ErrUnknown) && !s.Embedded {
				return fmt.Errorf("%w; `migrator init` records one that is new in the config", err)
			} else if errors.Is(err, rollup.ErrBuilding) || errors.Is(err, rollup.ErrFaulty) {
				return negative{err}
			}
			return err
		}),
	}
	cmd.Flags().Func("from", "the start of the range, a `time` (default a day before its end, or 500 steps if that is more)", httpapi.Time(&q.From))
	cmd.Flags().Func("to", "the end of the range, a `time` that it leaves out (default now)", httpapi.Time(&q.To))
	cmd.Flags().Func("step", "the `duration` of a bucket, a whole multiple of a tier's (default: chosen from the range)", q.SetStep)
	cmd.Flags().BoolVar(&rebuild, "rebuild", false, "build the rollup from history again, or without NAME every rollup")
	return cmd
}

// catchUp does the trackers' work if there are none.
func (a *App) catchUp(ctx context.Context, s *site.Site) error {
	if trackers, err := rollup.Trackers(ctx, s.Control); err != nil || (len(trackers) > 0 && !s.Embedded) {
		return err
	}
	notice := time.AfterFunc(2*time.Second, func() { a.log.Info("no tracker is running, so this command is bringing the rollups up to date") })
	defer notice.Stop()
	return s.WithSession(ctx, "rollup", nil, func(ctx context.Context, session *site.Session) error {
		if err := session.Rollup.MarkOldRows(ctx); err != nil {
			a.log.Warn("the rollups may lack the latest changes to the old tables", "error", err)
		}
		err := session.Rollup.NewWorker().Drain(ctx)
		if errors.Is(err, rollup.ErrSetAside) {
			a.log.Warn("the rollups are not wholly up to date", "error", err)
			return nil
		}
		return err
	})
}

func (a *App) sayFresh(fresh rollup.Freshness) {
	a.say("counts every event that was stored before %s (%.1f s ago)", fresh.Until.Format(time.RFC3339), fresh.LagSeconds)
}

func (a *App) showRollups(ctx context.Context, reader *rollup.Reader) error {
	list, err := reader.List(ctx)
	if err != nil {
		return err
	}
	return report(a, list, func() {
		if len(list.Rollups) == 0 {
			a.say("no rollups: add one to the config, and run `migrator init`")
			return
		}
		var rows [][]string
		for _, r := range list.Rollups {
			var tiers []string
			for _, t := range r.Tiers {
				tiers = append(tiers, t.Step+" for "+cmp.Or(t.Retention, "ever"))
			}
			rows = append(rows, []string{r.Name, r.Index, cmp.Or(r.Value, "1"), cmp.Or(r.Type, "any"), r.State, strings.Join(tiers, ", ")})
		}
		a.sayColumns("NAME,INDEX,VALUE,TYPE,STATE,TIERS", rows)
		a.sayFresh(list.Freshness)
		for _, r := range list.Rollups {
			for _, problem := range r.Problems {
				a.say("but %s", printable(problem))
			}
		}
	})
}

func (a *App) showKeys(ctx context.Context, reader *rollup.Reader, name string) error {
	for cursor := ""; ; {
		page, err := reader.Keys(ctx, name, cursor, repository.MaxLimit)
		if err != nil {
			return err
		}
		a.reported = true
		if cursor == "" && len(page.Series) == 0 && !a.json {
			fmt.Fprintln(a.Err, "no keys")
		}
		for _, series := range page.Series {
			if !a.json && series.Problem != "" {
				a.say("%s  %s  (%s)", series.Last.Format(time.RFC3339), printable(series.Key), printable(series.Problem))
			} else if !a.json {
				a.say("%s  %s", series.Last.Format(time.RFC3339), printable(series.Key))
			} else if err := printJSON(a.Out, series); err != nil {
				return err
			}
		}
		if page.Next == "" {
			return nil
		}
		cursor = page.Next
	}
}

func (a *App) showBuckets(ctx context.Context, reader *rollup.Reader, name, key string, q rollup.Query) error {
	r, err := reader.Buckets(ctx, name, key, q)
	if err != nil {
		return err
	}
	return report(a, r, func() {
		a.columns(func(row func(string, ...any)) {
			for i, b := range r.Buckets {
				if i == 0 {
					row("TIME\tCOUNT\tSUM\tMIN\tMAX\tAVG")
				}
				row("%s\t%d\t%s\t%s\t%s\t%s", b.Time.Format(time.RFC3339), b.Count, b.Sum, b.Min, b.Max, b.Avg)
			}
		})
		a.say("%d of the steps of %s from %s to %s have events", len(r.Buckets), r.Step, r.From.Format(time.RFC3339), r.To.Format(time.RFC3339))
		if !r.KeptFrom.IsZero() {
			a.say("the tier of %s is kept only from %s: older buckets need a step that a coarser tier divides", r.Tier, r.KeptFrom.Format(time.RFC3339))
		}
		if !r.IncompleteBefore.IsZero() {
			a.say("buckets before %s may be incomplete: they were damaged after their events had expired", r.IncompleteBefore.Format(time.RFC3339))
		}
		a.sayFresh(r.Freshness)
		if r.Problem != "" {
			a.say("%s", printable(r.Problem))
		}
	})
}

func (a *App) sayRollupVerdict(v *rollup.Verification) {
	for _, f := range v.Findings {
		outcome := ""
		if f.Repaired {
			outcome = ": repaired"
		}
		a.say("rollup %s, key %q: %s%s", f.Rollup, f.Key, printable(f.What()), outcome)
	}
	a.say("rollups: %s: %d keys checked, %d wrong, %d repaired, %d unreadable", v.Verdict, v.Keys, v.Wrong, v.Repaired, v.Unreadable)
	if len(v.Building) > 0 {
		a.say("not checked, since they are being built: %s", strings.Join(v.Building, ", "))
	}
}
