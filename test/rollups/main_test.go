//go:build linux

// Package rollups follows rollups through the commands, as real processes on real servers.
package rollups

import (
	"database/sql"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // these tests mostly wait, for leases and rounds
	rig.Main(m)
}

const day = 24 * time.Hour

// today is a midnight, so that an event's day does not depend on when a test runs.
var today = time.Now().UTC().Truncate(day)

var must = testenv.Must

// configure changes a site's config, and gives it the rollup spend.
func configure(site *rig.Site, change func(*rig.Config)) {
	site.Edit(change)
	text, err := yaml.Marshal(site.Config)
	must(site.T, err)
	site.WriteFile("crossfade.yaml", append(text, "rollups: [{name: spend, index: campaign_id, value: cost, type: click}]\n"...))
}

// oldTable is a table of clicks that an older application writes.
type oldTable struct {
	testing.TB
	db *sql.DB
}

func newOldTable(t testing.TB, config *rig.Config) oldTable {
	db, err := sql.Open("mysql", config.MySQL.Servers[0].DSN)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	config.Indexes = []rig.Index{{Name: "campaign_id", Bucket: "24h"}}
	config.MySQL.Tables = []rig.Table{{Name: "clicks", UserID: "visitor", Time: "at", TypeValue: "click", Servers: []string{"east"}}}
	table := oldTable{t, db}
	table.do(`CREATE TABLE clicks (id INT AUTO_INCREMENT PRIMARY KEY, visitor VARCHAR(9), at DATETIME, campaign_id INT, cost DECIMAL(10,2),
		KEY (visitor, at), KEY (campaign_id, at))`)
	return table
}

func (o oldTable) do(statement string, args ...any) {
	o.Helper()
	_, err := o.db.ExecContext(o.Context(), statement, args...)
	must(o, err)
}

func (o oldTable) insert(daysAgo int, cost string) {
	o.Helper()
	o.do("INSERT INTO clicks (visitor, at, campaign_id, cost) VALUES ('v', ?, 0, ?)", today.AddDate(0, 0, -daysAgo).Format(time.DateTime), cost)
}

type answer struct {
	Buckets []struct {
		Time  time.Time
		Count int
		Sum   json.Number
	} `json:"buckets"`
	FreshUntil       time.Time `json:"fresh_until"`
	RecentFreshUntil time.Time `json:"recent_fresh_until"`
}

// String lists each day as "days ago:count:sum".
func (a answer) String() string {
	var days []string
	for _, b := range a.Buckets {
		days = append(days, fmt.Sprintf("%d:%d:%s", today.Sub(b.Time)/day, b.Count, b.Sum))
	}
	return strings.Join(days, " ")
}

// ask takes the first answer for a campaign that claims to count all that has happened so far.
func ask(t testing.TB, tracker *rig.Tracker, campaign int) string {
	t.Helper()
	asked := time.Now()
	var got answer
	testenv.Await(t, "the rollup to be fresh", func() bool {
		response := tracker.Get(fmt.Sprintf("/v1/rollups/spend/%d?step=24h", campaign))
		return response.Code == http.StatusOK && json.Unmarshal(response.Body, &got) == nil && got.FreshUntil.After(asked)
	})
	return got.String()
}

func expect(t testing.TB, tracker *rig.Tracker, campaign int, want string) {
	t.Helper()
	if got := ask(t, tracker, campaign); got != want {
		t.Fatalf("campaign %d has %s, want %s", campaign, got, want)
	}
}
