//go:build linux

package rig

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/crossfade/crossfade/internal/testenv"
)

// Spend is the rollup that AuditRollup checks.
var Spend = Rollup{Name: "spend", Index: "campaign_id", Value: "cost"}

// spent is a bucket of Spend.
type spent struct{ Count, Cents int }

// spending holds the buckets of one campaign, by their start in Unix seconds.
type spending map[int64]spent

func cents(cost float64) int { return int(math.Round(100 * cost)) }

// lastVersions returns the last version of every event that is not erased. Where that is in doubt, isServed decides.
func (l *Ledger) lastVersions(isServed func(Event) bool) []Event {
	var events, doubtful []Event
	l.mu.Lock()
	for _, versions := range l.events {
		switch last := (*versions)[len(*versions)-1].Event; l.standingOf(*versions, l.acks) {
		case untouched:
			events = append(events, last)
		case inDoubt:
			doubtful = append(doubtful, last)
		case erased:
		}
	}
	l.mu.Unlock()
	return append(events, slices.DeleteFunc(doubtful, func(e Event) bool { return !isServed(e) })...)
}

// spendingOf sums events by campaign, and by step from a time on.
func spendingOf(events []Event, from time.Time, step time.Duration) map[int]spending {
	all := map[int]spending{}
	for _, last := range events {
		campaign := last.Attributes.CampaignID
		if all[campaign] == nil {
			all[campaign] = spending{}
		}
		if !last.Retracted && !last.Time.Before(from) {
			start := last.Time.Truncate(step).Unix()
			before := all[campaign][start]
			all[campaign][start] = spent{before.Count + 1, before.Cents + cents(last.Attributes.Cost)}
		}
	}
	return all
}

// AuditRollup waits until Spend agrees with the ledger: by the hour for 30 days, and by the minute for the last hours.
// Call it after StopProducing.
func (t *Traffic) AuditRollup() {
	t.site.T.Helper()
	tracker := t.site.Trackers()[0]
	tracker.AuditRollup(t.site.Ledger.lastVersions(func(event Event) bool {
		var page Page
		testenv.Await(t.site.T, "an answer for "+event.ID, func() bool {
			page = tracker.Page(event.List("click_id"), pageSize, "")
			return page.Code == http.StatusOK
		})
		return slices.ContainsFunc(page.Events, func(served Event) bool { return served.ID == event.ID })
	}))
}

// AuditRollup waits until Spend counts just these events in their campaigns.
func (t *Tracker) AuditRollup(events []Event) {
	t.site.T.Helper()
	for step, reach := range map[time.Duration]time.Duration{time.Hour: 30 * 24 * time.Hour, time.Minute: 6 * time.Hour} {
		from := time.Now().Add(-reach).Truncate(time.Hour)
		want := spendingOf(events, from, step)
		for _, campaign := range slices.Sorted(maps.Keys(want)) {
			path := fmt.Sprintf("/v1/rollups/%s/%d?from=%s&step=%.0f", Spend.Name, campaign, from.UTC().Format(time.RFC3339), step.Seconds())
			testenv.AwaitNoError(t.site.T, func() error { return t.compareRollup(path, want[campaign]) })
		}
	}
}

func (t *Tracker) compareRollup(path string, want spending) error {
	response := t.Get(path)
	if response.Code != http.StatusOK {
		return fmt.Errorf("%s gave %s", path, response)
	}
	var series struct {
		Buckets []struct {
			Time  time.Time
			Count int
			Sum   float64
		}
	}
	must(t.site.T, json.Unmarshal(response.Body, &series))
	got := spending{}
	for _, bucket := range series.Buckets {
		got[bucket.Time.Unix()] = spent{bucket.Count, cents(bucket.Sum)}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("%s differs from the ledger (-want +got):\n%s", path, diff)
	}
	return nil
}
