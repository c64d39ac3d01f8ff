//go:build linux

package oldtables

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func (s site) quarantined() (lines []string) {
	s.T.Helper()
	for _, row := range rig.Lines[struct {
		Row   string `json:"row"`
		Cause string `json:"cause"`
	}](s.Run("migrator quarantine list --json")) {
		lines = append(lines, row.Row+": "+row.Cause)
	}
	return lines
}

func TestQuarantineAndTotals(t *testing.T) {
	s := newSiteWithoutLog(t)
	s.Config.Retention = "30d"
	s.east.addClicks(40)
	s.east.exec(`UPDATE clicks SET created_at = '0000-00-00' WHERE id = 1; UPDATE clicks SET created_at = '2025-00-15' WHERE id = 2;
		UPDATE clicks SET visitor = NULL WHERE id = 3; UPDATE clicks SET created_at = NOW() - INTERVAL 31 DAY WHERE id > 33`)
	s.dualWrite(onEast(clicksMapping))
	equal(t, "the totals", s.backfill(""), rig.Totals{Read: 40, Written: 30, Expired: 7, Quarantined: 3})
	rows := []string{
		`east/clicks/1: time in column created_at: "0000-00-00 00:00:00" is not on the calendar`,
		`east/clicks/2: time in column created_at: "2025-00-15 00:00:00" is not on the calendar`,
		"east/clicks/3: user_id is missing: column visitor is NULL",
	}
	equal(t, "the quarantine", s.quarantined(), rows)
	const move = "migrator phase cassandra-read --percent 10"
	equal(t, "the rows checked", s.Verify().Checked, 30)
	s.Refused(move, "migrator quarantine list", "quarantine")

	s.east.exec("UPDATE clicks SET visitor = 'found' WHERE id = 3")
	equal(t, "the repair", s.findings("--repair", 0), repaired("east/clicks/3 missing in cassandra"))
	equal(t, "the quarantine", s.quarantined(), rows[:2])
	s.Refused(move, "migrator quarantine list", "quarantine")

	s.Try("migrator quarantine accept").Exits(2).Says("--reason")
	s.Run("migrator quarantine accept --reason 'undated tests'").Says("2 rows")
	s.Verify()
	s.Run(move + " --dry-run")
	if !slices.ContainsFunc(s.History(), func(c rig.Change) bool { return c.Reason == "undated tests" }) {
		t.Fatalf("the history lacks the reason: %+v", s.History())
	}

	// What was accepted does not cover a row that goes bad later.
	s.east.exec("INSERT INTO clicks (visitor, created_at) VALUES ('', NOW())")
	s.Verify()
	s.Refused(move, "migrator quarantine list", "quarantine")
	s.east.exec("DELETE FROM clicks WHERE id IN (1, 2, 41)")
	s.Verify()
	s.Run("migrator quarantine list").Says("no rows are quarantined")
	s.Run(move)
}

func TestOddKeysUsersAndValuesAreTheSameInEveryPhase(t *testing.T) {
	s := newSite(t)
	s.east.exec(`CREATE TABLE odd (id BIGINT PRIMARY KEY, who VARCHAR(8) COLLATE utf8mb4_general_ci, at DATETIME NOT NULL DEFAULT '2025-07-01 12:00',
			seen DATETIME, price DECIMAL(38,19), doc JSON, flag TINYINT(1), note VARCHAR(8) CHARSET latin1, raw VARBINARY(4), KEY (who, at));
		INSERT INTO odd (id, who, seen) VALUES (-1, 'a', NULL), (0, 'B', '1970-01-01'), (1, 'c', '0001-01-01'), (2, 'Bob', '0000-00-00'), (3, 'bob', '2025-00-15');
		INSERT INTO odd (id, who, price, doc, flag) VALUES (4, 'bob ', 9999999999999999999.9999999999999999999, '{"b":15.0,"a":9007199254740993}', 127);
		INSERT INTO odd (id, who, note, raw) VALUES (638000000000000000, 'böb', 'é€', X'00FF')`)
	want := map[string]string{
		"a":    `east/odd/-1 {}`,
		"B":    `east/odd/0 {"seen":"1970-01-01T00:00:00Z"}`,
		"c":    `east/odd/1 {"seen":"0001-01-01T00:00:00Z"}`,
		"Bob":  `east/odd/2 {"seen":"0000-00-00 00:00:00"}`,
		"bob":  `east/odd/3 {"seen":"2025-00-15 00:00:00"}`,
		"bob ": `east/odd/4 {"doc":{"a":9007199254740993,"b":15.0},"flag":127,"price":9999999999999999999.9999999999999999999}`,
		"böb":  `east/odd/638000000000000000 {"note":"é€","raw":"AP8="}`,
	}
	s.mapTables(onEast("{name: odd, user_id: who, time: at, exclude: [id]}"))
	s.Run("migrator check").Says(`"Bob"`, `"böb"`)
	s.Run("migrator init")
	tracker := s.StartTracker("a")
	servedFrom := func(store string) {
		t.Helper()
		got := map[string]string{}
		for user := range want {
			var answer rig.Response
			testenv.Await(t, "an answer from "+store, func() bool {
				answer = tracker.Get(rig.History(user).Path())
				return answer.Store == store
			})
			var page struct {
				Events []struct {
					ID         string
					Attributes json.RawMessage
				}
			}
			must(t, json.Unmarshal(answer.Body, &page))
			for _, e := range page.Events {
				got[user] = strings.TrimSpace(fmt.Sprintf("%s %s %s", got[user], e.ID, e.Attributes))
			}
		}
		equal(t, "the events in "+store, got, want)
	}
	servedFrom("mysql")
	s.move("dual-write")
	equal(t, "the totals", s.backfill(""), rig.Totals{Read: 7, Written: 7})
	equal(t, "the rows checked", s.Verify().Checked, 7)
	servedFrom("mysql")
	s.move("cassandra-read --percent 100")
	servedFrom("cassandra")
	s.move("cassandra")
	servedFrom("cassandra")
}
