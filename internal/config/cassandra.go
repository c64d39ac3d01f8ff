package config

import (
	"cmp"
	"regexp"
)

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
	seen := firsts{}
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
