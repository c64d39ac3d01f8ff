//go:build linux

// Package intake sends odd, bad and oversized input to a real tracker that writes both stores, and checks what each holds.
package intake

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// site is in dual-write, with retention on.
type site struct {
	*rig.Site
	kafka *kafka.Client
	// end is the offset after the last record of the first partition, which takes all that the test produces.
	end int64
}

func startSite(t *testing.T) *site {
	t.Helper()
	config := rig.SharedStores(t)
	config.Kafka, config.Retention = rig.SharedKafka(t), "400d"
	transport := &kafka.Transport{}
	t.Cleanup(transport.CloseIdleConnections)
	s := &site{Site: rig.NewSite(t, config), kafka: &kafka.Client{Addr: kafka.TCP(config.Kafka.Brokers...), Transport: transport, Timeout: time.Minute}}
	s.Run("migrator init")
	s.Run("migrator phase dual-write")
	s.StartTracker("a")
	return s
}

// produce sends one batch and returns its first offset. It is compressed, so a record may be larger than the topic's limit.
func (s *site) produce(values ...string) (first int64) {
	s.T.Helper()
	records := make([]kafka.Record, len(values))
	for i, value := range values {
		records[i].Value = kafka.NewBytes([]byte(value))
	}
	response, err := s.kafka.Produce(s.T.Context(), &kafka.ProduceRequest{
		Topic: s.Config.Kafka.Topics[0], RequiredAcks: kafka.RequireAll, Compression: kafka.Zstd, Records: kafka.NewRecordReader(records...),
	})
	must(s.T, err)
	must(s.T, response.Error)
	s.end = response.BaseOffset + int64(len(values))
	return response.BaseOffset
}

func (s *site) committed() int64 {
	s.T.Helper()
	topic := s.Config.Kafka.Topics[0]
	response, err := s.kafka.OffsetFetch(s.T.Context(), &kafka.OffsetFetchRequest{GroupID: s.Config.Kafka.Group, Topics: map[string][]int{topic: {0}}})
	if err != nil || len(response.Topics[topic]) == 0 {
		return -1 // the group has no coordinator yet
	}
	return response.Topics[topic][0].CommittedOffset
}

func (s *site) awaitCommit() {
	s.T.Helper()
	testenv.Await(s.T, "the partition to move on", func() bool { return s.committed() == s.end })
}

// consume produces records, and waits until the trackers are past them.
func (s *site) consume(values ...string) (first int64) {
	s.T.Helper()
	first = s.produce(values...)
	s.awaitCommit()
	return first
}

type letter struct {
	Reason string `json:"reason"`
	Offset int64  `json:"offset"`
	Value  string `json:"value,omitzero"`
	Binary []byte `json:"value_base64,omitzero"`
}

// letters returns the dead letters by their offset.
func (s *site) letters() map[int64]letter {
	s.T.Helper()
	letters := map[int64]letter{}
	for _, l := range rig.Lines[letter](s.Run("tracker dead-letters list --json")) {
		letters[l.Offset] = l
	}
	return letters
}

// refused checks that a record became a dead letter, whole and with its reason.
func (l letter) refused(t testing.TB, value, reason string) {
	t.Helper()
	if kept := l.Value + string(l.Binary); l.Reason == "" || kept != value || !strings.Contains(l.Reason, reason) {
		t.Errorf("%.60q, of %d bytes, left a dead letter of %d bytes with the reason %q, want %q", value, len(value), len(kept), l.Reason, reason)
	}
}

// moment is a time within the retention.
var moment = time.Now().UTC().Truncate(time.Hour)

// event returns the output form, which is also valid input.
func event(id, user string, at time.Time, attributes string) string {
	layout := time.RFC3339
	if at.Nanosecond() != 0 {
		layout = "2006-01-02T15:04:05.000000Z"
	}
	return fmt.Sprintf(`{"id":"%s","user_id":"%s","time":"%s","type":"event","event_version":1,"attributes":{%s}}`, id, user, at.Format(layout), attributes)
}

// bothHold checks that a user's history is just these events, newest first, in each store. It waits for any debt to be paid.
func (s *site) bothHold(user string, want ...string) {
	s.T.Helper()
	var result rig.Result
	testenv.Await(s.T, "the stores to agree on "+user, func() bool {
		result = s.Try("verifier user --json " + user)
		return result.Code == 0 && strings.Count(result.Stdout, "\n") >= len(want)
	})
	held := map[string][]string{}
	for _, row := range rig.Lines[struct {
		Stores map[string]json.RawMessage `json:"stores"`
	}](result) {
		for store, event := range row.Stores {
			held[store] = append(held[store], string(event))
		}
	}
	if diff := cmp.Diff(map[string][]string{"mysql": want, "cassandra": want}, held); diff != "" {
		s.T.Fatalf("the events of %.20s (-want +got):\n%.2000s", user, diff)
	}
}

// holdsInAll checks that the stores are equal, lookups included, and hold no more than was expected.
func (s *site) holdsInAll(events int) {
	s.T.Helper()
	s.AwaitStatus("the debt to be paid", func(status rig.Status) bool { return status.Debt == 0 })
	if checked := s.Verify().Checked; checked != events {
		s.T.Fatalf("the stores hold %d events, want %d", checked, events)
	}
}

var must = testenv.Must
