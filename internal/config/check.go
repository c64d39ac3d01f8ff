package config

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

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
	c.Events.Fields.check(s)
	if c.Kafka != nil {
		c.Kafka.check(s)
	}
	if c.MySQL != nil {
		c.MySQL.check(s)
	}
	if c.Cassandra != nil {
		c.Cassandra.check(s)
	}
	names := firsts{}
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
	if h.Listen = cmp.Or(h.Listen, ":8080"); strings.HasPrefix(h.Listen, ":") {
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

func (f *Fields) check(s *source) {
	for _, paths := range [][]string{f.ID, f.UserID, f.Time, f.Type, f.Version, f.Retracted} {
		seen := firsts{}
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

func (x *Index) check(s *source, names firsts) {
	if s.match(&x.Name, indexForm) {
		s.unique(names, &x.Name, x.Name)
	}
	if x.Field != "" {
		s.fieldPath(&x.Field)
	}
	x.Field = cmp.Or(x.Field, x.Name)
	if x.Bucket != 0 && x.Bucket < Duration(time.Minute) {
		s.errorf(&x.Bucket, "must be at least 1m")
	}
}
