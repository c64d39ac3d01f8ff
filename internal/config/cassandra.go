package config

import "regexp"

var keyspaceForm = form{regexp.MustCompile(`^[A-Za-z]\w{0,47}$`), `up to 48 ASCII letters, digits and "_", starting with a letter`}

// Cassandra configures the cluster that events move to.
type Cassandra struct {
	Hosts       []string       `yaml:"hosts"`
	Keyspace    string         `yaml:"keyspace"`
	LocalDC     string         `yaml:"local_dc"`
	Replication map[string]int `yaml:"replication"`
	Username    string         `yaml:"username"`
	Password    string         `yaml:"password"`
	TLS         *TLS           `yaml:"tls"`
}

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
}
