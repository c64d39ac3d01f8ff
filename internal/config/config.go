// Package config reads the configuration file that all three commands share.
//
// To add a setting, give it a field with a yaml tag here, and its default and rules in its section's check method.
// A check reports a problem by passing the field's address to source.errorf, which knows the key and its line.
package config

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// Config is the whole file, with defaults filled in.
type Config struct {
	// Instance names this tracker in status and in `migrator phase --instances`. It defaults to the host name.
	Instance  string     `yaml:"instance"`
	HTTP      HTTP       `yaml:"http"`
	Embedded  Embedded   `yaml:"embedded"`
	Events    Events     `yaml:"events"`
	Retention Duration   `yaml:"retention"`
	Kafka     *Kafka     `yaml:"kafka"`
	MySQL     *MySQL     `yaml:"mysql"`
	Cassandra *Cassandra `yaml:"cassandra"`
	Indexes   []Index    `yaml:"indexes"`
	Migration Migration  `yaml:"migration"`
	Rollups   []Rollup   `yaml:"rollups"`
	Alerts    Alerts     `yaml:"alerts"`
	Caches    []Cache    `yaml:"caches"`
}

// HTTP configures the tracker's API.
type HTTP struct {
	Listen string `yaml:"listen"`
	// Hosts lists the names, beside localhost, that a request arriving on loopback may be addressed to, as by a proxy.
	Hosts []string `yaml:"hosts"`
	TLS   *TLS     `yaml:"tls"`
	// Tokens may be left out only on loopback, and anyone may then do anything but erase.
	Tokens *Tokens `yaml:"tokens"`
}

// Embedded configures the store that is used when neither MySQL nor Cassandra is set.
type Embedded struct {
	Path string `yaml:"path"`
}

// Events says how producers' records map to events.
type Events struct {
	Fields events.Fields `yaml:"fields"`
}

// Kafka configures the consumer group and the topic that POST produces to, which is the first.
type Kafka struct {
	Brokers         []string `yaml:"brokers"`
	Topics          []string `yaml:"topics"`
	Group           string   `yaml:"group"`
	DeadLetterTopic string   `yaml:"dead_letter_topic"`
	TLS             *TLS     `yaml:"tls"`
	SASL            *SASL    `yaml:"sasl"`
}

// MySQL lists the servers that events are spread over.
type MySQL struct {
	Servers []Server `yaml:"servers"`
	// Control names the server that holds the migration's state. It defaults to the first.
	Control string `yaml:"control"`
	// Tables lists the user's old tables, which are only ever read.
	Tables []Table `yaml:"tables"`
	// Ignore lists names and patterns of tables that are not to be migrated.
	Ignore []string `yaml:"ignore"`
}

// Server is one MySQL server.
type Server struct {
	Name string `yaml:"name"`
	DSN  string `yaml:"dsn"`
	TLS  *TLS   `yaml:"tls"`
	// Replica is the DSN of a read replica, on which old tables are scanned.
	Replica string `yaml:"replica"`
	// Binlog says whose binary log old tables are followed by. Empty means BinlogPrimary.
	Binlog string `yaml:"binlog"`
}

// The values of Server.Binlog.
const (
	BinlogPrimary = "primary"
	BinlogReplica = "replica"
	BinlogOff     = "off"
)

// Index is a lookup by one attribute.
type Index struct {
	Name string `yaml:"name"`
	// Field is the attribute's name or dotted path. It defaults to Name.
	Field string `yaml:"field"`
	// Bucket splits a busy value's partition in Cassandra by time.
	Bucket Duration `yaml:"bucket"`
}

// Migration tunes how the stores are compared while both are written.
type Migration struct {
	// ShadowPercent is the share of reads that are also asked of the other store. It defaults to 10.
	ShadowPercent float64 `yaml:"shadow_percent"`
}

var indexForm = nameForm(driver.MaxIndexNameBytes)

// check fills in the defaults and reports what is wrong, section by section.
func (c *Config) check(s *source) {
	if c.Instance != "" {
		s.match(&c.Instance, hostForm)
	} else {
		host, _ := os.Hostname()
		c.Instance = cmp.Or(host, "localhost")
	}
	c.Embedded.Path = s.path(cmp.Or(c.Embedded.Path, "crossfade.db"))
	c.HTTP.check(s)
	c.Events.check(s)
	if c.Kafka != nil {
		c.Kafka.check(s)
	}
	if c.MySQL != nil {
		c.MySQL.check(s)
	}
	if c.Cassandra != nil {
		c.Cassandra.check(s)
	}
	names := seenValues{}
	for i := range c.Indexes {
		c.Indexes[i].check(s, names)
	}
	c.checkRollups(s)
	c.checkAlerts(s)
	c.checkCaches(s)
	if percent := &c.Migration.ShadowPercent; !(*percent >= 0 && *percent <= 100) {
		s.errorf(percent, "must be from 0 to 100")
	}
}

// path takes a relative path from the config file's directory, so that every command finds the same file.
func (s *source) path(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(s.file), path)
}

func (h *HTTP) check(s *source) {
	h.Listen = cmp.Or(h.Listen, ":8080")
	if strings.HasPrefix(h.Listen, ":") {
		h.Listen = "127.0.0.1" + h.Listen
	}
	if host, _, ok := splitAddress(h.Listen); !ok || !isHost(host) {
		s.errorf(&h.Listen, `must be host:port, such as "127.0.0.1:8080"`)
	} else if h.Tokens == nil && !h.OnLoopback() {
		s.errorf(&h.Listen, "is beyond loopback, where anyone could read and write events: set http.tokens, or listen on 127.0.0.1")
	}
	h.checkAccess(s)
	for i, host := range h.Hosts {
		if !isHost(host) {
			s.errorf(&h.Hosts[i], "must be a host name or an IP address, with no scheme, port or wildcard")
		}
	}
}

func (e *Events) check(s *source) {
	f := e.Fields
	for _, paths := range [][]string{f.ID, f.UserID, f.Time, f.Type, f.Version, f.Retracted} {
		seen := seenValues{}
		for i, path := range paths {
			s.fieldPath(&paths[i])
			s.unique(seen, &paths[i], path)
		}
	}
}

func (s *source) fieldPath(path *string) {
	if slices.Contains(strings.Split(*path, "."), "") {
		s.errorf(path, "must be a field's name, or a dotted path such as context.visitor")
	}
}

func (x *Index) check(s *source, names seenValues) {
	s.name(names, &x.Name, indexForm)
	if x.Field != "" {
		s.fieldPath(&x.Field)
	}
	x.Field = cmp.Or(x.Field, x.Name)
	if x.Bucket != 0 && x.Bucket < Duration(time.Minute) {
		s.errorf(&x.Bucket, "must be at least 1m")
	}
}
