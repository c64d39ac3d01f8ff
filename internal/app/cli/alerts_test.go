package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestAlertsOnImportedHistory(t *testing.T) {
	programs["watch"] = func(a *App) *cobra.Command { return group("tracker", "", a.alertsCommand(), a.outliersCommand()) }
	defer delete(programs, "watch")
	s := newShell(t, `
indexes: [{name: campaign}]
rollups: [{name: spend, index: campaign, value: cost, tiers: [{step: 1h}]}]
alerts: {rules: [{name: odd, rollup: spend, baseline: true}]}`)
	var rows strings.Builder
	for hour := range 72 {
		cost := 100
		if hour == 60 {
			cost = 130
		}
		for _, campaign := range []string{"17", `\u001b[2J`} {
			fmt.Fprintf(&rows, `{"user_id":"u","time":"2020-01-%02dT%02d:30:00Z","campaign":"%s","cost":%d}`+"\n", 1+hour/24, hour%24, campaign, cost)
		}
	}
	s.file("clicks.jsonl", rows.String())
	s.run("tracker import clicks.jsonl", ExitDone)

	const days = " --from 2020-01-01 --to 2020-01-04"
	s.run("watch alerts test odd 17"+days, ExitDone, "resolved  2020-01-03T12:00:00Z  2020-01-03T13:00:00Z", "is 130, outside 97 to 103", "1 in breach")
	s.run("watch alerts test odd 17 --json"+days, ExitDone, `"breaches":1`, `"value":130,"low":97,"high":103`)
	s.run("watch alerts test odd 18"+days, ExitDone, "check the key")
	s.run("watch alerts test even 17", ExitFailed, `no alert rule "even": the config has odd`)
	s.run("watch outliers --at 2020-01-03T13:00", ExitDone, "10.0", `\x1b[2J`, "97 to 103")
	s.run("watch outliers --json", ExitDone, `"outliers":[]`)
	s.run("watch alerts", ExitDone, "avg per 1h is outside its baseline", "no tracker has judged it", "no alerts")
	s.run("watch alerts --json", ExitDone, `{"alerts":[],"total":0,"rules":[{"name":"odd"`)
}
