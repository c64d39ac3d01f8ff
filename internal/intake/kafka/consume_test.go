package kafka

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

type writerFunc func(context.Context, []events.Event) error

func (f writerFunc) Write(ctx context.Context, batch []events.Event) error { return f(ctx, batch) }

func TestOffsetsCommitOnlyUpToWhatIsStored(t *testing.T) {
	s, db := readySite(t, 1), newStore()
	db.block("stuck")
	first := s.start(db)
	s.put(0, clicks("early", 10)...)
	first.awaitOffsets(10)
	s.put(0, clicks("stuck", 10)...)
	s.await("a failed write", func() bool { return first.pipeline.Stats().FailedAttempts > 0 })
	s.put(0, clicks("late", 10)...)
	s.await("the later events", func() bool { return db.count("late") == 10 })
	if lag := first.Status().Lag; lag != 20 {
		t.Errorf("lag is %d, want 20", lag)
	}
	first.stop()
	if offset, letters := s.committed(), s.letters(true); offset != 10 || len(letters) != 0 {
		t.Fatalf("committed %d, want 10; dead letters %v", offset, letters)
	}

	again := newStore()
	s.start(again).awaitOffsets(30)
	if again.count("stuck") != 10 || again.count("early") != 0 {
		t.Fatalf("redelivered %d stuck and %d early events", again.count("stuck"), again.count("early"))
	}
}

func TestStoppingDrainsAndCommits(t *testing.T) {
	s := readySite(t, 1)
	s.put(0, clicks("a", 10)...)
	writing := make(chan struct{})
	member := s.start(writerFunc(func(context.Context, []events.Event) error {
		close(writing)
		time.Sleep(300 * time.Millisecond)
		return nil
	}))
	<-writing
	member.stop()
	if offset := s.committed(); offset != 10 {
		t.Fatalf("committed %d, want 10", offset)
	}
}

func TestMemberJoinsInTheMiddleOfABatch(t *testing.T) {
	s, db := readySite(t, 4), newStore()
	// Without ids of their own, these count twice unless each delivery derives the same one.
	same := message{key: []byte("u"), value: []byte(`{"type":"click"}`)}
	for index := range int32(4) {
		s.put(index, append(clicks(fmt.Sprint("stuck", index), 500), same, same)...)
	}
	first := s.start(writerFunc(func(ctx context.Context, batch []events.Event) error {
		if err := db.Write(ctx, batch); err != nil {
			return err
		}
		return context.DeadlineExceeded // stored, but never acknowledged
	}))
	s.await("a write", func() bool { return db.count("") > 0 })
	second := s.start(db)
	first.awaitPartitions(2)
	second.awaitOffsets(2 * 502)
	first.stop()
	second.awaitOffsets(4 * 502)
	if got := db.count(""); got != 4*502 {
		t.Fatalf("stored %d events, want %d", got, 4*502)
	}
}

func TestCutOffMemberLosesItsPartitionsAndReturns(t *testing.T) {
	s, db := readySite(t, 2), newStore()
	var wire link
	cutOff, other := s.start(db, wire.attach), s.start(db)
	s.await("a partition each", func() bool { return len(cutOff.Status().Partitions) == 1 && len(other.Status().Partitions) == 1 })
	wire.setDown(true)
	cutOff.awaitProblem("cannot reach Kafka")
	s.put(0, clicks("a", 5)...)
	s.put(1, clicks("b", 5)...)
	other.awaitOffsets(10)

	other.stop()
	wire.setDown(false)
	s.put(0, clicks("c", 5)...)
	cutOff.awaitOffsets(15)
	cutOff.awaitNoProblem()
	if got := db.count(""); got != 15 {
		t.Fatalf("stored %d events, want 15", got)
	}
}

func TestUnreadyMemberLeavesTheGroup(t *testing.T) {
	s := readySite(t, 2)
	first, second := s.start(newStore()), s.start(newStore())
	s.await("a partition each", func() bool { return len(first.Status().Partitions) == 1 && len(second.Status().Partitions) == 1 })
	first.unready.Store(true)
	first.awaitProblem("not ready")
	second.awaitPartitions(2)
	first.unready.Store(false)
	first.awaitPartitions(1)
}

func TestCodecsAndFormats(t *testing.T) {
	s, db := readySite(t, 1), newStore()
	codecs := []string{"none", "gzip", "snappy", "lz4", "zstd"}
	for code, codec := range codecs {
		p, before := s.partition(0)
		s.kcatPut(lines(clicks(codec, 2000)), "-z", codec, "-X", "linger.ms=60000", "-X", "batch.num.messages=500")
		response, err := s.admin.wire.Fetch(t.Context(), p, before.End, 1, nil)
		s.must(err)
		var batch kmsg.RecordBatch
		if err := batch.ReadFrom(response.RecordBatches); err != nil || int(batch.Attributes&7) != code {
			t.Fatalf("kcat did not use %s: attributes %d, error %v", codec, batch.Attributes, err)
		}
	}
	packed, err := msgpack.Marshal(map[string]any{"id": "packed", "event-time": 1367515779, "cost": 17})
	s.must(err)
	s.put(0, message{key: []byte("from-key"), value: packed})

	s.start(db).awaitOffsets(10_001)
	for _, codec := range codecs {
		if got := db.count(codec); got != 2000 {
			t.Errorf("%s: %d events, want 2000", codec, got)
		}
	}
	if e := db.byID["packed"]; e.UserID != "from-key" || e.Time.Unix() != 1367515779 || e.Attributes.JSON() != `{"cost":17}` {
		t.Errorf("msgpack gave %+v", e)
	}
	if e := db.byID["zstd-7"]; e.UserID != "user-7" || time.Since(e.Time).Abs() > time.Hour {
		t.Errorf("the key and the record's time gave %+v", e)
	}
}

