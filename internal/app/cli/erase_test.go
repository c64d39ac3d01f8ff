package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
)

func TestDiscloseGivesEveryVersionUntilAnErasureIsDone(t *testing.T) {
	s := newShell(t, "indexes: [{name: campaign, field: campaign}]")
	s.file("in.jsonl", `{"user_id":"ann","id":"a","time":"2020-01-01T00:00:00Z","campaign":"<first>"}
{"user_id":"ann","id":"a","time":"2020-01-01T00:00:00Z","event_version":2,"campaign":"second"}
{"user_id":"bob","id":"b","time":"2020-01-01T00:00:00Z","campaign":"second"}`)
	s.run("tracker import in.jsonl", ExitDone)
	out := s.run("tracker disclose ann", ExitDone, `{"place":"embedded","marker":true,"event":{"id":"a","user_id":"ann"`, `"<first>"`, `"second"`)
	if strings.Count(out, `{"place"`) != 3 || strings.Contains(out, "bob") {
		t.Errorf("want two versions and a marker, got %s", out)
	}
	s.run("tracker erase ann --wait 0", ExitDone)
	s.run("tracker disclose ann", ExitRefused, "erasure is not done")
	s.run("tracker disclose bob", ExitDone, `"bob"`)
	s.run("tracker erasures finish", ExitDone)
	s.run("tracker disclose ann", ExitDone, "nothing is held")
}

func TestEraseAndItsReceipts(t *testing.T) {
	s := newShell(t, "indexes: [{name: campaign, field: campaign}]")
	s.file("in.csv", "user_id,id,time,campaign\nann,a,2020-01-01,17\nann,b,2999-01-01,17\nbob,c,2020-01-01,17\ncy,d,2020-01-01,17\n")
	s.run("tracker import in.csv", ExitDone)
	s.run("tracker erase", ExitFailed, "name users")
	s.run("tracker erase Ann --dry-run", ExitRefused, "nothing was found of 1 of 1", `"Ann"`)
	s.run("tracker erase ann --dry-run --json", ExitDone, `"stage":"dry-run"`, `"found":2,"removed":0`)
	s.file("two.csv", "cy\nbob,Bob Smith\n")
	s.run("tracker erase --file two.csv", ExitFailed, "line 2", "several columns")
	s.run("tracker erasures list", ExitDone, "no erasures")
	s.run("tracker unsuppress cy", ExitRefused, "not suppressed")

	var receipt struct{ ID string }
	out := s.run("tracker erase ann --json --wait 1m --reason asked-by-ANN", ExitDone, `"stage":"done"`, `"found":2,"removed":2`)
	testenv.Must(t, json.Unmarshal([]byte(out), &receipt))
	s.run("tracker erasures show "+receipt.ID, ExitDone, "is done", "asked-by-***", "Exports and backups")
	s.run("tracker erasures show 1", ExitRefused, "no erasure")
	s.run("migrator history", ExitDone, receipt.ID, "asked-by-***")

	s.stdin = "\ufeffuser_id\r\nbob\r\n\r\nbob\r\nnobody\r\n"
	s.run("tracker erase --file - --suppress --wait 0", ExitRefused, "is removed", "nothing was found of 1 of 2")
	s.run("tracker erasures finish", ExitDone)
	s.run("tracker erasures list --limit 1", ExitDone, "done", "--after")
	s.file("later.csv", "user_id,id,time,campaign\nbob,e,2998-01-01,17\n")
	expect := func(users ...string) {
		t.Helper()
		s.run("tracker import in.csv later.csv", ExitDone)
		if out := s.run("tracker lookup campaign 17 --json", ExitDone, users...); strings.Count(out, "\n") != len(users) {
			t.Fatalf("want one event each of %q, got %s", users, out)
		}
	}
	expect("cy")
	s.run("tracker unsuppress bob", ExitDone)
	expect("cy", "2998")
}
