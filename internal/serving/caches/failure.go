package caches

import (
	"errors"
	"net/http"

	"github.com/crossfade/crossfade/cache"
	"github.com/crossfade/crossfade/internal/serving/caches/mysqlrow"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
)

// explainLoad tells the caller why a load failed, and leaves any other error as it is.
// The server's own words, which name hosts, accounts and tables, go to the log alone.
func (s *Set) explainLoad(err error) error {
	switch {
	case !errors.Is(err, cache.ErrLoad):
		return err
	case errors.Is(err, mysqlrow.ErrUnfit), errors.Is(err, cache.ErrTooLarge):
		return httpapi.Problemf(http.StatusBadGateway, "%v", err)
	}
	s.loadWarnings.Do(func() { s.log.Warn("loads of a cache are failing", "error", err) })
	if errors.Is(err, cache.ErrNoTurn) {
		return httpapi.Problemf(http.StatusServiceUnavailable, "%v: try again, or raise load.concurrency", cache.ErrNoTurn)
	}
	return httpapi.Problemf(http.StatusServiceUnavailable, "the cache's query failed: %s. The tracker's log has the details", mysqlrow.Cause(err))
}
