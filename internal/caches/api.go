package caches

import (
	"bytes"
	_ "embed"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/crossfade/crossfade/cache"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/httpapi"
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
		{Method: http.MethodGet, Path: "/v1/caches", Summary: "List the caches", Needs: httpapi.MayOperate, Handle: s.list},
		{Method: http.MethodDelete, Path: "/v1/caches/{name}", Summary: "Clear a cache", Needs: httpapi.MayOperate, Handle: s.on(clearCache)},
		{Method: http.MethodGet, Path: entry, Summary: "Read a cached value", Needs: httpapi.MayRead, Handle: s.on(s.get)},
		{Method: http.MethodPut, Path: entry, Summary: "Store a value", Needs: httpapi.MayWrite, Handle: s.on(s.put, "ttl")},
		{Method: http.MethodDelete, Path: entry, Summary: "Delete a cached value", Needs: httpapi.MayWrite, Handle: s.on(deleteEntry)},
	}}
}

// on finds a request's cache, and refuses any parameters but the given ones.
func (s *Set) on(handle func(*cache.Cache, http.ResponseWriter, *http.Request) error, parameters ...string) httpapi.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) error {
		name := r.PathValue("name")
		i := slices.IndexFunc(s.caches, func(c named) bool { return c.config.Name == name })
		if i < 0 {
			return httpapi.Problemf(http.StatusNotFound, "no cache is called %.64q: add it under caches in the config", name)
		}
		if err := checkParameters(r.URL.RawQuery, parameters); err != nil {
			return err
		}
		return handle(s.caches[i].Cache, w, r)
	}
}

func checkParameters(rawQuery string, known []string) error {
	if rawQuery == "" {
		return nil
	}
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return httpapi.Problemf(http.StatusBadRequest, "the query string cannot be read: %v", err)
	}
	for parameter, values := range query {
		if !slices.Contains(known, parameter) || len(values) > 1 {
			return httpapi.Problemf(http.StatusBadRequest, "the parameter %.64q is unknown or repeated; a ? inside a key is written %%3F", parameter)
		}
	}
	return nil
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
	if header.Set("Crossfade-Cache", outcome); !result.Found {
		return errNoValue
	}
	// The console shares this origin, so no writer gets to choose a type that a browser would run.
	header.Set("Content-Type", contentType)
	header.Set("Content-Security-Policy", "sandbox")
	header.Set("Content-Length", strconv.Itoa(len(result.Value)))
	_, _ = w.Write(result.Value) // a client that has gone needs no answer
	return nil
}

func (s *Set) put(c *cache.Cache, w http.ResponseWriter, r *http.Request) error {
	var ttl config.Duration
	if query := r.URL.Query(); query.Has("ttl") {
		if err := ttl.UnmarshalText([]byte(query.Get("ttl"))); err != nil {
			return httpapi.Problemf(http.StatusBadRequest, "ttl %v", err)
		} else if ttl == 0 {
			return httpapi.Problemf(http.StatusBadRequest, "ttl must be above zero; leave it out to get the cache's own")
		}
	}
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return httpapi.Problemf(http.StatusUnsupportedMediaType, "a value is stored byte for byte, so leave Content-Encoding out")
	}
	size := r.ContentLength
	if size > cache.MaxValueBytes {
		return refuseLarge(w, r)
	} else if size < 0 {
		size = cache.MaxValueBytes
	}
	if !s.room.TryAcquire(size) {
		return errBusy
	}
	defer s.room.Release(size)
	value := bytes.NewBuffer(make([]byte, 0, max(r.ContentLength, 0)+bytes.MinRead))
	if _, err := value.ReadFrom(io.LimitReader(r.Body, cache.MaxValueBytes+1)); err != nil {
		return httpapi.Problemf(http.StatusBadRequest, "the body cannot be read: %v. Nothing was stored", err)
	} else if value.Len() > cache.MaxValueBytes {
		return refuseLarge(w, r)
	}
	return done(w, c.Put(r.Context(), r.PathValue("key"), value.Bytes(), time.Duration(ttl)))
}

// refuseLarge first discards the body for a moment, for the clients that read nothing until they have sent it all.
func refuseLarge(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Connection", "close")
	if r.Header.Get("Expect") == "" && http.NewResponseController(w).SetReadDeadline(time.Now().Add(250*time.Millisecond)) == nil {
		_, _ = io.Copy(io.Discard, r.Body)
	}
	return errTooLarge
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
