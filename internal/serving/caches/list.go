package caches

import (
	"net/http"

	"github.com/crossfade/crossfade/internal/serving/httpapi"
)

type summary struct {
	Name          string       `json:"name"`
	TTL           string       `json:"ttl"`
	MaxEntries    int          `json:"max_entries,omitzero"`
	Load          *loadSummary `json:"load,omitzero"`
	Store         string       `json:"store"`
	Available     bool         `json:"available"`
	Hits          int64        `json:"hits"`
	Misses        int64        `json:"misses"`
	Evictions     int64        `json:"evictions"`
	Loads         int64        `json:"loads"`
	LoadFailures  int64        `json:"load_failures"`
	StoreFailures int64        `json:"store_failures"`
}

type loadSummary struct {
	Server      string `json:"server"`
	Query       string `json:"query"`
	Concurrency int    `json:"concurrency"`
}

func (s *Set) list(w http.ResponseWriter, _ *http.Request) error {
	var all []summary
	for _, c := range s.caches {
		stats := c.Stats()
		all = append(all, summary{
			Name: c.config.Name, TTL: c.config.TTL.String(), MaxEntries: c.config.MaxEntries, Load: (*loadSummary)(c.config.Load),
			Store: s.store, Available: stats.Available, Hits: stats.Hits, Misses: stats.Misses, Evictions: stats.Evictions,
			Loads: stats.Loads, LoadFailures: stats.LoadFailures, StoreFailures: stats.StoreFailures,
		})
	}
	httpapi.SendJSON(w, http.StatusOK, map[string][]summary{"caches": all})
	return nil
}
