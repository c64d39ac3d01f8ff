package config

import (
	"cmp"
	"slices"
	"time"

	"github.com/crossfade/crossfade/cache"
	"github.com/crossfade/crossfade/internal/serving/caches/mysqlrow"
)

const (
	defaultCacheTTL = Duration(10 * time.Minute)
	// maxCacheEntries bounds the memory of the tracker that evicts, which holds every key: 650 MB if all are of the longest.
	maxCacheEntries = 1_000_000
	// maxLoadConcurrency is the size of a server's pool for loads.
	maxLoadConcurrency = 16
)

var cacheForm = nameForm(cache.MaxNameBytes)

// Cache is a named cache.
type Cache struct {
	Name string   `yaml:"name"`
	TTL  Duration `yaml:"ttl"`
	// MaxEntries is zero for no bound.
	MaxEntries int        `yaml:"max_entries"`
	Load       *CacheLoad `yaml:"load"`
}

// CacheLoad is the query that a cache reads through from.
type CacheLoad struct {
	// Server names one of mysql.servers, and may be left out if there is only one.
	Server      string `yaml:"server"`
	Query       string `yaml:"query"`
	Concurrency int    `yaml:"concurrency"`
}

func (c *Config) checkCaches(s *source) {
	names := seenValues{}
	for i := range c.Caches {
		named := &c.Caches[i]
		s.name(names, &named.Name, cacheForm)
		named.TTL = cmp.Or(named.TTL, defaultCacheTTL)
		if named.MaxEntries < 0 || named.MaxEntries > maxCacheEntries {
			s.errorf(&named.MaxEntries, "must be from 1 to %d, or left out for no bound", maxCacheEntries)
		}
		if named.Load != nil {
			named.Load.check(s, c.MySQL)
		}
	}
}

func (l *CacheLoad) check(s *source, m *MySQL) {
	if m != nil && len(m.Servers) == 1 {
		l.Server = cmp.Or(l.Server, m.Servers[0].Name)
	}
	if m == nil || !slices.ContainsFunc(m.Servers, func(server Server) bool { return server.Name == l.Server }) {
		s.errorf(&l.Server, "must be the name of one of mysql.servers")
	}
	if err := mysqlrow.Check(l.Query); err != nil {
		s.errorf(&l.Query, "%v", err)
	}
	l.Concurrency = cmp.Or(l.Concurrency, cache.DefaultConcurrency)
	if l.Concurrency < 1 || l.Concurrency > maxLoadConcurrency {
		s.errorf(&l.Concurrency, "must be from 1 to %d", maxLoadConcurrency)
	}
}
