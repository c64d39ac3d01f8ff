package caches

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/crossfade/crossfade/cache"
)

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
