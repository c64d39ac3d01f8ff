package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/crossfade/crossfade/events"
)

const sample = `
instance: tracker-1
http: {listen: ":9000", hosts: events.example.com}
embedded: {path: data/events.db}
events: {fields: {user_id: [user_id, context.visitor], time: sent_at}}
retention: 400d
kafka: {brokers: "${BROKERS:-k1, k2:9093}", topics: [clicks, 007]}
mysql:
  servers:
    - &east {name: east, dsn: "crossfade:${EAST_PASSWORD:-}@tcp(127.0.0.1:3306)/tracking"}
    - <<: *east
      name: west
      dsn: crossfade:pa$$w$${rd}@tcp(127.0.0.1:3307)/tracking
cassandra:
  hosts: ["::1"]
  keyspace: tracking
  local_dc: ${DC:-dc1}
  replication:
    ${DC:-dc1}: ${REPLICAS:-1}
indexes:
  - {name: click_id}
  - {name: campaign, field: utm.campaign, bucket: 24h}
migration: {shadow_percent: 0}
`

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse("/etc/crossfade/c.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestEverySection(t *testing.T) {
	const password = "a\"}\n- b: #${X}'/@"
	t.Setenv("EAST_PASSWORD", password)
	t.Setenv("REPLICAS", "3")
	t.Setenv("BROKERS", "")
	t.Setenv("DC", "paris")
	want := &Config{
		Instance:  "tracker-1",
		HTTP:      HTTP{Listen: "127.0.0.1:9000", Hosts: []string{"events.example.com"}},
		Embedded:  Embedded{Path: "/etc/crossfade/data/events.db"},
		Events:    Events{Fields: events.Fields{UserID: []string{"user_id", "context.visitor"}, Time: []string{"sent_at"}}},
		Retention: Duration(400 * day),
		Kafka: &Kafka{
			Brokers: []string{"k1:9092", "k2:9093"}, Topics: []string{"clicks", "007"}, Group: "crossfade", DeadLetterTopic: "clicks.dead",
		},
		MySQL: &MySQL{Control: "east", Servers: []Server{
			{Name: "east", DSN: "crossfade:" + password + "@tcp(127.0.0.1:3306)/tracking"},
			{Name: "west", DSN: "crossfade:pa$$w${rd}@tcp(127.0.0.1:3307)/tracking"},
		}},
		Cassandra: &Cassandra{Hosts: []string{"[::1]:9042"}, Keyspace: "tracking", LocalDC: "paris", Replication: map[string]int{"paris": 3}},
		Indexes:   []Index{{Name: "click_id", Field: "click_id"}, {Name: "campaign", Field: "utm.campaign", Bucket: Duration(day)}},
	}
	if diff := cmp.Diff(want, mustParse(t, sample)); diff != "" {
		t.Error(diff)
	}
}

func TestDefaults(t *testing.T) {
	host, _ := os.Hostname()
	want := &Config{
		Instance: host, HTTP: HTTP{Listen: "127.0.0.1:8080"}, Embedded: Embedded{Path: "crossfade.db"}, Migration: Migration{ShadowPercent: 10},
	}
	if diff := cmp.Diff(want, Default()); diff != "" {
		t.Error(diff)
	}
	want.Embedded.Path = "/etc/crossfade/crossfade.db"
	for _, text := range []string{"", "# nothing\n", "---\n{}\n---\n", "http:\nmigration: {shadow_percent: }\nretention: ${UNSET_HERE:-}\n"} {
		if diff := cmp.Diff(want, mustParse(t, text)); diff != "" {
			t.Errorf("%q: %s", text, diff)
		}
	}
	kafka := &Kafka{Brokers: []string{"k:9092"}, Topics: []string{"events"}, Group: "crossfade", DeadLetterTopic: "events.dead"}
	if diff := cmp.Diff(kafka, mustParse(t, "kafka: {brokers: k}").Kafka); diff != "" {
		t.Error(diff)
	}
}

func TestMergedKeysYieldToOwnOnes(t *testing.T) {
	got := mustParse(t, "indexes: [&a {name: a, bucket: 1h}, {<<: [*a], name: b}]").Indexes[1]
	if want := (Index{Name: "b", Field: "b", Bucket: Duration(time.Hour)}); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestWhichFileIsRead(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv(pathVariable, "")
	// Each file gives the instance its own name.
	expect := func(path, want string) {
		t.Helper()
		if c, err := Load(path); err != nil || c.Instance != want {
			t.Fatalf("Load(%q) = %+v, %v; want the file %q", path, c, err, want)
		}
	}
	refuse := func(path, want string) {
		t.Helper()
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("Load(%q): %v; want an error with %q", path, err, want)
		}
	}
	expect("", Default().Instance)
	refuse(defaultPath, defaultPath)
	if err := os.Symlink("target.yaml", defaultPath); err != nil {
		t.Fatal(err)
	}
	refuse("", defaultPath)
	write(t, "target.yaml", "instance: target.yaml")
	expect("", "target.yaml")
	t.Setenv(pathVariable, "other.yaml")
	refuse("", "other.yaml")
	write(t, "other.yaml", "instance: other.yaml")
	expect("", "other.yaml")
	expect("target.yaml", "target.yaml")
	write(t, "huge.yaml", strings.Repeat("#", maxFileBytes+1))
	refuse("huge.yaml", "1 MiB")
}

func TestFilesSavedOnWindows(t *testing.T) {
	const text = "# é\r\nretention: 2d\r\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	for _, saved := range []string{text, "\ufeff" + text, wide} {
		path := filepath.Join(t.TempDir(), "c.yaml")
		write(t, path, saved)
		if c, err := Load(path); err != nil || c.Retention != Duration(2*day) {
			t.Errorf("%q: %+v, %v", saved, c, err)
		}
	}
}
