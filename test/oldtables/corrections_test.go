//go:build linux

package oldtables

import (
	"strings"
	"testing"
)

func TestARetractedRowStaysHiddenWhenItIsUpdated(t *testing.T) {
	s := newSite(t)
	s.east.addClicks(10)
	s.dualWrite(onEast(clicksMapping))
	s.WriteFile("retraction.jsonl", []byte(`{"id":"east/clicks/1","user_id":"v1","time":"2027-01-01T00:00:00Z","event_version":2,"retracted":true}`))
	s.Run("tracker import retraction.jsonl")
	s.east.exec("UPDATE clicks SET campaign_id = 999, created_at = created_at - INTERVAL 1 HOUR WHERE id IN (1, 2)")
	expectHidden := func(store string) {
		t.Helper()
		for command, showsOther := range map[string]bool{"tracker user v1": false, "tracker lookup campaign_id 999": true, "tracker export": true} {
			shown := s.Run(command).Stdout
			if strings.Contains(strings.ReplaceAll(shown, "clicks/10", ""), "east/clicks/1") || strings.Contains(shown, "east/clicks/2") != showsOther {
				t.Fatalf("%s, from %s:\n%s", command, store, shown)
			}
		}
	}
	expectHidden("MySQL")
	s.backfill("")
	s.Run("verifier run --repair")
	s.move("cassandra")
	expectHidden("Cassandra")
}
