//go:build linux

package rig

import (
	"database/sql"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"testing"

	"github.com/segmentio/kafka-go"
)

// Dump holds the raw content of some places, by their names. No code of the product has read it.
type Dump map[string][]byte

func (d Dump) add(place string, value []byte) { d[place] = append(append(d[place], value...), '\n') }

// Find returns each text that matches, with the places that have it: plainly, or under up to two layers of hex or base64.
// It also sees through the form that texts have in a key, which adds one to each byte.
func (d Dump) Find(pattern *regexp.Regexp) map[string][]string {
	found := map[string][]string{}
	for place, content := range d {
		once := decodeRuns(content)
		for _, layer := range [][]byte{content, once, decodeRuns(once)} {
			for _, text := range slices.Concat(pattern.FindAll(layer, -1), pattern.FindAll(minusOne(layer), -1)) {
				if places := found[string(text)]; !slices.Contains(places, place) {
					found[string(text)] = append(places, place)
				}
			}
		}
	}
	return found
}

func minusOne(content []byte) []byte {
	shifted := make([]byte, len(content))
	for i, c := range content {
		shifted[i] = c - 1
	}
	return shifted
}

// decodeRuns decodes all that may be hex or base64. It tries each alignment, since a run may begin with other text.
func decodeRuns(content []byte) (decoded []byte) {
	const shortest = 12
	isHex := func(c byte) bool { return '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'f' }
	isAlphanumeric := func(c byte) bool { return '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z' }
	for _, encoding := range []struct {
		has    func(byte) bool
		group  int
		decode func(to, from []byte) ([]byte, error)
	}{
		{isHex, 2, hex.AppendDecode},
		{func(c byte) bool { return isAlphanumeric(c) || c == '+' || c == '/' }, 4, base64.RawStdEncoding.AppendDecode},
		{func(c byte) bool { return isAlphanumeric(c) || c == '-' || c == '_' }, 4, base64.RawURLEncoding.AppendDecode},
	} {
		for start, end := 0, 0; start < len(content); start = end + 1 {
			for end = start; end < len(content) && encoding.has(content[end]); {
				end++
			}
			for skip := 0; skip < encoding.group && end-start >= shortest; skip++ {
				decoded, _ = encoding.decode(decoded, content[start+skip:end]) // it keeps what comes before a ragged end
				decoded = append(decoded, '\n')
			}
		}
	}
	return decoded
}

// Dump reads every column of every table but the application's, and the dead-letter topic.
func (s *Site) Dump(isApplications func(table string) bool) Dump {
	s.T.Helper()
	dump := Dump{}
	for _, server := range s.Config.MySQL.Servers {
		dump.addMySQL(s.T, server, isApplications)
	}
	dump.addCassandra(s.T, s.Config.Cassandra)
	for _, topic := range s.Config.Kafka.Topics {
		dump.addTopic(s.T, s.Config.Kafka.connect(s.T), topic+".dead")
	}
	return dump
}

func (d Dump) addMySQL(t testing.TB, server Server, skip func(table string) bool) {
	t.Helper()
	db, err := sql.Open("mysql", server.DSN)
	must(t, err)
	defer db.Close()
	for _, table := range cellsOf(t, db, "SHOW TABLES") {
		if name := string(table); !skip(name) {
			for _, cell := range cellsOf(t, db, "SELECT * FROM "+name) {
				d.add(server.Name+"/"+name, cell)
			}
		}
	}
}

func cellsOf(t testing.TB, db *sql.DB, query string) (cells [][]byte) {
	t.Helper()
	rows, err := db.QueryContext(t.Context(), query)
	must(t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	must(t, err)
	for rows.Next() {
		row, targets := make([][]byte, len(columns)), make([]any, len(columns))
		for i := range row {
			targets[i] = &row[i]
		}
		must(t, rows.Scan(targets...))
		cells = append(cells, row...)
	}
	must(t, rows.Err())
	return cells
}

func (d Dump) addCassandra(t testing.TB, config Cassandra) {
	t.Helper()
	session := config.Connect(t)
	defer session.Close()
	tables, err := session.Query("SELECT table_name FROM system_schema.tables WHERE keyspace_name = ?", config.Keyspace).Iter().SliceMap()
	must(t, err)
	for _, table := range tables {
		rows, err := session.Query(fmt.Sprint("SELECT * FROM ", config.Keyspace, ".", table["table_name"])).Iter().SliceMap()
		must(t, err)
		for _, row := range rows {
			for _, cell := range row {
				value, isBlob := cell.([]byte)
				if !isBlob {
					value = fmt.Append(nil, cell)
				}
				d.add(fmt.Sprint("cassandra/", table["table_name"]), value)
			}
		}
	}
}

// addTopic adds all that a client can still fetch. The client undoes the compression.
func (d Dump) addTopic(t testing.TB, client *kafka.Client, topic string) {
	t.Helper()
	metadata, err := client.Metadata(t.Context(), &kafka.MetadataRequest{Topics: []string{topic}})
	must(t, err)
	must(t, metadata.Topics[0].Error)
	for _, partition := range metadata.Topics[0].Partitions {
		listed, err := client.ListOffsets(t.Context(), &kafka.ListOffsetsRequest{
			Topics: map[string][]kafka.OffsetRequest{topic: {kafka.FirstOffsetOf(partition.ID), kafka.LastOffsetOf(partition.ID)}},
		})
		must(t, err)
		bounds := listed.Topics[topic][0]
		must(t, bounds.Error)
		for offset := bounds.FirstOffset; offset < bounds.LastOffset; {
			fetched, err := client.Fetch(t.Context(), &kafka.FetchRequest{Topic: topic, Partition: partition.ID, Offset: offset, MaxBytes: 16 << 20})
			must(t, err)
			must(t, fetched.Error)
			offset = d.addRecords(t, fetched.Records) + 1
		}
	}
}

func (d Dump) addRecords(t testing.TB, records kafka.RecordReader) (last int64) {
	t.Helper()
	const place = "dead letters"
	for {
		record, err := records.ReadRecord()
		if errors.Is(err, io.EOF) {
			return last
		}
		must(t, err)
		last = record.Offset
		for _, part := range []kafka.Bytes{record.Key, record.Value} {
			content, err := kafka.ReadAll(part)
			must(t, err)
			d.add(place, content)
		}
		for _, header := range record.Headers {
			d.add(place, header.Value)
		}
	}
}
