//go:build linux

// Package overload runs the commands over slow links and under heavy reads, on real servers.
package overload

import (
	"flag"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

var full = flag.Bool("full", false, "try every slow link, which takes minutes")

func TestMain(m *testing.M) { rig.Main(m) }

var must = testenv.Must

// records returns events of about size bytes each, in one campaign.
func records(user string, count, size int) (list []rig.Event) {
	for i := range count {
		list = append(list, rig.Event{
			ID: fmt.Sprint(i), UserID: user, Time: time.Unix(1_790_000_000+int64(i), 0).UTC(), Type: "click", Version: 1,
			Attributes: rig.Attributes{ClickID: fmt.Sprint(user, i), CampaignID: 1, Device: strings.Repeat("x", size)},
		})
	}
	return list
}

func importAll(s *rig.Site, list []rig.Event) {
	s.T.Helper()
	s.WriteFile("events.jsonl", rig.JSONLines(list...))
	s.Run("tracker import events.jsonl")
}

// The body takes longer than an attempt at a write may, and longer than a POST waits for a store that does nothing.
func TestPostOverASlowLink(t *testing.T) {
	t.Parallel()
	const count = 1400
	config, l := rig.SharedStores(t), newLink(t)
	l.toMySQL(config.MySQL.Servers)
	s := rig.NewSite(t, config)
	s.Run("migrator init")
	tracker := s.StartTracker("a")
	l.limit(100_000)
	if answer := tracker.Post(records("u", count, 1000)...); answer.Code != http.StatusOK {
		t.Fatal(answer)
	}
	l.limit(rate.Inf)
	if page := tracker.Page(rig.History("u"), 2*count, ""); len(page.Events) != count {
		t.Fatalf("%d of %d events are stored: %s", len(page.Events), count, page.Response)
	}
}

// Each step moves 20 seconds' worth of the link or more.
func TestMigrationOverASlowLink(t *testing.T) {
	if !*full {
		t.Skip("needs -full")
	}
	testenv.Timeout = 10 * time.Minute
	for _, store := range []string{"mysql", "cassandra"} {
		for _, speed := range []int{1_000_000, 100_000} {
			for _, size := range []int{200, 900_000} {
				t.Run(fmt.Sprintf("%s,rate=%d,size=%d", store, speed, size), func(t *testing.T) {
					t.Parallel()
					config, l := rig.SharedStores(t), newLink(t)
					count := 20 * speed / (size + 600)
					if store == "mysql" {
						l.toMySQL(config.MySQL.Servers)
					} else {
						config.Cassandra.Hosts = []string{l.to(config.Cassandra.Hosts[0])}
						count /= 2 // it holds a copy for each lookup
					}
					migrate(rig.NewSite(t, config), l, speed, max(count, 2), size)
				})
			}
		}
	}
}

func migrate(s *rig.Site, l *link, speed, count, size int) {
	step := func(name string, run func()) {
		start, before := time.Now(), l.carried.Load()
		run()
		s.T.Logf("%s: %d kB crossed the link in %.0f s", name, (l.carried.Load()-before)/1000, time.Since(start).Seconds())
	}
	s.Run("migrator init")
	l.limit(rate.Limit(speed))
	step("import", func() { importAll(s, records("before", count, size)) })
	s.Run("migrator phase dual-write")
	s.StartTracker("a")
	step("backfill", func() { s.Run("migrator backfill") })
	step("dual-write and its debt", func() {
		importAll(s, records("during", count, size))
		s.AwaitStatus("the debt to be paid", func(status rig.Status) bool { return status.Debt == 0 })
	})
	step("verification", func() {
		if checked := s.Verify().Checked; checked != 2*count {
			s.T.Fatalf("the stores hold %d events, want %d", checked, 2*count)
		}
	})
	l.limit(rate.Inf)
	s.Run("migrator phase cassandra")
	l.limit(rate.Limit(speed))
	step("import in the phase cassandra", func() { importAll(s, records("after", count, size)) })
}
