package kafka

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/intake/ingest"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

// Where a cluster caps every topic at one size, a record may fit its own topic and its letter no topic at all.
func TestLetterTooLargeForItsTopicIsKeptWhole(t *testing.T) {
	s, db := newSite(t), newStore()
	s.create(1, nil)
	s.must(s.admin.createTopic(t.Context(), s.config.DeadLetterTopic, 3, 1, map[string]string{"max.message.bytes": "400000"}))
	var padding strings.Builder
	for padding.Len() < 900_000 {
		padding.WriteString(rand.Text())
	}
	value := fmt.Sprintf(`{"who":"u-1","type":"click","padding":%q}`, padding.String())
	s.put(0, message{value: []byte("small")}, message{value: []byte(value)})
	s.put(0, clicks("behind", 1)...)
	s.start(db).awaitOffsets(3)

	letters := map[int64]DeadLetter{}
	for _, l := range s.letters(false) {
		letters[l.Offset] = l
	}
	if large := letters[1]; len(letters) != 2 || db.count("behind") != 1 || *large.Value != value || large.Key != nil || large.Topic != s.topic {
		t.Fatalf("%d letters, %d events, or the large letter changed", len(letters), db.count(""))
	}
	client := s.client(events.Fields{UserID: []string{"who"}})
	pipeline := ingest.New(db, client.log)
	defer pipeline.Close()
	if got, err := client.Replay(t.Context(), pipeline); err != nil || got != (ReplayResult{Replayed: 1, StillBad: 1}) {
		t.Fatalf("got %+v and %v", got, err)
	}
}

func TestPartsAreJoinedAfterAnInterruptedWriteAndAmongOthers(t *testing.T) {
	large := func(fill string) message { return message{value: []byte(strings.Repeat(fill, 2*partBytes))} }
	a, b := split(large("a")), split(large("b"))
	pending, joined := partialLetters{}, ""
	for _, m := range []message{b[2], a[0], a[1], b[0], a[0], a[1], a[2], b[1], b[2], a[0], a[1], a[2]} {
		part := &wire.Record{Key: m.key, Value: m.value}
		for _, header := range m.headers {
			part.Headers = append(part.Headers, kmsg.Header{Key: header.Key, Value: header.Value})
		}
		whole, err := pending.add(part)
		if err != nil {
			t.Fatal(err)
		}
		if whole != nil {
			joined += string(whole.Value)
		}
	}
	if joined != string(large("a").value)+string(large("b").value) {
		t.Fatalf("joined %d bytes", len(joined))
	}
}