func TestOnlyCommittedTransactionsAreStored(t *testing.T) {
	s, db := readySite(t, 1), newStore()
	const aborted = 512
	transactional := []string{"-z", "lz4", "-X", "transactional.id=" + s.topic, "-m", "60"}
	abort := func(prefix string, start int64, meanwhile func()) {
		producer := s.kcat(transactional...)
		input, err := producer.StdinPipe()
		s.must(err)
		s.must(producer.Start())
		// kcat reads whole KiB, and exits without aborting if a line is left over at the signal. So lines take 64 bytes.
		for _, m := range clicks(prefix, aborted) {
			_, err = fmt.Fprintf(input, "u|%-61s\n", m.value)
			s.must(err)
		}
		s.await("uncommitted records", func() bool { _, held := s.partition(0); return held.End >= start+aborted })
		meanwhile()
		s.must(producer.Process.Signal(os.Interrupt))
		input.Close()
		s.must(producer.Wait())
	}
	abort("aborted-first", 0, func() { s.put(0, clicks("plain", 5)...) })
	s.kcatPut(lines(clicks("committed", 100)), transactional...)
	member := s.start(db)
	abort("aborted-last", aborted+5+100+2, func() {})

	member.awaitOffsets(2*aborted + 5 + 100 + 3) // each transaction ends with a marker
	if db.count("committed") != 100 || db.count("plain") != 5 || db.count("") != 105 || len(s.letters(true)) != 0 {
		t.Fatalf("stored %d committed, %d plain and %d aborted events", db.count("committed"), db.count("plain"), db.count("aborted"))
	}
}

func TestMissingTopicAndAddedPartitions(t *testing.T) {
	s, db := newSite(t), newStore()
	s.config.Topics = append(s.config.Topics, s.topic+"-never")
	member := s.start(db)
	member.awaitProblem("topic " + s.topic + " does not exist")
	s.create(1, nil)
	s.put(0, clicks("a", 5)...)
	member.awaitOffsets(5)

	response, err := s.admin.api.CreatePartitions(t.Context(), &kafkago.CreatePartitionsRequest{Topics: []kafkago.TopicPartitionsConfig{{Name: s.topic, Count: 3}}})
	s.must(err)
	s.must(response.Errors[s.topic])
	s.put(2, clicks("b", 5)...)
	member.awaitOffsets(10)
	if problems := strings.Join(member.Status().Problems, "\n"); db.count("") != 10 || !strings.Contains(problems, "-never does not exist") {
		t.Fatalf("stored %d events; problems: %s", db.count(""), problems)
	}
}

func TestCompactedTopic(t *testing.T) {
	s, db := newSite(t), newStore()
	s.create(1, map[string]string{"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"})
	old := clicks("old", 10)
	s.kcatPut(lines(old[:5]), "-X", "enable.idempotence=true") // ends up as a batch with no records
	s.put(0, old[5:]...)
	s.put(0, append(clicks("new", 5), clicks("new", 10)[6:]...)...) // leaves old-5 in a batch without its tail
	p, _ := s.partition(0)
	s.await("compaction", func() bool {
		s.put(0, message{key: []byte("filler"), value: []byte(`{"id":"filler"}`)}) // rolls the segment
		time.Sleep(500 * time.Millisecond)
		response, err := s.admin.wire.Fetch(t.Context(), p, 0, wire.MaxFetchBytes, nil)
		s.must(err)
		left := 0
		_, err = new(wire.Unpacker).Unpack(response, 0, func(r *wire.Record) error {
			left += strings.Count(string(r.Value), "old-")
			return nil
		})
		return err == nil && left == 1
	})
	_, held := s.partition(0)
	s.start(db).awaitOffsets(held.End)
	if db.count("old") != 1 || db.count("new") != 9 {
		t.Fatalf("stored %d old and %d new events", db.count("old"), db.count("new"))
	}
}

// BenchmarkStalledBacklog reports the memory that a consumer holds once a stalled store has stopped it.
func BenchmarkStalledBacklog(b *testing.B) {
	const partitions = 100
	s := readySite(b, partitions)
	backlog := clicks(strings.Repeat("x", 200), 5000)
	for index := range int32(partitions) {
		s.put(index, backlog...)
	}
	for b.Loop() {
		member := s.start(writerFunc(func(ctx context.Context, _ []events.Event) error { <-ctx.Done(); return ctx.Err() }))
		s.await("a full pipeline", func() bool { return member.pipeline.Stats().PendingBytes > 22<<20 })
		time.Sleep(2 * time.Second)
		runtime.GC()
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		b.ReportMetric(float64(memory.HeapAlloc)/(1<<20), "live-MiB")
		b.ReportMetric(float64(memory.Sys)/(1<<20), "peak-MiB")
		member.stop()
	}
}
