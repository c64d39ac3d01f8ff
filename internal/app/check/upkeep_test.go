package check

import (
	"fmt"
	"strings"
	"testing"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/internal/config"
)

// expectWarning wants one warning that holds the text, or none if that is empty.
func expectWarning(t *testing.T, n notes, text string) {
	t.Helper()
	var warnings []string
	for _, f := range n.findings {
		if f.Level != OK {
			warnings = append(warnings, fmt.Sprint(f))
		}
	}
	if len(warnings) != min(len(text), 1) || !strings.Contains(strings.Join(warnings, ""), text) {
		t.Errorf("want %q, got %q", text, warnings)
	}
}

// The test servers are single nodes, so these states of a cluster are described and not made.
func TestUpkeep(t *testing.T) {
	for _, c := range []struct {
		upkeep
		warning string
	}{
		{upkeep{}, ""},
		{upkeep{statuses: map[string]string{"a": "NORMAL", "b": "LEFT"}, repaired: new(true), snapshot: new(time.Now()), mebibytes: map[string]int64{"lookups": 90}}, ""},
		{upkeep{statuses: map[string]string{"a": "NORMAL", "b": "BOOT"}}, "b is joining"},
		{upkeep{hinted: []string{"b"}}, "missed writes"},
		{upkeep{repaired: new(false)}, "nodetool repair"},
		{upkeep{snapshot: new(time.Now().Add(-8 * 24 * time.Hour))}, "nodetool snapshot"},
		{upkeep{snapshot: new(time.Time{}), incrementalBackups: true}, ""},
		{upkeep{mebibytes: map[string]int64{"lookups": 300}}, "narrower bucket"},
		{upkeep{mebibytes: map[string]int64{"events": 300}}, "history takes about 300 MiB"},
	} {
		k := keyspace{Cassandra: &config.Cassandra{Keyspace: "k"}, copies: 3, grace: 240 * time.Hour}
		for _, judge := range []func(upkeep){k.checkRing, k.checkRepair, k.checkBackup, k.checkSizes} {
			judge(c.upkeep)
		}
		expectWarning(t, k.notes, c.warning)
	}
}

func TestAReplicatedTopic(t *testing.T) {
	brokers := make([]kafkago.Broker, 3)
	for _, c := range []struct {
		inSync           int
		minimum, warning string
	}{{3, "2", ""}, {2, "2", "out of sync"}, {3, "1", "only one broker"}} {
		var n notes
		described := kafkago.Topic{Name: "events", Partitions: []kafkago.Partition{{Replicas: brokers, Isr: brokers[:c.inSync]}}}
		topic{described, map[string]string{"min.insync.replicas": c.minimum, "retention.ms": "-1"}}.check(&n)
		expectWarning(t, n, c.warning)
	}
}
