package caches

import (
	"bytes"
	_ "embed"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/crossfade/crossfade/cache"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/serving/caches/mysqlrow"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
)

//go:embed openapi.json
var openAPI []byte

const maxBytesInFlight = 64 << 20

var (
	errNoValue  = httpapi.Problemf(http.StatusNotFound, "this key has no value")
	errTooLarge = httpapi.Problemf(http.StatusRequestEntityTooLarge, "%v. Nothing was stored", cache.ErrTooLarge)
	errBusy     = httpapi.Problemf(http.StatusTooManyRequests, "too many values are waiting to be stored: send this one again shortly")
)

// API returns the routes.
func (s *Set) API() httpapi.Part {
	const entry = "/v1/caches/{name}/{key}"
	return httpapi.Part{OpenAPI: openAPI, Routes: []httpapi.Route{
		{Method: http.MethodGet, Path: "/v1/caches", Summary: "List the caches", Needs: httpapi.MayOperate, Handle: httpapi.Answer(s.list)},
		{Method: http.MethodDelete, Path: "/v1/caches/{name}", Summary: "Clear a cache", Needs: httpapi.MayOperate, Handle: s.on(clearCache)},
		{Method: http.MethodGet, Path: entry, Summary: "Read a cached value", Needs: httpapi.MayRead, Handle: s.on(s.get)},
		{Method: http.MethodPut, Path: entry, Summary: "Store a value", Needs: httpapi.MayWrite, Handle: s.put},
		{Method: http.MethodDelete, Path: entry, Summary: "Delete a cached value", Needs: httpapi.MayWrite, Handle: s.on(deleteEntry)},
	}}
}

// find returns a request's cache, and reads its parameters.
func (s *Set) find(r *http.Request, parameters httpapi.Parameters) (*cache.Cache, error) {
	name := r.PathValue("name")
	i := slices.IndexFunc(s.caches, func(c named) bool { return c.config.Name == name })
	if i < 0 {
		return nil, httpapi.Problemf(http.StatusNotFound, "no cache is called %.64q: add it under caches in the config", name)
	}
	if err := parameters.Read(r); err != nil {
		return nil, httpapi.Problemf(http.StatusBadRequest, "%v. A ? inside a key is written %%3F", err)
	}
	return s.caches[i].Cache, nil
}

// on serves a route of one cache that takes no parameters.
func (s *Set) on(handle func(*cache.Cache, http.ResponseWriter, *http.Request) error) httpapi.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) error {
		c, err := s.find(r, nil)
		if err != nil {
			return err
		}
		return handle(c, w, r)
	}
}

func (s *Set) get(c *cache.Cache, w http.ResponseWriter, r *http.Request) error {
	result, err := c.Get(r.Context(), r.PathValue("key"))
	if err != nil {
		return s.explainLoad(err)
	}
	outcome, contentType := "miss", "application/octet-stream"
	if result.Hit {
		outcome = "hit"
	}
	if result.JSON {
		contentType = "application/json"
	}
	header := w.Header()
	header.Set("Crossfade-Cache", outcome)
	if !result.Found {
		return errNoValue
	}
	// The console shares this origin, so a stored value must never be served as a type that a browser would run.
	header.Set("Content-Type", contentType)
	header.Set("Content-Security-Policy", "sandbox")
	header.Set("Content-Length", strconv.Itoa(len(result.Value)))
	_, _ = w.Write(result.Value) // a client that has gone needs no answer
	return nil
}

func (s *Set) put(w http.ResponseWriter, r *http.Request) error {
	var ttlText string
	c, err := s.find(r, httpapi.Parameters{"ttl": httpapi.Text(&ttlText)})
	if err != nil {
		return err
	}
	var ttl config.Duration
	if ttlText != "" {
		if err := ttl.UnmarshalText([]byte(ttlText)); err != nil {
			return httpapi.Problemf(http.StatusBadRequest, "ttl %v", err)
		} else if ttl == 0 {
			return httpapi.Problemf(http.StatusBadRequest, "ttl must be above zero; leave it out to get the cache's own")
		}
	}
	if err = s.storeBody(c, r, time.Duration(ttl)); errors.Is(err, errTooLarge) {
		httpapi.RefuseBody(w, r, errTooLarge)
		return nil
	}
	return done(w, err)
}

// storeBody reserves memory for the value until it is stored.
func (s *Set) storeBody(c *cache.Cache, r *http.Request, ttl time.Duration) error {
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return httpapi.Problemf(http.StatusUnsupportedMediaType, "a value is stored byte for byte, so leave Content-Encoding out")
	}
	size := r.ContentLength
	if size > cache.MaxValueBytes {
		return errTooLarge
	} else if size < 0 {
		size = cache.MaxValueBytes
	}
	if !s.putMemory.TryAcquire(size) {
		return errBusy
	}
	defer s.putMemory.Release(size)
	value := bytes.NewBuffer(make([]byte, 0, max(r.ContentLength, 0)+bytes.MinRead))
	if _, err := value.ReadFrom(io.LimitReader(r.Body, cache.MaxValueBytes+1)); err != nil {
		return httpapi.Problemf(http.StatusBadRequest, "the body cannot be read: %v. Nothing was stored", err)
	} else if value.Len() > cache.MaxValueBytes {
		return errTooLarge
	}
	return c.Put(r.Context(), r.PathValue("key"), value.Bytes(), ttl)
}

func deleteEntry(c *cache.Cache, w http.ResponseWriter, r *http.Request) error {
	return done(w, c.Delete(r.Context(), r.PathValue("key")))
}

func clearCache(c *cache.Cache, w http.ResponseWriter, r *http.Request) error {
	return done(w, c.Clear(r.Context()))
}

func done(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// explainLoad tells the caller why a load failed, and leaves any other error as it is.
// The server's own message may name hosts, accounts and tables, so it goes only to the log.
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

type summary struct {
	Name       string       `json:"name"`
	TTL        string       `json:"ttl"`
	MaxEntries int          `json:"max_entries,omitzero"`
	Load       *loadSummary `json:"load,omitzero"`
	Store      string       `json:"store"`
	cache.Stats
}

type loadSummary struct {
	Server      string `json:"server"`
	Query       string `json:"query"`
	Concurrency int    `json:"concurrency"`
}

func (s *Set) list(*http.Request) (map[string][]summary, error) {
	var all []summary
	for _, c := range s.caches {
		all = append(all, summary{
			Name: c.config.Name, TTL: c.config.TTL.String(), MaxEntries: c.config.MaxEntries, Load: (*loadSummary)(c.config.Load),
			Store: s.store, Stats: c.Stats(),
		})
	}
	return map[string][]summary{"caches": all}, nil
}
