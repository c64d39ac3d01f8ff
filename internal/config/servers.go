package config

import (
	"cmp"
	"errors"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

var (
	topicForm  = nameForm(249) // Kafka's limit
	serverForm = nameForm(64)
)

func (k *Kafka) check(s *source) {
	s.addresses(&k.Brokers, "9092")
	k.TLS.check(s)
	k.SASL.check(s)
	k.Group = cmp.Or(k.Group, "crossfade")
	s.match(&k.Group, topicForm)
	if len(k.Topics) == 0 {
		k.Topics = []string{"events"}
	}
	seen := seenValues{}
	for i, topic := range k.Topics {
		if !s.match(&k.Topics[i], topicForm) {
			return
		}
		s.unique(seen, &k.Topics[i], topic)
	}
	k.DeadLetterTopic = cmp.Or(k.DeadLetterTopic, k.Topics[0]+".dead")
	if s.match(&k.DeadLetterTopic, topicForm) && slices.Contains(k.Topics, k.DeadLetterTopic) {
		s.errorf(&k.DeadLetterTopic, "%s is also one of the topics, so a bad record would go round for ever", k.DeadLetterTopic)
	}
}

func (m *MySQL) check(s *source) {
	if len(m.Servers) == 0 {
		s.errorf(&m.Servers, "is missing; list at least one, each with a name and a dsn")
		return
	}
	names, databases := seenValues{}, seenValues{}
	for i := range m.Servers {
		server := &m.Servers[i]
		s.name(names, &server.Name, serverForm)
		server.checkDSN(s, &server.DSN, databases)
		server.TLS.check(s)
		if server.Replica != "" {
			server.checkDSN(s, &server.Replica, databases)
		}
		if !slices.Contains([]string{"", BinlogPrimary, BinlogReplica, BinlogOff}, server.Binlog) {
			s.errorf(&server.Binlog, "must be primary, replica or off")
		} else if server.Binlog == BinlogReplica && server.Replica == "" {
			s.errorf(&server.Binlog, "is replica, but the server has none; give its DSN under replica")
		}
	}
	if m.Control != "" && names[m.Control] == nil {
		s.errorf(&m.Control, "must be the name of one of mysql.servers")
	}
	m.Control = cmp.Or(m.Control, m.Servers[0].Name)
	mapped := seenValues{}
	for i := range m.Tables {
		m.Tables[i].check(s, m.Servers, mapped)
		m.checkMappedOnce(s, i)
	}
	for i, name := range m.Ignore {
		if name == "" {
			s.errorf(&m.Ignore[i], "must be a table's name, or a pattern such as \"tmp_*\"")
		} else if slices.ContainsFunc(m.Tables, func(t Table) bool { return t.Name == name && len(t.Servers) == len(m.Servers) }) {
			s.errorf(&m.Ignore[i], "%s is also under mysql.tables; remove one of them", name)
		}
	}
}

// checkMappedOnce refuses a pattern that could match the same table as an earlier one, even if no such table exists yet.
func (m *MySQL) checkMappedOnce(s *source, i int) {
	t := &m.Tables[i]
	for _, earlier := range m.Tables[:i] {
		sharesServer := slices.ContainsFunc(t.Servers, func(name string) bool { return slices.Contains(earlier.Servers, name) })
		arePatterns := oldtable.IsPattern(t.Name) && oldtable.IsPattern(earlier.Name)
		if sharesServer && arePatterns && t.Name != earlier.Name && oldtable.Overlap(t.Name, earlier.Name) {
			s.errorf(&t.Name, "%s could match the same table as %s; make one of them narrower, or use exact names, which win over patterns", t.Name, earlier.Name)
		}
	}
}

// checkDSN refuses a DSN that is malformed, names one of databases again, may fall back to plaintext, or contradicts
// the server's tls section.
func (v *Server) checkDSN(s *source, setting *string, databases seenValues) {
	dsn, err := parseDSN(*setting)
	if err != nil {
		s.errorf(setting, "%v, as in user:password@tcp(host:3306)/database", err)
		return
	}
	s.unique(databases, setting, dsn.Addr+"/"+dsn.DBName)
	switch {
	case dsn.AllowFallbackToPlaintext:
		s.errorf(setting, "tls=preferred and allowFallbackToPlaintext let anyone on the network turn TLS off; use tls=true or a tls section")
	case v.TLS != nil && dsn.TLSConfig != "" && dsn.TLSConfig != "true":
		s.errorf(setting, "its tls parameter contradicts the server's tls section; remove one of them")
	}
}

var errDSN = errors.New("must be a Go MySQL DSN with valid parameters")

// parseDSN drops the driver's errors, which quote parts of a malformed DSN.
func parseDSN(text string) (dsn *mysql.Config, err error) {
	defer func() {
		if recover() != nil { // the driver panics on the parameter "strict"
			dsn, err = nil, errDSN
		}
	}()
	dsn, err = mysql.ParseDSN(text)
	switch {
	case text == "":
		return nil, errors.New("is missing; give one")
	case strings.HasPrefix(text, "mysql://"), strings.HasPrefix(text, "jdbc:"):
		return nil, errors.New("must be a Go MySQL DSN and not a URL")
	case err != nil, !slices.Contains([]string{"tcp", "tcp4", "tcp6", "unix"}, dsn.Net):
		return nil, errDSN
	case dsn.DBName == "", strings.Contains(text[strings.LastIndex(text, "/"):], "@tcp"): // the last slash is the password's
		return nil, errors.New("must name a database")
	}
	if _, _, ok := splitAddress(dsn.Addr); !ok && dsn.Net != "unix" {
		return nil, errors.New("must have a valid host and port")
	}
	return dsn, nil
}

// Table maps one of the user's old tables to events, or all that a pattern matches.
type Table struct {
	oldtable.Mapping
	// PurgedAfter takes the place of the Mapping's, since it may be written in days.
	PurgedAfter Duration `yaml:"purged_after"`
	// Servers names the servers that have the table. It defaults to all.
	Servers []string `yaml:"servers"`
}

// MappingsOn returns the mappings of the tables that a server has.
func (m *MySQL) MappingsOn(server string) (mappings []oldtable.Mapping) {
	for _, table := range m.Tables {
		if slices.Contains(table.Servers, server) {
			table.Mapping.PurgedAfter = time.Duration(table.PurgedAfter)
			mappings = append(mappings, table.Mapping)
		}
	}
	return mappings
}

// check adds server/table to mapped for each of the table's servers.
func (t *Table) check(s *source, servers []Server, mapped seenValues) {
	if mistake, found := errors.AsType[*oldtable.SettingError](t.Check()); found {
		for field, value := range reflect.ValueOf(&t.Mapping).Elem().Fields() {
			if field.Tag.Get("yaml") == mistake.Setting {
				s.errorf(value.Addr().Interface(), "%s", mistake.Problem)
			}
		}
		return
	}
	listed := seenValues{}
	for i, name := range t.Servers {
		if !slices.ContainsFunc(servers, func(server Server) bool { return server.Name == name }) {
			s.errorf(&t.Servers[i], "must be the name of one of mysql.servers")
		}
		s.unique(listed, &t.Servers[i], name)
	}
	for _, server := range servers {
		if len(listed) == 0 {
			t.Servers = append(t.Servers, server.Name)
		} else if listed[server.Name] == nil {
			continue
		}
		s.unique(mapped, &t.Name, server.Name+"/"+t.Name)
	}
}

var keyspaceForm = form{regexp.MustCompile(`^[A-Za-z]\w{0,47}$`), `up to 48 ASCII letters, digits and "_", starting with a letter`}

// Cassandra configures the cluster that events move to.
type Cassandra struct {
	Hosts       []string       `yaml:"hosts"`
	Keyspace    string         `yaml:"keyspace"`
	LocalDC     string         `yaml:"local_dc"`
	Replication map[string]int `yaml:"replication"`
	// Failover lists the data centres that may be used, in this order, while the local one may not.
	Failover []string `yaml:"failover"`
	// TrackerCapacity is read through Capacity.
	TrackerCapacity int    `yaml:"tracker_capacity"`
	Username        string `yaml:"username"`
	Password        string `yaml:"password"`
	TLS             *TLS   `yaml:"tls"`
}

// Capacity returns the events a second that one tracker is taken to carry.
func (c *Cassandra) Capacity() int { return cmp.Or(c.TrackerCapacity, 10_000) }

func (c *Cassandra) check(s *source) {
	s.addresses(&c.Hosts, "9042")
	c.TLS.check(s)
	if c.Username != "" || c.Password != "" {
		s.account(&c.Username, &c.Password)
	}
	s.match(&c.Keyspace, keyspaceForm)
	for centre, copies := range c.Replication {
		if centre == "" || copies < 1 {
			s.errorf(&c.Replication, "must give each data centre 1 or more replicas, as in {datacenter1: 3}")
			return
		}
	}
	if _, listed := c.Replication[c.LocalDC]; !listed && c.LocalDC != "" && len(c.Replication) > 0 {
		s.errorf(&c.LocalDC, "must be one of the data centres in cassandra.replication")
	}
	c.checkPods(s)
}

func (c *Cassandra) checkPods(s *source) {
	if len(c.Replication) > 1 && c.LocalDC == "" {
		s.errorf(&c.LocalDC, "is missing; with several data centres in cassandra.replication, name the one that this process is in")
	}
	seen := seenValues{}
	for i, centre := range c.Failover {
		if _, listed := c.Replication[centre]; !listed || centre == c.LocalDC || len(c.Replication) < 2 {
			s.errorf(&c.Failover[i], "must be one of the other data centres in cassandra.replication")
		}
		s.unique(seen, &c.Failover[i], centre)
	}
	if c.TrackerCapacity < 0 {
		s.errorf(&c.TrackerCapacity, "must be the events a second that one tracker can carry, such as 10000")
	}
}
