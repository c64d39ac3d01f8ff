package kafka

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	kafkago "github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/intake/ingest"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

func TestBadRecordsBecomeDeadLettersWhole(t *testing.T) {
	s, db := readySite(t, 1), newStore()
	own := []kafkago.Header{{Key: "trace", Value: []byte("7")}, {Key: "crossfade-offset", Value: []byte("99")}}
	s.put(0,
		message{key: []byte("k"), value: []byte("not json"), headers: own},
		message{key: []byte{0xff}, value: []byte{0xc1, 0xff}},
		message{key: []byte("null")},
		message{value: []byte{}},
	)
	huge := bytes.Repeat([]byte("abcdefgh"), 1<<20) // twice what even the dead-letter topic takes uncompressed
	s.kcatPut(append([]byte("k|"), huge...), "-z", "gzip", "-X", "message.max.bytes=10000000")
	s.put(0, clicks("good", 1)...)
	member := s.start(db)
	member.awaitOffsets(6)

	letters := s.letters(false)
	if len(letters) != 5 || db.count("") != 1 || member.Status().DeadLetters != 5 {
		t.Fatalf("%d letters, %d events, %+v", len(letters), db.count(""), member.Status())
	}
	if *letters[4].Value != string(huge) {
		t.Error("the huge value changed")
	}
	for i, want := range []string{
		`"offset":0,"key":"k","value":"not json"}`,
		`"offset":1,"key_base64":"/w==","value_base64":"wf8="}`,
		`"offset":2,"key":"null"}`,
		`"offset":3,"value":""}`,
	} {
		l := letters[i]
		if l.Reason == "" || l.Topic != s.topic || time.Since(l.Time).Abs() > time.Hour {
			t.Errorf("letter %d: %+v", i, l)
		}
		l.Time = time.Time{}
		if text, err := json.Marshal(l); err != nil || !strings.HasSuffix(string(text), want) {
			t.Errorf("letter %d is %s, want it to end with %s (%v)", i, text, want, err)
		}
	}
	s.must(s.admin.eachLetter(t.Context(), func(l *letter, _ fingerprint, _ bool) error {
		if l.Offset == 0 && (len(l.Headers) != 2 || l.Headers[0].Key != "trace" || string(l.Headers[1].Value) != "99") {
			t.Errorf("the record's own headers became %v", l.Headers)
		}
		return nil
	}))
}

func TestUnreachableDeadLetterTopicHoldsOnlyThatPartition(t *testing.T) {
	s, db := newSite(t), newStore()
	s.create(2, nil)
	s.put(0, append([]message{{value: []byte("bad")}}, clicks("behind", 3)...)...)
	member := s.start(db)
	member.awaitProblem("cannot reach the dead-letter topic")
	s.put(1, clicks("free", 3)...)
	s.await("the other partition", func() bool { return db.count("free") == 3 })
	if offset := s.committed(); offset > 0 || db.count("behind") != 0 {
		t.Fatalf("committed %d, and stored %d events behind the bad record", offset, db.count("behind"))
	}
	if err := s.admin.DeadLetters(t.Context(), true, nil); !errors.Is(err, wire.ErrNoTopic) {
		t.Errorf("listing gave %v", err)
	}
	s.ensure()
	member.awaitOffsets(7)
	member.awaitNoProblem()
	if letters := s.letters(true); len(letters) != 1 || db.count("behind") != 3 {
		t.Fatalf("letters %v, %d events", letters, db.count("behind"))
	}
}

func TestReplay(t *testing.T) {
	s := readySite(t, 1)
	unmapped := message{value: []byte(`{"who":"u-1","type":"click"}`)}
	s.put(0, unmapped, unmapped, message{value: []byte("never valid")})
	deliver := func(suffix string, fields events.Fields) *store {
		db := newStore()
		member := s.start(db, func(c *Client) { c.config.Group, c.fields = s.config.Group+suffix, fields })
		member.awaitOffsets(3)
		member.stop()
		_, _ = s.admin.api.DeleteGroups(t.Context(), &kafkago.DeleteGroupsRequest{GroupIDs: []string{member.config.Group}})
		return db
	}
	deliver("-first", events.Fields{})
	deliver("-again", events.Fields{})
	if letters := s.letters(false); len(letters) != 3 {
		t.Fatalf("two deliveries show as %d letters, want 3", len(letters))
	}

	fixed := events.Fields{UserID: []string{"who"}}
	client, db := s.client(fixed), newStore()
	closed := ingest.New(db, client.log)
	closed.Close()
	if _, err := client.Replay(t.Context(), closed); !errors.Is(err, ingest.ErrClosed) || len(s.letters(false)) != 3 {
		t.Fatalf("a replay that stored nothing gave %v and left %d letters", err, len(s.letters(false)))
	}
	pipeline := ingest.New(db, client.log)
	defer pipeline.Close()
	for _, want := range []ReplayResult{{Replayed: 2, StillBad: 1}, {StillBad: 1}} {
		if got, err := client.Replay(t.Context(), pipeline); err != nil || got != want {
			t.Fatalf("got %+v and %v, want %+v", got, err, want)
		}
	}
	if open, all := s.letters(false), s.letters(true); len(open) != 1 || open[0].Offset != 2 || len(all) != 3 || !all[0].Replayed {
		t.Fatalf("open %+v, all %+v", open, all)
	}
	if direct := deliver("-fixed", fixed); len(db.byID) != 2 || !maps.Equal(direct.byID, db.byID) {
		t.Fatalf("replay gave %v, but consuming gives %v", db.byID, direct.byID)
	}
}

func TestForeignAndNewerRecordsInTheDeadLetterTopic(t *testing.T) {
	s := readySite(t, 1)
	write := func(m message) {
		s.await("the write", func() bool { return s.admin.produce(t.Context(), s.config.DeadLetterTopic, []message{m}) == nil })
	}
	write(clicks("foreign", 1)[0])
	if got, err := s.admin.Replay(t.Context(), nil); err != nil || got != (ReplayResult{StillBad: 1}) {
		t.Fatalf("got %+v and %v", got, err)
	}
	write(message{headers: []kafkago.Header{{Key: formatHeader, Value: []byte("3")}}})
	if err := s.admin.DeadLetters(t.Context(), true, nil); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Fatalf("got %v", err)
	}
}

// Later releases must read what this one wrote, and derive the same ids.
func TestStoredFormats(t *testing.T) {
	source, r := wire.TopicPartition{Topic: "events", Index: 3}, wire.Record{Offset: 42, Time: wire.RecordTime(1367515779000), Key: []byte("u"), Value: []byte(`{}`)}
	var headers []string
	for _, header := range letterFor(source, &r, errors.New("why")).headers {
		headers = append(headers, header.Key+"="+string(header.Value))
	}
	mark := (&letter{source: source, Record: r}).fingerprint()
	decoder := newDecoder(events.Fields{})
	if _, err := decoder.decode(source, &r); err != nil {
		t.Fatal(err)
	}
	got := []string{strings.Join(headers, " "), hex.EncodeToString(mark[:]), string(decoder.place), positionIn(wire.Partition{TopicID: wire.TopicID{15: 1}}, 0).log}
	want := []string{
		"crossfade-reason=why crossfade-topic=events crossfade-partition=3 crossfade-offset=42 crossfade-time=1367515779000 crossfade-format=1",
		"01bdfbb46df64c988c55b09215229d6c",
		"events/3/42",
		"crossfade:1:00000000000000000000000000000001",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}
}
