//go:build linux

package e2e

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestMigration(t *testing.T) {
	takeTurn(t)
	config := rig.SharedStores(t)
	config.Kafka = rig.SharedKafka(t)
	rig.NewSite(t, config).Try("migrator status").Exits(2).Says("migrator init")
	f := startFleet(t, config)
	f.Run("migrator init").Says("nothing has changed")
	f.postThroughKafka()
	f.replayDeadLetter()

	export := "tracker export --versions all --to " + time.Now().UTC().Format(time.RFC3339Nano)
	f.Flow() // so that every event dated before that has been made up
	f.Settle()
	before := f.Run(export)
	if !slices.ContainsFunc(rig.Lines[rig.Event](before), func(e rig.Event) bool { return e.Version > 1 }) {
		t.Fatal("the export holds no correction")
	}

	f.standsAt("mysql", 0, "migrator phase dual-write")
	f.Try("migrator phase postgres").Exits(2).Says("dual-write")
	f.Refused("migrator backfill", "migrator phase dual-write", "phase")
	f.Refused("migrator phase cassandra", "migrator phase dual-write", "backfill", "verify")
	f.Run("migrator phase dual-write --json")
	f.Run("migrator phase dual-write").Says("already in dual-write")
	f.flowsFrom("mysql")

	f.standsAt("dual-write", 0, "migrator backfill")
	f.Refused("migrator phase cassandra-read --percent 10", "migrator backfill", "backfill", "verify")
	totals := f.Backfill("")
	equal(t, "the totals of a second backfill", rig.Object[rig.Totals](f.Run("migrator backfill --json")), totals)
	f.standsAt("dual-write", 0, "verifier run")
	f.Refused("migrator phase cassandra-read --percent 10", "verifier run", "verify")
	if verdict := f.Verify(); verdict.Checked < archived {
		t.Fatalf("the verifier checked %d events", verdict.Checked)
	}
	f.AwaitStatus("shadow reads", func(s rig.Status) bool { return s.Health.Compared > 0 && s.Health.Mismatched == 0 })
	resumePaging := f.beginPaging("mysql")

	f.Run("migrator phase cassandra-read --percent 10")
	f.standsAt("cassandra-read", 10, "migrator phase cassandra-read --percent 50")
	f.readsAreSplit()
	f.Flow()
	f.Run("migrator phase cassandra-read --percent 100")
	f.standsAt("cassandra-read", 100, "migrator phase cassandra")
	f.flowsFromCassandra()
	f.Refused("migrator retire", "migrator phase cassandra", "phase")

	f.Run("migrator phase cassandra")
	f.standsAt("cassandra", 100, "migrator retire")
	f.flowsFrom("cassandra")
	resumePaging("cassandra")
	equal(t, "the export from Cassandra", f.Run(export).Stdout, before.Stdout)
	f.readByCommand()
	f.Run("migrator mismatches").Says("no mismatches")
	f.Finish()
}

func (f fleet) postThroughKafka() {
	event := f.Ledger.New("poster", time.Now())
	equal(f.T, "the status of a POST", f.Trackers()[0].Post(event).Code, http.StatusAccepted)
	testenv.Await(f.T, "the posted event", func() bool { return len(f.Trackers()[1].Page(event.List(""), 1, "").Events) == 1 })
	f.Ledger.Acknowledge(event)
}

// replayDeadLetter sends an event whose user is in a field that the config does not know yet.
func (f fleet) replayDeadLetter() {
	type letter struct {
		Reason    string `json:"reason"`
		Partition int    `json:"partition"`
		Offset    int64  `json:"offset"`
		Value     string `json:"value"`
	}
	type replay struct {
		Replayed int `json:"replayed"`
		StillBad int `json:"still_bad"`
	}
	event := f.Ledger.New("visitor", time.Now())
	value := bytes.Replace(rig.JSONLines(event), []byte(`"user_id"`), []byte(`"visitor"`), 1)
	partition, offset := f.Produce(value)
	var letters []letter
	testenv.Await(f.T, "the dead letter", func() bool {
		letters = rig.Lines[letter](f.Run("tracker dead-letters list --json"))
		return len(letters) > 0
	})
	equal(f.T, "the dead letters", letters, []letter{{letters[0].Reason, partition, offset, string(value)}})
	if !strings.Contains(letters[0].Reason, "user_id") {
		f.T.Fatalf("the reason does not name the field: %s", letters[0].Reason)
	}
	equal(f.T, "a replay under the same config", rig.Object[replay](f.Run("tracker dead-letters replay --json")), replay{StillBad: 1})

	f.Edit(func(c *rig.Config) { c.Events.Fields = map[string][]string{"user_id": {"user_id", "visitor"}} })
	equal(f.T, "a replay under the new config", rig.Object[replay](f.Run("tracker dead-letters replay --json")), replay{Replayed: 1})
	f.Ledger.Acknowledge(event)
	equal(f.T, "the replayed event", rig.Lines[rig.Event](f.Run("tracker user visitor --json")), []rig.Event{event})
	equal(f.T, "the dead letters that are left", f.Run("tracker dead-letters list --json").Stdout, "")
	f.RestartTrackers()
}

// beginPaging reads the first page of a history and of a lookup, and returns a function that reads the others
// from the other tracker.
func (f fleet) beginPaging(store string) (resume func(store string)) {
	page := func(tracker int, list rig.List, cursor, store string) (page rig.Page) {
		testenv.Await(f.T, "a page", func() bool {
			page = f.Trackers()[tracker].Page(list, 7, cursor)
			return page.Code != http.StatusServiceUnavailable
		})
		equal(f.T, "the store of a page", page.Store, store)
		return page
	}
	began := f.Ledger.Mark()
	first := map[rig.List]rig.Page{}
	for _, list := range []rig.List{rig.History(rig.User(3)), {Index: "campaign_id", Value: "3"}} {
		first[list] = page(0, list, "", store)
		if first[list].Next == "" {
			f.T.Fatalf("%s has only one page", list.Path())
		}
	}
	return func(store string) {
		for list, last := range first {
			events := last.Events
			for last.Next != "" {
				last = page(1, list, last.Next, store)
				events = append(events, last.Events...)
			}
			if err := f.Ledger.Judge(list, began, events); err != nil {
				f.T.Fatalf("paging %s across a change of store: %v", list.Path(), err)
			}
		}
	}
}

// readsAreSplit checks that both trackers read the same few users from Cassandra, and the rest from MySQL.
func (f fleet) readsAreSplit() {
	testenv.Await(f.T, "about a tenth of the users to be read from Cassandra", func() bool {
		var moved [2][]int
		for i, tracker := range f.Trackers() {
			for n := range rig.Users {
				if tracker.Page(rig.History(rig.User(n)), 1, "").Store == "cassandra" {
					moved[i] = append(moved[i], n)
				}
			}
		}
		return slices.Equal(moved[0], moved[1]) && len(moved[0]) > 0 && len(moved[0]) <= rig.Users/4
	})
}

func (f fleet) readByCommand() {
	for line, list := range map[string]rig.List{
		"tracker user --json '" + rig.User(5) + "'": rig.History(rig.User(5)),
		"tracker lookup --json campaign_id 5":       {Index: "campaign_id", Value: "5"},
	} {
		began := f.Ledger.Mark()
		if err := f.Ledger.Judge(list, began, rig.Lines[rig.Event](f.Run(line))); err != nil {
			f.T.Fatalf("`%s`: %v", line, err)
		}
	}
}
