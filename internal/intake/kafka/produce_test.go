package kafka

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

func TestEnsureTopics(t *testing.T) {
	s := newSite(t)
	if first, second := s.ensure(), s.ensure(); !slices.Equal(first, allTopics(s.config)) || len(second) != 0 {
		t.Fatalf("created %v and then %v", first, second)
	}
	source, err := s.admin.topicSettings(t.Context(), s.topic)
	s.must(err)
	dead, err := s.admin.topicSettings(t.Context(), s.config.DeadLetterTopic)
	s.must(err)
	if dead["retention.ms"] != "-1" || dead["retention.bytes"] != "-1" || messageLimit(dead) <= messageLimit(source) {
		t.Fatalf("the dead-letter topic has %v", dead)
	}
}

func TestWrittenEventsComeBackWhole(t *testing.T) {
	s, db := readySite(t, 3), newStore()
	batch := make([]events.Event, 20_000) // several batches to a partition
	for i := range batch {
		batch[i] = events.Event{ID: fmt.Sprint("e-", i), UserID: fmt.Sprint("user-", i%50), Type: "click", Version: 1, Time: time.UnixMicro(int64(i)).UTC()}
	}
	batch[0].Attributes = events.StoredAttributes(`{"a":"` + strings.Repeat("x", events.MaxAttributeBytes-8) + `"}`)
	s.partition(2)
	s.must(s.admin.Write(t.Context(), batch))
	s.start(db).awaitOffsets(int64(len(batch)))
	for _, want := range batch {
		if got := db.byID[want.ID]; got.Key() != want.Key() {
			t.Fatalf("got %v, want %v", got.Key(), want.Key())
		}
	}
}

func TestWritePartitionsAsJavaProducersDo(t *testing.T) {
	const partitions = 5
	s := readySite(t, partitions)
	theirs := clicks("a", 100)
	s.kcatPut(lines(theirs), "-X", "partitioner=murmur2")
	var ours []events.Event
	for _, m := range theirs {
		ours = append(ours, events.Event{ID: "e", UserID: string(m.key), Type: "click", Version: 1, Time: time.Now()})
	}
	s.must(s.admin.Write(t.Context(), ours))
	places := map[string][]int32{}
	for index := range int32(partitions) {
		p, held := s.partition(index)
		s.must(s.admin.scan(t.Context(), map[wire.Partition]wire.Range{p: held}, func(p wire.Partition, r *wire.Record) error {
			places[string(r.Key)] = append(places[string(r.Key)], p.Index)
			return nil
		}))
	}
	for _, m := range theirs {
		if got := places[string(m.key)]; len(got) != 2 || got[0] != got[1] {
			t.Errorf("%s went to partitions %v", m.key, got)
		}
	}
}

func TestWriteFitsASmallMessageLimit(t *testing.T) {
	s := newSite(t)
	s.create(1, map[string]string{"max.message.bytes": "2000"})
	s.put(0, clicks("a", 200)...)
	if _, held := s.partition(0); held.End != 200 {
		t.Fatalf("the topic holds %d records, want 200", held.End)
	}
	err := s.admin.produce(t.Context(), s.topic, []message{{value: make([]byte, 3000)}})
	if err == nil || !strings.Contains(err.Error(), "max.message.bytes") {
		t.Fatalf("got %v", err)
	}
}

func TestSizeCheckPassesOnlyWhatTheTopicTakes(t *testing.T) {
	s := newSite(t)
	s.create(1, map[string]string{"max.message.bytes": "2000"})
	s.partition(0)
	sized := func(bytes int) *events.Event {
		return &events.Event{ID: "e", UserID: "u", Type: "click", Version: 1, Time: time.Unix(1, 0),
			Attributes: events.StoredAttributes(`{"a":"` + strings.Repeat("x", bytes) + `"}`)}
	}
	var check func(*events.Event) error
	s.await("the limit", func() bool {
		check = s.admin.SizeCheck(t.Context())
		return check(sized(2000)) != nil
	})
	largest := 2000
	for largest > 0 && check(sized(largest)) != nil {
		largest--
	}
	s.must(s.admin.Write(t.Context(), []events.Event{*sized(largest)}))
	if s.admin.Write(t.Context(), []events.Event{*sized(largest + messageOverhead)}) == nil {
		t.Errorf("the check stops at %d bytes, well short of the topic's limit", largest)
	}
}
