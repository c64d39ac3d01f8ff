//go:build linux

package rig

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/crossfade/crossfade/internal/testenv"
)

const configFile = "crossfade.yaml"

// Config is the part of the config file that tests vary.
type Config struct {
	MySQL     MySQL     `yaml:"mysql,omitempty"`
	Cassandra Cassandra `yaml:"cassandra,omitempty"`
	Kafka     Kafka     `yaml:"kafka,omitempty"`
	Indexes   []Index   `yaml:"indexes,omitempty"`
	Rollups   []Rollup  `yaml:"rollups,omitempty"`
	Retention string    `yaml:"retention,omitempty"`
	Events    struct {
		Fields map[string][]string
	} `yaml:"events,omitempty"`
	Migration struct {
		ShadowPercent int `yaml:"shadow_percent"`
	} `yaml:"migration,omitempty"`
	HTTP struct {
		Tokens map[string]any
	} `yaml:"http,omitempty"`
}

// token goes with every request to a tracker whose config has tokens.
const token = "the-token-of-the-rig-0123456789abcdef"

// AllowErasing lets a Tracker's methods erase, which needs a token even on loopback.
func (c *Config) AllowErasing() {
	c.HTTP.Tokens = map[string]any{"read": []string{token}, "write": []string{token}, "erase": map[string]string{"rig": token}}
}

// The sections of a Config.
type (
	MySQL struct {
		Servers []Server
		Tables  []Table  `yaml:",omitempty"`
		Ignore  []string `yaml:"ignore,omitempty"`
	}
	Table struct {
		Name, Time  string
		UserID      string   `yaml:"user_id"`
		Type        string   `yaml:",omitempty"`
		TypeValue   string   `yaml:"type_value,omitempty"`
		Servers     []string `yaml:",omitempty"`
		PurgedAfter string   `yaml:"purged_after,omitempty"`
	}
	Server struct {
		Name, DSN string
		Binlog    string `yaml:",omitempty"`
	}
	Cassandra struct {
		Hosts       []string
		Keyspace    string
		LocalDC     string         `yaml:"local_dc,omitempty"`
		Replication map[string]int `yaml:",omitempty"`
		Failover    []string       `yaml:",omitempty"`
	}
	Kafka struct {
		Brokers, Topics []string
		Group           string
	}
	Rollup struct{ Name, Index, Value string }
	Index  struct {
		Name   string
		Field  string `yaml:",omitempty"`
		Bucket string `yaml:",omitempty"`
	}
)

// NewConfig returns a config with two MySQL databases and a new keyspace.
func NewConfig(dsns, hosts []string) Config {
	config := Config{
		MySQL:     MySQL{Servers: []Server{{Name: "east", DSN: dsns[0]}, {Name: "west", DSN: dsns[1]}}},
		Cassandra: Cassandra{Hosts: hosts, Keyspace: testenv.Name()},
		Indexes:   []Index{{Name: "click_id"}, {Name: "campaign_id", Bucket: "24h"}},
	}
	config.Migration.ShadowPercent = 50
	return config
}

// SharedStores returns a config with new databases and a new keyspace on the servers that all tests share.
func SharedStores(t testing.TB) Config {
	t.Helper()
	config := NewConfig(testenv.MySQL(t), testenv.Cassandra(t))
	t.Cleanup(func() { config.Cassandra.DropKeyspace(t) })
	return config
}

// Site is a directory with a config, and the processes that run in it. Only the test's own goroutine may call its methods.
type Site struct {
	T testing.TB
	// Config is what crossfade.yaml holds. Edit changes it.
	Config Config
	Ledger *Ledger

	dir       string
	life      context.Context
	processes sync.WaitGroup

	mu       sync.Mutex
	trackers []*Tracker
}

// NewSite writes a config, and runs nothing yet.
func NewSite(t testing.TB, config Config) *Site {
	t.Helper()
	must(t, build())
	life, end := context.WithCancel(context.Background())
	s := &Site{T: t, Config: config, Ledger: NewLedger(), dir: t.TempDir(), life: life}
	t.Cleanup(func() {
		end()
		s.processes.Wait()
	})
	s.Edit(func(*Config) {})
	return s
}

// Edit changes crossfade.yaml. Running trackers keep the config that they started with.
func (s *Site) Edit(change func(*Config)) {
	s.T.Helper()
	change(&s.Config)
	s.WriteConfig(configFile, s.Config)
}

// WriteConfig writes a config under another name, for --config.
func (s *Site) WriteConfig(name string, config Config) {
	s.T.Helper()
	text, err := yaml.Marshal(config)
	must(s.T, err)
	s.WriteFile(name, text)
}

// WriteFile puts a file where commands find it by its name.
func (s *Site) WriteFile(name string, content []byte) {
	s.T.Helper()
	must(s.T, os.WriteFile(filepath.Join(s.dir, name), content, 0o600))
}

// Try runs a shell command to its end.
func (s *Site) Try(line string) Result {
	s.T.Helper()
	return s.Start(line).Wait()
}

// Run runs a shell command that must succeed.
func (s *Site) Run(line string) Result {
	s.T.Helper()
	return s.Try(line).Exits(0)
}
