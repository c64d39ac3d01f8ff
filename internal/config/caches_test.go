package config

import (
	"strings"
	"testing"
	"time"
)

func TestCacheDefaults(t *testing.T) {
	got := mustParse(t, withDSN("/d")+`caches: [{name: c, load: {query: "SELECT 1 FROM t WHERE id = ?"}}]`).Caches[0]
	if got.TTL != Duration(10*time.Minute) || got.MaxEntries != 0 || got.Load.Server != "a" || got.Load.Concurrency != 8 {
		t.Errorf("got %+v with %+v", got, got.Load)
	}
}

func TestCacheMistakesAreNamed(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"caches: [{ttl: 1m}]", "caches[0].name: is missing"},
		{"caches: [{name: a}, {name: a}]", "caches[1].name: repeats"},
		{"caches: [{name: a/b}]", "must be up to 48"},
		{"caches: [{name: a, max_entries: -1}]", "max_entries: must be from 1"},
		{"caches: [{name: a, load: {query: 'SELECT ?'}}]", "load.server: must be the name"},
		{withDSN("/d") + "caches: [{name: a, load: {server: b, query: 'SELECT ?'}}]", "load.server: must be the name"},
		{withDSN("/d") + "caches: [{name: a, load: {query: 'DELETE FROM t WHERE id = ?'}}]", "load.query: must be a SELECT"},
		{withDSN("/d") + "caches: [{name: a, load: {query: 'SELECT ?', concurrency: 17}}]", "concurrency: must be from 1 to 16"},
	} {
		if _, err := Parse("/etc/crossfade/c.yaml", []byte(c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.text, err, c.want)
		}
	}
}
