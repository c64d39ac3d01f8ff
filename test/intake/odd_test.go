//go:build linux

package intake

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gocql/gocql"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// The cases share a site, as one takes seconds to make. Each returns how many events it stored.
func TestOddInput(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	s.holdsInAll(s.nulInAUser() + s.recordsThatAreNoEvents() + s.farFuture() + s.reusedIDs() + s.largeNumbersAsIDs() +
		s.aMicrosecondApart() + s.wideLookupValues() + s.mixedSizes() + s.noOptionalFields() + s.hotUser())
}

func (s *site) nulInAUser() int {
	odd, good := event("1", `a\u0000b`, moment, ""), event("1", "a", moment, "")
	s.consume(odd, good)
	s.bothHold("a", good)
	// No argument of a command can hold a NUL, so it is the verifier's run that compares this user.
	if response := s.Trackers()[0].Get(rig.History("a\x00b").Path()); !strings.Contains(string(response.Body), odd) {
		s.T.Fatalf("the user with a NUL has %s", response)
	}
	return 2
}

func (s *site) recordsThatAreNoEvents() int {
	bad := []string{
		"", " ", "null", "17", `"text"`, "[]", `[{"user_id":"bad"}]`, "{}", `{"user_id":"bad"`, `{"user_id":"bad"} and more`,
		`{"user_id":"bad","a":1,"a":2}`, `{"user_id":{"id":1}}`, `{"user_id":"bad","time":"yesterday"}`, `{"user_id":"bad","event_version":0}`,
		"{\"user_id\":\"\xff\"}", `{"user_id":"\ud800"}`, "\x00\x01\xfe\xff", "\x1f\x8b\x08\x00",
		"\xdf\xff\xff\xff\xff", "\x81\xa1a\xdb\xff\xff\xff\xff", // msgpack that announces 4 billion members, or bytes
		strings.Repeat("\x81\xa1a", 300_000), strings.Repeat(`{"a":`, 200_000),
	}
	good := event("1", "after-bad", moment, "")
	first := s.consume(append(bad, good)...)
	s.bothHold("after-bad", good)
	letters := s.letters()
	for i, value := range bad {
		letters[first+int64(i)].refused(s.T, value, "")
	}
	return 1
}

// A TTL that ends after January 2038 is more than Cassandra takes.
func (s *site) farFuture() int {
	var events []string
	for _, year := range []int{9999, 2080, 2038} {
		events = append(events, event("1", "future", time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC), `"campaign_id":1,"click_id":"future"`))
	}
	s.consume(events...)
	s.bothHold("future", events...)
	return len(events)
}

func (s *site) reusedIDs() int {
	const attributes = `"click_id":"reused"`
	first, later, other := event("1", "ann", moment, attributes), event("1", "ann", moment.Add(time.Second), attributes), event("1", "bob", moment, attributes)
	s.consume(first, later, other)
	s.bothHold("ann", later, first)
	s.bothHold("bob", other)
	s.looksUp("reused", later, other, first)
	return 3
}

func (s *site) looksUp(click string, want ...string) {
	s.T.Helper()
	if got := s.Run("tracker lookup --json click_id " + click).Stdout; got != strings.Join(want, "\n")+"\n" {
		s.T.Fatalf("the click %.20s has %s, want %s", click, got, want)
	}
}

func (s *site) largeNumbersAsIDs() int {
	const asNumber = `{"id":%d,"user_id":"numbers","time":%d}`
	s.consume(fmt.Sprintf(asNumber, 1<<53, moment.Unix()), fmt.Sprintf(asNumber, 1<<53+1, moment.Unix()))
	s.bothHold("numbers", event("9007199254740993", "numbers", moment, ""), event("9007199254740992", "numbers", moment, ""))
	return 2
}

func (s *site) aMicrosecondApart() int {
	// The ids sort the other way, so only the times can give this order.
	later, earlier := event("a", "quick", moment.Add(2*time.Microsecond), ""), event("b", "quick", moment.Add(time.Microsecond), "")
	s.consume(later, earlier)
	s.bothHold("quick", later, earlier)
	return 2
}

// The widths lie around our column's, InnoDB's longest key, and Cassandra's.
func (s *site) wideLookupValues() int {
	widths := []int{254, 255, 256, 3073, 65536}
	var events []string
	for i, width := range widths {
		events = append(events, event("1", "wide", moment.Add(-time.Duration(i)*time.Second), `"click_id":"`+strings.Repeat("w", width)+`"`))
	}
	s.consume(events...)
	s.bothHold("wide", events...)
	for i, width := range widths {
		s.looksUp(strings.Repeat("w", width), events[i])
	}
	return len(events)
}

func (s *site) mixedSizes() int {
	sized := func(user string, bytes int) string {
		return event("1", user, moment, `"campaign_id":2,"click_id":"`+user+`","text":"`+strings.Repeat("x", bytes)+`"`)
	}
	events := []string{sized("heavy", 500<<10)}
	for i := range 60 {
		events = append(events, sized(fmt.Sprint("light-", i), 1<<10))
	}
	s.consume(events...)
	s.bothHold("heavy", events[0])
	s.bothHold("light-59", events[60])
	return len(events)
}

var tombstonesRead = regexp.MustCompile(`Read (\d+) live rows and (\d+) tombstone cells`)

func (s *site) noOptionalFields() int {
	bare := slices.Repeat([]string{`{"user_id":"bare"}`}, 3)
	s.consume(bare...)
	s.AwaitStatus("the debt to be paid", func(status rig.Status) bool { return status.Debt == 0 })
	session := s.Config.Cassandra.Connect(s.T)
	var counts []string
	testenv.Await(s.T, "the trace of a read", func() bool { // Cassandra writes it in the background
		var trace strings.Builder
		read := session.Query("SELECT * FROM " + s.Config.Cassandra.Keyspace + ".events WHERE partition = textAsBlob('bare')")
		must(s.T, read.Trace(gocql.NewTraceWriter(session, &trace)).Exec())
		counts = tombstonesRead.FindStringSubmatch(trace.String())
		return counts != nil
	})
	if counts[1] != "3" || counts[2] != "0" {
		s.T.Fatalf("Cassandra says: %s", counts[0])
	}
	return len(bare)
}

func (s *site) hotUser() int {
	const count, pageSize = 3000, 1000
	events := make([]string, count)
	for i := range events {
		events[i] = event(fmt.Sprint(i), "undefined", moment.Add(-time.Duration(i)*time.Second), "")
	}
	s.consume(events...)
	testenv.Await(s.T, "the status to name the hot user", func() bool {
		return strings.Contains(s.Run("migrator status").Stdout, `hot user "undefined"`)
	})
	s.bothHold("undefined", events...)
	for read, cursor := 0, ""; read < count; read += pageSize {
		page := s.Trackers()[0].Page(rig.History("undefined"), pageSize, cursor)
		cursor = page.Next
		if page.Code != http.StatusOK || len(page.Events) != pageSize || page.Events[0].ID != fmt.Sprint(read) {
			s.T.Fatalf("the page after %d events has %d: %s", read, len(page.Events), page.Response)
		}
	}
	return count
}
