//go:build linux

package oldtables

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/cassandra"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/test/rig"
)

// findings runs the verifier, and returns one sorted line for each.
func (s site) findings(flags string, code int) (lines []string) {
	s.T.Helper()
	type finding struct {
		ID, Kind, Store string
		Repaired        bool
		NeedsPrune      bool `json:"needs_prune"`
	}
	for _, f := range rig.Object[struct {
		Findings []finding `json:"findings"`
	}](s.Try("verifier run --json " + flags).Exits(code)).Findings {
		line := fmt.Sprintf("%s %s in %s", f.ID, f.Kind, f.Store)
		if f.Repaired {
			line += ": repaired"
		} else if f.NeedsPrune {
			line += ": needs prune"
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return lines
}

func repaired(findings ...string) (lines []string) {
	for _, finding := range findings {
		lines = append(lines, finding+": repaired")
	}
	return lines
}

// keyspace changes Cassandra behind the site's back.
type keyspace struct {
	*cassandra.Store
	t testing.TB
}

func (s site) keyspace() keyspace {
	s.T.Helper()
	store, err := cassandra.Open(cassandra.Options{
		Hosts: s.Config.Cassandra.Hosts, Keyspace: s.Config.Cassandra.Keyspace, Buckets: map[string]time.Duration{"campaign_id": 24 * time.Hour},
	})
	must(s.T, err)
	s.T.Cleanup(func() { store.Close() })
	return keyspace{store, s.T}
}

var schema = driver.Schema{Indexes: []driver.Index{{Name: "click_id", Field: "click_id"}, {Name: "campaign_id", Field: "campaign_id"}}}

// click returns the entries of an old click's copy: its history, click_id and campaign_id.
func (k keyspace) click(id int) []driver.Entry {
	k.t.Helper()
	slice, err := k.Read(k.t.Context(), driver.Lookup("click_id", fmt.Sprint("old-", id)), driver.Everything(2))
	must(k.t, err)
	equal(k.t, "the copies of a click", len(slice.Rows), 1)
	return schema.Place(nil, &slice.Rows[0])
}

func (k keyspace) put(entries ...driver.Entry) {
	k.t.Helper()
	must(k.t, k.Put(k.t.Context(), driver.Batch{Entries: entries}))
}

func (k keyspace) remove(entries ...driver.Entry) {
	k.t.Helper()
	must(k.t, k.Delete(k.t.Context(), entries))
}

func (k keyspace) tamper(entry driver.Entry) {
	k.t.Helper()
	k.remove(entry)
	entry.Row = new(*entry.Row)
	entry.Type = "tampered"
	k.put(entry)
}

func strangers(id string) []driver.Entry {
	return schema.Place(nil, new(driver.NewRow(&events.Event{
		ID: id, UserID: "v1", Time: time.Now().Add(-time.Hour).Truncate(time.Second), Type: "click", Version: 1, Attributes: events.StoredAttributes(`{"campaign_id":101}`),
	})))
}

func TestDamageInEitherStoreIsFoundAndRepaired(t *testing.T) {
	s := newSite(t)
	s.east.addClicks(100)
	s.dualWrite(onEast(clicksMapping))
	var own []rig.Event
	for range 4 {
		own = append(own, s.Ledger.New("own", time.Now().Add(-time.Hour)))
	}
	s.Import(own...)
	correction := own[3]
	correction.Version, correction.Attributes.Device = 2, "corrected"
	s.WriteFile("correction.jsonl", rig.JSONLines(correction))
	s.Run("tracker import correction.jsonl")
	s.backfill("")
	before := s.Run("tracker export").Stdout

	k := s.keyspace()
	k.remove(k.click(1)...)
	k.remove(k.click(2)[2])
	k.tamper(k.click(3)[0])
	k.tamper(k.click(4)[2])
	k.put(driver.Entry{Partition: driver.Lookup("campaign_id", "999"), Row: k.click(5)[0].Row})
	k.put(strangers("orphan")[1:]...)
	k.put(strangers("stranger")...)
	history, err := k.Read(t.Context(), driver.History("own"), driver.Everything(10))
	must(t, err)
	k.remove(schema.Place(nil, &history.Rows[slices.IndexFunc(history.Rows, func(r driver.Row) bool { return r.Key.Marker })])...)
	// A key spells its id with each byte one higher, so f.3 is e-2 and hiptu is ghost.
	const lookups = "crossfade_lookups l JOIN crossfade_events e ON RIGHT(entry, LENGTH(row_key)) = row_key"
	for _, server := range []database{s.east, s.west} {
		server.exec(`DELETE l FROM ` + lookups + ` WHERE id = 'e-0' AND entry LIKE 'click_id%';
			UPDATE crossfade_events SET type = 'tampered' WHERE id = 'e-1';
			INSERT INTO crossfade_lookups SELECT REPLACE(entry, CONCAT('f.3', X'00'), CONCAT('hiptu', X'00')), l.user_id FROM ` + lookups + ` WHERE id = 'e-2';
			DELETE l, e FROM ` + lookups + ` WHERE marker`)
	}
	damage := []string{
		"e-0 missing in mysql", "e-1 altered in mysql", "e-3 stale in cassandra",
		"east/clicks/1 missing in cassandra", "east/clicks/2 missing in cassandra", "east/clicks/3 altered in cassandra",
		"east/clicks/4 altered in cassandra", "east/clicks/5 extra in cassandra", "ghost extra in mysql", "orphan extra in cassandra",
	}
	const stranger = "stranger extra in cassandra"
	equal(t, "the findings", s.findings("", 1), append(slices.Clone(damage), stranger+": needs prune"))
	const remedy = "verifier run --repair --restore to give MySQL the extra events, or --prune if they are not wanted"
	s.Refused("migrator phase cassandra-read --percent 10", remedy, "verify")

	s.Try("verifier user v3").Exits(1).Says("mysql      cassandra", "ok         ALTERED", "10 rows, of which 1 differ")
	type row struct {
		ID     string                     `json:"id"`
		Equal  bool                       `json:"equal"`
		Stores map[string]json.RawMessage `json:"stores,omitzero"`
	}
	var lacking []string
	for _, r := range rig.Lines[row](s.Try("verifier user v1 --json").Exits(1)) {
		for store, event := range r.Stores {
			if !r.Equal && string(event) == "null" {
				lacking = append(lacking, store+" lacks "+r.ID)
			}
		}
	}
	equal(t, "one user side by side", lacking, []string{"mysql lacks stranger", "cassandra lacks east/clicks/1"})

	equal(t, "the repair", s.findings("--repair", 1), append(repaired(damage...), stranger+": needs prune"))
	s.Try("migrator status").Says("Next       " + remedy)
	equal(t, "the pruning", s.findings("--repair --prune", 0), repaired(stranger))
	s.Verify()
	equal(t, "the export of MySQL", s.Run("tracker export").Stdout, before)
	s.move("cassandra")
	equal(t, "the export of Cassandra", s.Run("tracker export").Stdout, before)

	// On the way back Cassandra is the source.
	s.backfill("--reverse")
	for _, server := range []database{s.east, s.west} {
		server.exec("DELETE FROM crossfade_events WHERE id = 'e-0'")
	}
	k.tamper(k.click(6)[0])
	equal(t, "the repair on the way back", s.findings("--repair", 0), repaired("e-0 missing in mysql", "east/clicks/6 altered in cassandra"))
	s.move("mysql")
	equal(t, "the export after the round trip", s.Run("tracker export").Stdout, before)
}

func TestAnUnlistedBucketIsFoundAndRepaired(t *testing.T) {
	s := newSite(t)
	s.east.addClicks(1)
	s.dualWrite(onEast(clicksMapping))
	s.backfill("")
	session := s.Config.Cassandra.Connect(t)
	must(t, session.Query("TRUNCATE "+s.Config.Cassandra.Keyspace+".buckets").Exec())
	equal(t, "the repair", s.findings("--repair", 0), repaired("east/clicks/1 missing in cassandra"))
	k := s.keyspace()
	slice, err := k.Read(t.Context(), k.click(1)[2].Partition, driver.Everything(2))
	must(t, err)
	equal(t, "the campaign's events", len(slice.Rows), 1)
}

func TestRowsThatChangeOrVanish(t *testing.T) {
	s := newSiteWithoutLog(t)
	s.east.addClicks(50)
	s.east.exec("UPDATE clicks SET click_id = 'ab', device = 'c' WHERE id = 1")
	s.dualWrite(onEast(clicksMapping))
	s.backfill("")
	s.east.exec(`UPDATE clicks SET click_id = 'a', device = 'bc' WHERE id = 1;
		UPDATE clicks SET visitor = 'moved', created_at = created_at - INTERVAL 1 YEAR WHERE id = 2;
		DELETE FROM clicks WHERE id = 3`)
	const vanished = "east/clicks/3 extra in cassandra"
	s.Try("verifier run").Exits(1).Says("(click_id, device)", "(user_id, time)", "deleted from its table", "2 changed")
	s.keyspace().click(3)
	equal(t, "the pruning", s.findings("--repair --prune", 0), repaired("east/clicks/1 changed in cassandra", "east/clicks/2 changed in cassandra", vanished))
	s.Run("verifier kept").Says("0 rows")
	inMySQL := s.Run("tracker export --versions all").Stdout
	s.move("cassandra")
	equal(t, "the export of Cassandra", s.Run("tracker export --versions all").Stdout, inMySQL)
	s.Run("tracker lookup click_id ab").Says("no events")
}
