//go:build linux

package formats

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"io/fs"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// TestCurrentFolder renews the folder if asked. It is not parallel, so the other tests wait, and then record their answers.
func TestCurrentFolder(t *testing.T) {
	if renewing {
		t.Run("embedded", renewEmbedded)
		t.Run("features", renewFeatures)
		t.Run("servers", renewServers)
		t.Run("following", renewFollowing)
		t.Run("dead letters", renewDeadLetters)
		t.Run("erasures", renewErasures)
	}
	must(t, filepath.Walk(string(current), func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Size() > 64<<10 {
			t.Errorf("%s takes %d bytes, which is too much to review", path, info.Size())
		}
		return err
	}))
}

func renewEmbedded(t *testing.T) {
	site := current.newSite(t, rig.Config{})
	site.Run("tracker import events.jsonl no-ids.csv")
	saveEmbedded(t, site, "embedded/store.gz")
	current.writeBytes(t, "cursor.txt", []byte(site.StartTracker("a").Page(rig.History("ann"), 1, "").Next+"\n"))
}

func saveEmbedded(t *testing.T, site *rig.Site, name string) {
	actor := site.History()[0].Actor // names this machine, and can be blanked in place as pages have no checksum
	file := strings.ReplaceAll(site.Try("cat "+embeddedFile).Stdout, actor, strings.Repeat("x", len(actor)))
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err := io.WriteString(packer, file)
	must(t, err)
	must(t, packer.Close())
	current.writeBytes(t, name, packed.Bytes())
}

func renewServers(t *testing.T) {
	config := rig.SharedStores(t)
	site := current.newSite(t, config)
	east := openMySQL(t, config.MySQL.Servers[0])
	execute(t, east, "CREATE TABLE clicks (shop VARCHAR(600), n INT, visitor VARCHAR(20), at DATETIME, cost DECIMAL(4,2), PRIMARY KEY (shop, n))")
	execute(t, east, `INSERT INTO clicks VALUES ('a/5%', 7, 'old', '2020-01-01 10:00', 0.30), (REPEAT('k', 600), 8, 'old', '2020-01-02 10:00', NULL),
		('b', 9, NULL, '2020-01-03 10:00', 1)`)
	current.mapOldTable(site, "crossfade.yaml", site.Config)
	site.Run("migrator init")
	site.Run("tracker import events.jsonl no-ids.csv")
	site.Run("migrator phase dual-write --reason 'the fixture'")
	site.Try("migrator backfill --servers east")

	cutOff := site.Config
	cutOff.Cassandra.Hosts = []string{closedPort(t)}
	current.mapOldTable(site, "cut-off.yaml", cutOff)
	site.WriteFile("owed.jsonl", []byte(`{"id":"owed","user_id":"dee","time":"2026-03-01T00:00:00Z","campaign_id":17}`))
	site.Run("tracker import --config cut-off.yaml owed.jsonl")
	site.Try("timeout --foreground -s INT 8 verifier run --rate 2 --workers 1")

	save := func(name, dump string) {
		anonymous := strings.NewReplacer(config.Cassandra.Keyspace, keyspaceInDumps, site.History()[0].Actor, "operator@host")
		current.writeBytes(t, name, []byte(shorten(anonymous.Replace(dump))))
	}
	for _, server := range config.MySQL.Servers {
		save("migrating/"+server.Name+".sql", dumpMySQL(t, openMySQL(t, server)))
	}
	save("migrating/cassandra.cql", dumpCassandra(t, config.Cassandra))

	site.Run("migrator backfill")
	site.Run("verifier run")
	site.Run("migrator quarantine accept --reason 'no visitor'")
	site.Run("migrator phase cassandra")
	site.Run("migrator retire")
	save("retired/cassandra.cql", dumpCassandra(t, config.Cassandra))
}

// closedPort returns the address of a server that hangs up on everyone.
func closedPort(t *testing.T) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

func renewDeadLetters(t *testing.T) {
	// The source's name goes into fingerprints and ids, so it cannot be a fresh one that is replaced afterwards.
	const source = "fixture-clicks"
	config := rig.Config{Kafka: rig.SharedKafka(t)}
	config.Kafka.Topics = []string{source}
	client := kafkaClient(t, config.Kafka)
	defer func() {
		_, err := client.DeleteTopics(t.Context(), &kafka.DeleteTopicsRequest{Topics: []string{source, source + ".dead"}})
		must(t, err)
	}()
	site := current.newSite(t, config)
	site.Run("migrator init")
	sent := time.Date(2026, 1, 2, 10, 0, 0, 0, time.UTC)
	produce(t, client, source,
		record{Time: sent, Value: `{"visitor":"ann","page":"/replayed"}`},
		record{Time: sent, Value: `{"member":"bob","page":"/waiting"}`, Headers: [][2]string{{"trace", "t-1"}}},
		record{Time: sent, Key: "cy", Value: "not JSON"})
	tracker := site.StartTracker("a")
	testenv.Await(t, "the dead letters", func() bool { return strings.Count(site.Try("tracker dead-letters list --json").Stdout, "\n") == 3 })
	tracker.Stop()
	site.Edit(func(c *rig.Config) { c.Events.Fields = map[string][]string{"user_id": {"visitor"}} })
	site.Run("tracker dead-letters replay")

	var lines bytes.Buffer
	for _, r := range fetch(t, client, source+".dead") {
		must(t, json.NewEncoder(&lines).Encode(r))
	}
	current.writeBytes(t, "dead-letters/topic.jsonl", lines.Bytes())
}
