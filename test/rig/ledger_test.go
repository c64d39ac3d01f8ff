//go:build linux

package rig

import (
	"encoding/base64"
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
)

func TestJudge(t *testing.T) {
	ledger, now := NewLedger(), time.Now()
	old := ledger.New(User(0), now.Add(-time.Hour))
	corrected := ledger.New(User(0), now.Add(-time.Minute))
	ledger.Acknowledge(old, corrected)
	correction, _ := ledger.Correct()
	early := ledger.Mark()
	ledger.Acknowledge(correction)
	late := ledger.Mark()
	pending := ledger.New(User(0), now)
	strangers := ledger.New(User(1), now)
	altered, invented := old, old
	altered.Attributes.Cost++
	invented.ID = "invented"
	resent := corrected
	resent.Time = now

	for name, c := range map[string]struct {
		began  Mark
		answer []Event
		fault  string
	}{
		"whole":                          {late, []Event{correction, old}, ""},
		"with an event in flight":        {late, []Event{pending, correction, old}, ""},
		"before a correction's ack":      {early, []Event{corrected, old}, ""},
		"with a correction in flight":    {early, []Event{correction, old}, ""},
		"before any ack":                 {0, nil, ""},
		"missing an event":               {late, []Event{correction}, "lost"},
		"missing one that is corrected":  {early, []Event{old}, "lost"},
		"with an event twice":            {late, []Event{correction, old, old}, "doubled"},
		"with two versions":              {early, []Event{correction, corrected, old}, "doubled"},
		"with a replaced version":        {late, []Event{corrected, old}, "resurrected"},
		"with one that was sent again":   {late, []Event{resent, correction, old}, "resurrected"},
		"with other content":             {late, []Event{correction, altered}, "altered"},
		"with another user's event":      {late, []Event{strangers, correction, old}, "altered"},
		"with an event that nobody sent": {late, []Event{correction, old, invented}, "never sent"},
		"oldest first":                   {late, []Event{old, correction}, "out of order"},
	} {
		err := ledger.Judge(History(User(0)), c.began, c.answer)
		if (err == nil) != (c.fault == "") || (err != nil && !strings.Contains(err.Error(), c.fault)) {
			t.Errorf("an answer %s: got %v, want the fault %q", name, err, c.fault)
		}
	}

	ledger.MayExpire(now.Add(-30 * time.Minute))
	if err := ledger.Judge(History(User(0)), late, []Event{correction}); err != nil {
		t.Errorf("an answer without an expired event: %v", err)
	}
	if ledger.Judge(History(User(0)), late, nil) == nil {
		t.Error("retention excused the loss of a newer event")
	}
}

func TestReplacedVersionsAreExcusedOnlyForATime(t *testing.T) {
	ledger := NewLedger()
	first := ledger.New(User(0), time.Now().Add(-time.Minute))
	ledger.Acknowledge(first)
	correction, _ := ledger.Correct()
	ledger.Acknowledge(correction)
	passes := func(answer ...Event) bool { return ledger.Judge(History(User(0)), ledger.Mark(), answer) == nil }
	timeless := first
	timeless.Time = time.Now()

	ledger.MayLag(time.Hour)
	if !passes(correction, first) || passes(first) || passes(timeless, correction) {
		t.Error("the lag must excuse the replaced version, and nothing else")
	}
	ledger.MayLag(time.Nanosecond)
	if passes(correction, first) {
		t.Error("the replaced version is excused past the limit")
	}

	resent, _ := ledger.replaced()
	if !passes(timeless, correction) {
		t.Error("a version is not excused while it is sent again")
	}
	ledger.Acknowledge(resent, resent, ledger.New(User(1), time.Now()))
	if passes(timeless, correction) {
		t.Error("a version that was sent again is excused after its acknowledgement")
	}
}

func TestJudgeErasures(t *testing.T) {
	ledger := NewLedger()
	ledger.MayErase(User(0))
	old := ledger.New(User(0), time.Now().Add(-time.Hour))
	answered := ledger.Erase(User(0))
	racing := ledger.New(User(0), time.Now())
	ledger.Acknowledge(old, racing)
	early := ledger.Mark()
	answered()
	answer := ledger.Mark()
	later := ledger.New(User(0), time.Now().Add(time.Second))
	ledger.Acknowledge(later)
	late := ledger.Mark()

	for name, c := range map[string]struct {
		began  Mark
		answer []Event
		fault  string
	}{
		"whole, before the answer": {early, []Event{racing, old}, ""},
		"empty, before the answer": {early, nil, ""},
		"with an erased event":     {answer, []Event{old}, "resurrected"},
		"with an event that raced": {late, []Event{later, racing}, ""},
		"without one that raced":   {late, []Event{later}, ""},
		"without a later event":    {late, nil, "lost"},
	} {
		err := ledger.Judge(History(User(0)), c.began, c.answer)
		if (err == nil) != (c.fault == "") || (err != nil && !strings.Contains(err.Error(), c.fault)) {
			t.Errorf("an answer %s: got %v, want the fault %q", name, err, c.fault)
		}
	}

	kept, gone := JSONLines(later), JSONLines(old)
	if count, err := ledger.JudgeStored(Dump{"table": kept}); count != 1 || err != nil {
		t.Errorf("a clean dump: got %d erased events and %v", count, err)
	}
	for name, dump := range map[string]Dump{
		"nothing":         {},
		"an erased event": {"table": kept, "other": gone},
		"one in a key":    {"table": kept, "other": events.Key{ID: old.Attributes.Padding}.Append(nil)},
		"one in base64":   {"table": kept, "other": base64.StdEncoding.AppendEncode([]byte("x"), gone)},
		"that in hex":     {"table": kept, "other": hex.AppendEncode([]byte("0x"), base64.URLEncoding.AppendEncode(nil, gone))},
	} {
		if _, err := ledger.JudgeStored(dump); err == nil {
			t.Errorf("a dump with %s passed", name)
		}
	}
}
