// Package caches serves a config's caches: over HTTP, which openapi.json describes, and as metrics.
package caches

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/crossfade/crossfade/cache"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/serving/caches/mysqlrow"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
)

// Home is where a site keeps its caches.
type Home struct {
	Table driver.Table
	// Store names the back end that Table lies in.
	Store string
	// Server returns the MySQL server of a name that the config has.
	Server func(name string) (mysql.Server, error)
}

// Set is the open caches of one tracker.
type Set struct {
	store     string
	caches    []named
	sources   map[string]*mysqlrow.Source // by server
	closers   []io.Closer
	putMemory *semaphore.Weighted // bytes that PUTs may still hold

	log          *slog.Logger
	loadWarnings rate.Sometimes
}

type named struct {
	*cache.Cache
	config config.Cache
}

// Open opens the caches. No server has to be up for that.
func Open(configs []config.Cache, home Home, log *slog.Logger) (*Set, error) {
	s := &Set{
		store: home.Store, sources: map[string]*mysqlrow.Source{}, putMemory: semaphore.NewWeighted(maxBytesInFlight),
		log: log, loadWarnings: rate.Sometimes{Interval: 10 * time.Second},
	}
	for _, cfg := range configs {
		if err := s.add(cfg, home); err != nil {
			return nil, errors.Join(fmt.Errorf("cache %s: %w", cfg.Name, err), s.Close())
		}
	}
	return s, nil
}

func (s *Set) add(cfg config.Cache, home Home) error {
	options := cache.Options{Name: cfg.Name, TTL: time.Duration(cfg.TTL), MaxEntries: cfg.MaxEntries, Log: s.log}
	if cfg.Load != nil {
		source, err := s.source(cfg.Load.Server, home)
		if err != nil {
			return err
		}
		if options.Load, err = source.Loader(cfg.Load.Query); err != nil {
			return err
		}
		options.Concurrency = cfg.Load.Concurrency
	}
	opened, err := cache.New(home.Table, options)
	if err == nil {
		s.caches = append(s.caches, named{opened, cfg})
		s.closers = append(s.closers, opened)
	}
	return err
}

// source returns the pool that all loads from a server share.
func (s *Set) source(name string, home Home) (*mysqlrow.Source, error) {
	if source := s.sources[name]; source != nil {
		return source, nil
	}
	server, err := home.Server(name)
	if err != nil {
		return nil, err
	}
	source, err := mysqlrow.Open(server)
	if err == nil {
		s.sources[name] = source
		s.closers = append(s.closers, source)
	}
	return source, err
}

// Close ends the caches' background work and drops their connections.
func (s *Set) Close() (err error) {
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer.Close())
	}
	return err
}

var counters = []struct {
	name, help string
	read       func(cache.Stats) int64
}{
	{"hits", "Reads that the cache answered.", func(s cache.Stats) int64 { return s.Hits }},
	{"misses", "Reads that the cache had no entry for, or that bypassed its store.", func(s cache.Stats) int64 { return s.Misses }},
	{"evictions", "Entries that this tracker removed to keep to max_entries.", func(s cache.Stats) int64 { return s.Evictions }},
	{"loads", "Runs of the cache's query.", func(s cache.Stats) int64 { return s.Loads }},
	{"load_failures", "Loads that failed or timed out.", func(s cache.Stats) int64 { return s.LoadFailures }},
	{"store_failures", "Requests to the cache's store that failed or timed out.", func(s cache.Stats) int64 { return s.StoreFailures }},
}

// Register adds the crossfade_cache_* metrics.
func (s *Set) Register(registry prometheus.Registerer) {
	for _, c := range s.caches {
		for _, counter := range counters {
			options := prometheus.CounterOpts{
				Name: "crossfade_cache_" + counter.name + "_total", Help: counter.help, ConstLabels: prometheus.Labels{"cache": c.config.Name},
			}
			registry.MustRegister(prometheus.NewCounterFunc(options, func() float64 { return float64(counter.read(c.Stats())) }))
		}
	}
}
