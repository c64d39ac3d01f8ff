package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/analytics/alert"
	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

// onAlerts returns the RunE of a command that asks the site's alerts one question, for which it may need the buckets.
func onAlerts[T any](a *App, buckets bool, ask func(context.Context, *alert.Service, []string) (T, error), text func(T)) func(*cobra.Command, []string) error {
	return a.onSite((*site.Site).Open, false, func(ctx context.Context, s *site.Site, _ phase.State, args []string) error {
		if buckets {
			if err := a.catchUp(ctx, s); err != nil {
				return err
			}
		}
		result, err := ask(ctx, alert.NewService(s.Config, s.Control, s.Rollups()), args)
		if err != nil {
			return err
		}
		return report(a, result, func() { text(result) })
	})
}

func (a *App) alertsCommand() *cobra.Command {
	var f alert.Filter
	cmd := &cobra.Command{
		Use: "alerts", Short: "Show the rules, and the alerts that are firing or have ended", Args: exactly(0),
		Example: "  tracker alerts --state firing --json",
		RunE: onAlerts(a, false, func(ctx context.Context, s *alert.Service, _ []string) (alert.List, error) {
			return s.List(ctx, f)
		}, a.sayAlertList),
	}
	cmd.Flags().StringVar(&f.Rollup, "rollup", "", "only this rollup's")
	cmd.Flags().StringVar(&f.Rule, "rule", "", "only this rule's")
	cmd.Flags().StringVar(&f.Key, "key", "", "only this series'")
	cmd.Flags().StringVar(&f.State, "state", "", "only those that are firing, resolved or expired")
	cmd.Flags().IntVar(&f.Limit, "limit", 100, "show at most this many alerts")
	cmd.AddCommand(a.alertsTestCommand())
	return cmd
}

func (a *App) sayAlertList(list alert.List) {
	if len(list.Rules) == 0 {
		a.say("no rules: add them to alerts.rules in the config")
		return
	}
	var rows [][]string
	for _, r := range list.Rules {
		rows = append(rows, []string{r.Name, r.Rollup, r.Condition, fmt.Sprint(r.Firing), fmt.Sprint(r.Undelivered), bucketTime(r.Through)})
	}
	a.sayColumns("RULE,ROLLUP,CONDITION,FIRING,UNDELIVERED,JUDGED UP TO", rows)
	for _, r := range list.Rules {
		if r.Held != "" {
			a.say("%s is overdue: %s", r.Name, r.Held)
		}
		if len(r.Waiting) > 0 {
			a.say("%s waits for the keys %q, whose buckets are not right: `tracker rollup` says why", r.Name, r.Waiting)
		}
		if r.Ignored > 0 {
			a.say("%s is full, and %d more series breach it without an alert: loosen it", r.Name, r.Ignored)
		}
	}
	a.say("")
	a.sayAlerts(list.Alerts)
	if list.Total > len(list.Alerts) {
		a.say("and %d more: raise --limit", list.Total-len(list.Alerts))
	}
}

func (a *App) sayAlerts(alerts []alert.Alert) {
	if len(alerts) == 0 {
		a.say("no alerts")
		return
	}
	var rows [][]string
	for _, one := range alerts {
		rows = append(rows, []string{one.State, bucketTime(one.Time), bucketTime(one.Until), one.Rule, one.Summary})
	}
	a.sayColumns("STATE,FROM,UNTIL,RULE,SUMMARY", rows)
}

func (a *App) alertsTestCommand() *cobra.Command {
	var from, to time.Time
	cmd := &cobra.Command{
		Use: "test RULE KEY", Short: "Try a rule on a series' history, storing and sending nothing", Args: exactly(2),
		Example: "  tracker alerts test odd-cost 17 --from 2027-01-01 --to 2027-02-01",
		RunE: onAlerts(a, true, func(ctx context.Context, s *alert.Service, args []string) (alert.Trial, error) {
			return s.Try(ctx, args[0], args[1], from, to)
		}, func(t alert.Trial) {
			a.sayAlerts(t.Alerts)
			a.say("from %s to %s: %d buckets judged, %d in breach", bucketTime(t.From), bucketTime(t.To), t.Judged, t.Breaches)
			if t.Judged == 0 {
				a.say("no bucket had what the rule needs: check the key and the range, and that a baseline has enough history")
			}
		}),
	}
	timeFlag(cmd, &from, "from", "begin with the bucket of this `time` (default 1000 steps before --to)")
	timeFlag(cmd, &to, "to", "end with the last bucket before this `time` (default now)")
	return cmd
}

func (a *App) outliersCommand() *cobra.Command {
	var rollup string
	var limit int
	var at time.Time
	cmd := &cobra.Command{
		Use: "outliers", Short: "Show the series that are furthest outside their baselines", Args: exactly(0),
		Example: "  tracker outliers --rollup spend --limit 5",
		RunE: onAlerts(a, true, func(ctx context.Context, s *alert.Service, _ []string) (alert.Ranking, error) {
			return s.RankOutliers(ctx, rollup, limit, at)
		}, a.sayOutliers),
	}
	cmd.Flags().StringVar(&rollup, "rollup", "", "only this rollup's")
	cmd.Flags().IntVar(&limit, "limit", 20, "show at most this many series")
	timeFlag(cmd, &at, "at", "go by the last bucket that ends by this `time` (default now, less alerts.delay)")
	return cmd
}

func (a *App) sayOutliers(r alert.Ranking) {
	if len(r.Outliers) == 0 {
		a.say("no series is outside its baseline")
		return
	}
	var rows [][]string
	for _, o := range r.Outliers {
		rows = append(rows, []string{
			fmt.Sprintf("%.1f", o.Score), o.Rollup, o.Key, o.Stat + " per " + o.Step.String(), bucketTime(o.Time),
			alert.Number(o.Value), alert.Number(o.Low) + " to " + alert.Number(o.High),
		})
	}
	a.sayColumns("SCORE,ROLLUP,KEY,OF,BUCKET,VALUE,BASELINE", rows)
}

func bucketTime(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Format(time.RFC3339)
}
