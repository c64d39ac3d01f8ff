//go:build linux

// Package erasure proves that an erased user stays erased, with the commands as processes on real servers.
package erasure

import (
	"database/sql"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

var must = testenv.Must

// Both leave the same traces. What a search finds of the bystander, it would find of the subject.
var subject, bystander = person{"subject", 100}, person{"bystander", 200}

type site struct {
	*rig.Site
	*rig.Traffic
	cassandra *rig.Servers
	orders    *sql.DB
	began     time.Time
	// stored is where each of the bystander's texts lay before the erasure.
	stored map[string][]string
}

func TestAnErasedUserStaysErased(t *testing.T) {
	s := startSite(t)
	s.plant()
	s.cassandra.Do("nodetool flush " + s.Config.Cassandra.Keyspace) // so that the texts reach the files

	answered := s.Ledger.Erase(subject.id())
	receipt := rig.Object[rig.Receipt](s.Run(fmt.Sprintf("tracker erase '%s' --reason 'asked by %[1]s' --wait 2m --json", subject.id())))
	answered()
	if receipt.Stage != "done" {
		t.Fatalf("the erasure is %+v", receipt)
	}
	s.StopProducing()
	s.expectGone("the erasure")

	s.Trackers()[0].Stop()
	s.Rewind()
	s.Run("tracker dead-letters replay")
	s.StartTracker("a")
	s.Drain()
	s.exec("UPDATE orders SET region = 'south'") // the application still has the subject's rows
	s.Run("migrator backfill --again")
	s.Run("verifier run --repair")
	s.expectGone("replays, a backfill and a repair")

	s.move("cassandra")
	s.Run("migrator backfill --reverse")
	s.Run("verifier run")
	s.move("mysql")
	s.expectGone("the way back")

	s.move("dual-write")
	s.completeCassandra()
	s.move("cassandra")
	testenv.Await(t, "the table to count as quiet", func() bool {
		result := s.Try("migrator retire --quiet-for 1s")
		return !strings.Contains(result.Stderr, "--quiet-for is") && result.Exits(0).Code == 0
	})
	s.expectGone("retire")
	s.Audit()
	s.AuditRollup()
	s.Trackers()[0].AuditRollup(s.countedOrders())
	s.Trackers()[0].Stop()

	s.expectGoneFromFiles()
}

func startSite(t *testing.T) *site {
	s := &site{began: time.Now().UTC().Truncate(time.Second)}
	servers, hosts := rig.StartCassandra(t)
	config := rig.NewConfig(testenv.MySQL(t), hosts)
	config.Kafka = rig.SharedKafka(t)
	config.Indexes = append(config.Indexes, rig.Index{Name: "region"})
	config.Rollups = []rig.Rollup{rig.Spend}
	config.MySQL.Tables = []rig.Table{{Name: "orders", UserID: "buyer", Time: "at", TypeValue: "order", Servers: []string{"west"}, PurgedAfter: "10d"}}
	s.Site, s.cassandra = rig.NewSite(t, config), servers
	var err error
	s.orders, err = sql.Open("mysql", config.MySQL.Servers[1].DSN)
	must(t, err)
	t.Cleanup(func() { s.orders.Close() })
	s.exec(createOrders)
	s.Run("migrator init")
	s.StartTracker("a")
	s.Traffic = s.StartProducer()
	return s
}

func (s *site) exec(statement string, args ...any) {
	s.T.Helper()
	_, err := s.orders.ExecContext(s.T.Context(), statement, args...)
	must(s.T, err)
}

// move waits for the gates that open by themselves.
func (s *site) move(phase string) {
	s.T.Helper()
	testenv.Await(s.T, "the move to "+phase, func() bool {
		result := s.Try("migrator phase --json " + phase)
		isLasting := func(b rig.Blocker) bool { return b.Gate != "debt" && b.Gate != "tables" && b.Gate != "cassandra" }
		if result.Code == 1 {
			if blockers := rig.Object[rig.Failure](result).Blockers; len(blockers) > 0 && !slices.ContainsFunc(blockers, isLasting) {
				return false
			}
		}
		return result.Exits(0).Code == 0
	})
}

func (s *site) completeCassandra() {
	s.T.Helper()
	s.Run("migrator backfill")
	s.AwaitStatus("the debt to be paid, and the log to be followed", func(now rig.Status) bool { return now.Debt == 0 && len(now.Following()) > 0 })
	s.Verify()
	s.move("cassandra-read --percent 100")
}

// plant leaves the site in cassandra-read, with both persons' markers in every place.
func (s *site) plant() {
	var corrections []rig.Event
	for _, p := range []person{subject, bystander} {
		firsts, later := p.events(s.Ledger)
		corrections = append(corrections, later...)
		s.SendToOnePartition(firsts...)
		s.Produce(p.letters()[0])
		s.insertOldRows(p)
	}
	s.move("dual-write")
	s.SendToOnePartition(corrections...)
	for _, p := range []person{subject, bystander} {
		s.Produce(p.letters()[1])
	}
	s.Settle()
	s.completeCassandra()
	s.changeOldRows(subject)
	s.changeOldRows(bystander)
	s.Verify() // it waits for the follower

	s.Edit(func(c *rig.Config) {
		c.Indexes = slices.DeleteFunc(c.Indexes, func(i rig.Index) bool { return i.Name == "region" })
	})
	s.Run("migrator init").Says("dropped index region")
	s.Unwatch("region")
	s.Edit(func(c *rig.Config) { c.Events.Fields = map[string][]string{"user_id": {"user_id", "visitor"}} })
	s.RestartTrackers()

	dump := s.dump()
	s.stored = dump.Find(bystander.markers())
	planted := dump.Find(subject.markers())
	maps.Copy(planted, s.stored)
	for label, place := range map[string]string{
		"short": "cassandra/lookups", "long": "cassandra/lookups", "large": "cassandra/events", "corrected": "/crossfade_events",
		"retraction": "/crossfade_events", "letter": "dead letters", "unmapped letter": "dead letters", "old row": "cassandra/events",
		"update": "cassandra/events", "deleted": "cassandra/cells", "purged": "cassandra/events",
	} {
		for _, p := range []person{subject, bystander} {
			places := planted[p.found(label)]
			if !slices.ContainsFunc(places, func(name string) bool { return strings.HasSuffix(name, place) }) {
				s.T.Fatalf("%s lies in %v, want it in %s", p.marker(label), places, place)
			}
		}
	}
}

// found returns a marker as a search gives it.
func (p person) found(label string) string { return strings.TrimSuffix(p.marker(label), "]") }

func (s *site) dump() rig.Dump { return s.Dump(func(table string) bool { return table == "orders" }) }

// expectGone searches every answer and every row.
func (s *site) expectGone(after string) {
	s.T.Helper()
	answers := s.answers()
	s.expectNone(subject.anything(), answers, "answers after "+after)
	shown := answers.Find(bystander.markers())
	for _, label := range []string{"short", "long", "large", "correction", "retracted", "letter", "old row", "update", "new time", "new lookups", "deleted"} {
		if shown[bystander.found(label)] == nil {
			s.T.Errorf("after %s, no answer has %s", after, bystander.marker(label))
		}
	}

	rows := s.dump()
	s.expectNone(subject.anything(), rows, "rows after "+after)
	stored := rows.Find(bystander.markers())
	for text, places := range s.stored {
		if lost := slices.DeleteFunc(slices.Clone(places), func(place string) bool { return slices.Contains(stored[text], place) }); len(lost) > 0 {
			s.T.Errorf("after %s, %s has gone from %v", after, text, lost)
		}
	}
}

// answers asks for all that the two persons were ever in.
func (s *site) answers() rig.Dump {
	s.T.Helper()
	lists := []rig.List{rig.History(subject.id()), rig.History(bystander.id()), rig.History("heir"), {Index: "click_id", Value: "other"}}
	for _, label := range []string{"short", "long", "large", "corrected", "redated", "retracted", "old row", "updated", "deleted", "purged"} {
		lists = append(lists, rig.List{Index: "click_id", Value: subject.click(label)})
	}
	for campaign := range 18 {
		lists = append(lists, rig.List{Index: "campaign_id", Value: fmt.Sprint(campaign)})
	}
	lists = append(lists, rig.List{Index: "campaign_id", Value: fmt.Sprint(oldCampaign)}, rig.List{Index: "campaign_id", Value: fmt.Sprint(oldCampaign + 1)})
	answers := rig.Dump{}
	for _, list := range lists {
		testenv.Await(s.T, "a whole answer to "+list.Path(), func() bool {
			page := s.Trackers()[0].Page(list, 1000, "")
			answers[list.Path()] = page.Body
			return page.Code == http.StatusOK && page.Next == ""
		})
	}
	for _, line := range []string{
		"tracker export --versions all", "tracker dead-letters list --json", "tracker erasures list --json", "verifier kept --json",
		"migrator history --json", "migrator mismatches --json",
	} {
		result := s.Try(line)
		if result.Code != 0 {
			result.Exits(0)
		}
		answers[line] = []byte(result.Stdout + result.Stderr)
	}
	return answers
}

func (s *site) expectNone(pattern *regexp.Regexp, dump rig.Dump, what string) {
	s.T.Helper()
	if found := dump.Find(pattern); len(found) > 0 {
		s.T.Errorf("the %s have:\n%s", what, cmp.Diff(map[string][]string{}, found))
	}
}

// expectGoneFromFiles compacts twice. The first time keeps every tombstone, as Cassandra does for gc_grace_seconds.
func (s *site) expectGoneFromFiles() {
	keyspace := s.Config.Cassandra.Keyspace
	compact := func() rig.Dump {
		s.cassandra.Do("nodetool compact " + keyspace)
		return rig.Dump{"sstabledump": s.cassandra.Do("sstabledump " + keyspace)}
	}
	s.cassandra.Do("nodetool flush " + keyspace)
	files := compact()
	s.expectNone(subject.markers(), files, "compacted files")
	found := files.Find(bystander.markers())
	for text, places := range s.stored {
		if found[text] == nil && slices.ContainsFunc(places, func(place string) bool { return strings.HasPrefix(place, "cassandra/") }) {
			s.T.Errorf("the files lack %s, and have %v", text, slices.Sorted(maps.Keys(found)))
		}
	}
	if former := bystander.found("updated"); found[former] == nil || s.stored[former] != nil {
		s.T.Errorf("%s is in the files %v and the rows %v, want it only in a tombstone", former, found[former], s.stored[former])
	}

	session := s.Config.Cassandra.Connect(s.T)
	for _, table := range []string{"events", "lookups", "buckets", "cells"} {
		must(s.T, session.Query(fmt.Sprintf("ALTER TABLE %s.%s WITH gc_grace_seconds = 0", keyspace, table)).Exec())
	}
	s.expectNone(subject.anything(), compact(), "files without tombstones")
}
