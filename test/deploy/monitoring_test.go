//go:build linux

package deploy

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

type rule struct {
	Alert, Expr string
	Annotations struct{ Summary, Runbook string }
}

func rules(t *testing.T) []rule {
	var file struct{ Groups []struct{ Rules []rule } }
	must(t, yaml.Unmarshal([]byte(read(t, "deploy/monitoring/alerts.yaml")), &file))
	return file.Groups[0].Rules
}

func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(t, json.Unmarshal([]byte(read(t, "deploy/monitoring/dashboard.json")), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	return queries
}

func TestPromtoolAcceptsTheRulesAndTheDashboard(t *testing.T) {
	t.Parallel()
	tool(t, "promtool", "check", "config", root+"/deploy/monitoring/prometheus.yaml")
	tool(t, "promtool", "test", "rules", root+"/deploy/monitoring/alerts_test.yaml")
	asRules := "groups:\n- name: dashboard\n  rules:\n"
	for i, query := range dashboardQueries(t) {
		asRules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, query)
	}
	tool(t, "promtool", "check", "rules", write(t, filepath.Join(t.TempDir(), "dashboard.yaml"), asRules))
}

func TestEveryAlertHasATestAndARunbookEntry(t *testing.T) {
	var names []string
	for _, rule := range rules(t) {
		names = append(names, rule.Alert)
		if rule.Annotations.Runbook != "docs/runbook.md#"+strings.ToLower(rule.Alert) {
			t.Errorf("%s links to %q", rule.Alert, rule.Annotations.Runbook)
		}
	}
	for what, found := range map[string][]string{
		"entries": find(t, `(?m)^### (Crossfade\w+)$`, read(t, "docs/runbook.md")),
		"tests":   find(t, `- alertname: (\w+)`, read(t, "deploy/monitoring/alerts_test.yaml")),
	} {
		if !slices.Equal(found, names) {
			t.Errorf("the %s are for %s, and the alerts are %s", what, found, names)
		}
	}
}

const metricName = `\b((?:crossfade|process)_\w+)`

var (
	sampleLine = regexp.MustCompile(`(?m)^(\w+)(\{.*\})? \S+$`)
	labelName  = regexp.MustCompile(`(\w+)=~?"`)
	grouping   = regexp.MustCompile(`by \((.*?)\)`)
)

// served holds the labels of each metric that scrapes have shown.
type served map[string][]string

func labelsIn(text string) (labels []string) {
	for _, match := range labelName.FindAllStringSubmatch(text, -1) {
		labels = append(labels, match[1])
	}
	for _, match := range grouping.FindAllStringSubmatch(text, -1) {
		labels = append(labels, strings.Split(match[1], ", ")...)
	}
	return labels
}

func (s served) add(scrape string) {
	for _, match := range sampleLine.FindAllStringSubmatch(scrape, -1) {
		s[match[1]] = append(labelsIn(match[2]), "job", "instance") // Prometheus adds these two
	}
}

// await scrapes until a line starts with each text.
func (s served) await(t *testing.T, tracker *rig.Tracker, texts ...string) {
	t.Helper()
	testenv.Await(t, fmt.Sprint("the metrics ", texts), func() bool {
		scrape := string(tracker.Get("/metrics").Body)
		s.add(scrape)
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(scrape, "\n"+text) })
	})
}

// features turns on all that has metrics of its own.
const features = `
rollups: [{name: spend, index: campaign_id, value: cost}]
alerts: {rules: [{name: overspend, rollup: spend, stat: sum, above: 500}]}
caches: [{name: campaigns, ttl: 10m}]
`

func TestEveryMetricThatIsNamedIsServed(t *testing.T) {
	t.Parallel()
	config := rig.SharedStores(t)
	config.Kafka = rig.SharedKafka(t)
	east, err := sql.Open("mysql", config.MySQL.Servers[0].DSN)
	must(t, err)
	defer east.Close()
	_, err = east.ExecContext(t.Context(), "CREATE TABLE orders (id INT PRIMARY KEY, customer INT, at DATETIME)")
	must(t, err)
	config.MySQL.Tables = []rig.Table{{Name: "orders", UserID: "customer", Time: "at", Servers: []string{"east"}}}
	site := rig.NewSite(t, config)
	text, err := yaml.Marshal(config)
	must(t, err)
	site.WriteFile("crossfade.yaml", append(text, features...))
	site.Run("migrator init")
	tracker, metrics := site.StartTracker("a"), served{}
	version := strings.Fields(site.Run("tracker --version").Stdout)
	metrics.await(t, tracker, "crossfade_kafka_joined 1", fmt.Sprintf("crossfade_build_info{goversion=%q,version=%q} 1", version[3], version[2]))

	site.Run(`curl --silent --fail ` + tracker.URL() + `/v1/events --data '{"user_id":"u","campaign_id":17,"cost":1}'`)
	metrics.await(t, tracker, "crossfade_events_written_total 1")
	if writes := find(t, `duration_seconds_count\{op="write",store="mysql"\} (\d+)`, string(tracker.Get("/metrics").Body)); writes[0] == "0" {
		t.Error("the write was not timed")
	}
	site.Run("migrator phase dual-write")
	site.Run("migrator throttle --pause")
	backfill := site.Start("migrator backfill")
	metrics.await(t, tracker, `crossfade_job_ranges_done{name="backfill",stage="copy"}`, `crossfade_store_backfilled{store="cassandra"} 0`)
	site.Try("tracker erase somebody").Exits(1)
	metrics.await(t, tracker, "crossfade_erasure_stuck 1", `crossfade_erasures_pending{awaits="removal"} 1`, "crossfade_erasure_list_hashes 1")
	site.Run("migrator status").Says("An erasure is stuck: jobs are paused", "erasures whose removal is owed: 1")
	site.Run("migrator throttle --resume")
	backfill.Wait().Exits(0)
	metrics.await(t, tracker, "crossfade_erasure_stuck 0", `crossfade_erasures_pending{awaits="removal"} 0`)
	site.Verify()
	metrics.await(t, tracker, `crossfade_store_verdict{store="cassandra",verdict="equal"} 1`, "crossfade_debt_events 0", "crossfade_rollup_lag_seconds", "crossfade_alerts_firing")
	metrics.await(t, tracker, `crossfade_follower_log_left_seconds{consumer="cassandra",server="east"}`, "crossfade_old_tables_uncovered 0")
	tracker.Stop()
	// These need two data centres, so only test/pods sees them served. It asks for them with their labels.
	for _, series := range find(t, "awaitMetric\\(.*`(crossfade_\\w+\\{.*\\})", read(t, "test/pods/*_test.go")) {
		metrics.add(series + " 1")
	}

	queries := dashboardQueries(t)
	for _, rule := range rules(t) {
		if !strings.HasPrefix(rule.Expr, "up{") {
			queries = append(queries, rule.Expr)
		}
	}
	for _, query := range slices.Concat(queries, find(t, metricName, read(t, "docs/monitoring.md"))) {
		for _, name := range find(t, metricName, query) {
			if metrics[name] == nil && (query != name || metrics[name+"_count"] == nil) { // the page names a histogram as a whole
				t.Fatalf("%s is not among %s", name, slices.Sorted(maps.Keys(metrics)))
			}
			for _, label := range labelsIn(query) {
				if !slices.Contains(metrics[name], label) {
					t.Errorf("%s has no label %s, which %s needs", name, label, query)
				}
			}
		}
	}
}
