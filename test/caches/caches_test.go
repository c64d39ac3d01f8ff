//go:build linux

// Package caches tries the caches through real trackers.
package caches

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	plain       = "caches:\n- {name: plain, ttl: 400d}\n- {name: small, max_entries: 5}\n"
	readThrough = "- {name: campaigns, load: {server: west, query: 'SELECT name, budget FROM campaigns WHERE id >= ?'}}\n"
)

var must = testenv.Must

func newSite(t *testing.T, config rig.Config, caches string) *rig.Site {
	site := rig.NewSite(t, config)
	text, err := yaml.Marshal(config)
	must(t, err)
	site.WriteFile("crossfade.yaml", append(text, caches...))
	site.Run("migrator init")
	return site
}

type answer struct {
	header http.Header
	body   string
}

// ask makes a request such as "GET plain/k", which must get the given status.
func ask(t *testing.T, tracker *rig.Tracker, line, body string, status int) answer {
	t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, tracker.URL()+"/v1/caches/"+path, strings.NewReader(body))
	must(t, err)
	request.Header.Set("Content-Type", "text/html")
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	if response.StatusCode != status {
		t.Fatalf("%.60s: status %d, want %d: %.300s", line, response.StatusCode, status, text)
	}
	return answer{response.Header, string(text)}
}

func (a answer) is(t *testing.T, body, contentType, outcome string) {
	t.Helper()
	if a.body != body || a.header.Get("Content-Type") != contentType || a.header.Get("Crossfade-Cache") != outcome {
		t.Errorf("got %.100q with %v, want %.100q as %s, a %s", a.body, a.header, body, contentType, outcome)
	}
}

func TestEmbedded(t *testing.T) {
	t.Parallel()
	a := newSite(t, rig.Config{Retention: "400d"}, plain).StartTracker("a")
	tryPlain(t, a, a, "embedded")
	for line, status := range map[string]int{
		"GET nope/k": 404, "DELETE nope": 404, "DELETE plain/": 400, "GET plain/" + strings.Repeat("k", 513): 400, "GET plain/%FF": 400,
		"PUT plain/k?ttl=5": 400, "PUT plain/k?ttl=0s": 400, "PUT plain/k?ttl=-1s": 400, "PUT plain/k?tll=1s": 400, "DELETE plain?key=k": 400,
	} {
		ask(t, a, line, "", status)
	}
	largest := strings.Repeat("x", 1<<20)
	ask(t, a, "PUT plain/k", largest, 204)
	ask(t, a, "PUT plain/k", largest+"x", 413)
	ask(t, a, "PUT plain/k", strings.Repeat(largest, 16), 413)
	unannounced, err := http.NewRequestWithContext(t.Context(), http.MethodPut, a.URL()+"/v1/caches/plain/k", io.MultiReader(strings.NewReader(largest+"x")))
	must(t, err)
	response, err := http.DefaultClient.Do(unannounced)
	must(t, err)
	response.Body.Close()
	if response.StatusCode != http.StatusRequestEntityTooLarge {
		t.Errorf("a large value without Content-Length: status %d", response.StatusCode)
	}
	ask(t, a.Restart(), "GET plain/k", "", 200).is(t, largest, "application/octet-stream", "hit")
}

func TestServers(t *testing.T) {
	t.Parallel()
	for _, store := range []string{"mysql", "cassandra"} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			config := rig.Config{}
			if dsns := testenv.MySQL(t); store == "mysql" {
				config.MySQL.Servers = []rig.Server{{Name: "east", DSN: dsns[0]}, {Name: "west", DSN: dsns[1]}}
			} else {
				config = rig.SharedStores(t)
			}
			change := campaigns(t, config)
			site := newSite(t, config, plain+readThrough)
			a, b := site.StartTracker("a"), site.StartTracker("b")
			tryPlain(t, a, b, store)

			// A busy machine can make a tracker bypass its store for a moment.
			testenv.Await(t, "the row to be cached", func() bool {
				ask(t, a, "GET campaigns/17", "", 200)
				return ask(t, b, "GET campaigns/17", "", 200).header.Get("Crossfade-Cache") == "hit"
			})
			change("UPDATE campaigns SET budget = NULL")
			ask(t, a, "DELETE campaigns/17", "", 204)
			ask(t, b, "GET campaigns/17", "", 200).is(t, `{"name":"Spring","budget":null}`, "application/json", "miss")
			ask(t, b, "GET campaigns/18", "", 404)
			ask(t, b, "GET campaigns/1", "", 502)
			change("DROP TABLE campaigns")
			if got := ask(t, b, "GET campaigns/19", "", 503).body; !strings.Contains(got, "does not exist") || strings.Contains(got, "west") {
				t.Errorf("a missing table is explained as %s", got)
			}
		})
	}
}

func TestWithoutCassandra(t *testing.T) {
	t.Parallel()
	config := rig.SharedStores(t)
	campaigns(t, config)
	site := newSite(t, config, plain+readThrough)
	config.Cassandra.DropKeyspace(t)
	a := site.StartTracker("a")
	ask(t, a, "GET campaigns/17", "", 200).is(t, `{"name":"Spring","budget":1200.50}`, "application/json", "miss")
	for _, line := range []string{"GET plain/k", "PUT plain/k", "DELETE campaigns/17", "DELETE campaigns"} {
		ask(t, a, line, "", 503)
	}
}

// campaigns makes the table that is read through, and returns a way to change it.
func campaigns(t *testing.T, config rig.Config) func(statement string) {
	db, err := sql.Open("mysql", config.MySQL.Servers[1].DSN)
	must(t, err)
	t.Cleanup(func() { db.Close() })
	change := func(statement string) {
		_, err := db.ExecContext(t.Context(), statement)
		must(t, err)
	}
	change("CREATE TABLE campaigns (id INT PRIMARY KEY, name TEXT, budget DECIMAL(10,2))")
	change("INSERT INTO campaigns VALUES (1, 'Winter', 0), (17, 'Spring', 1200.5)")
	return change
}

type summary struct {
	Name, TTL, Store        string
	Hits, Misses, Evictions int
}

func list(t *testing.T, tracker *rig.Tracker) []summary {
	var all struct{ Caches []summary }
	must(t, json.Unmarshal(tracker.Get("/v1/caches").Body, &all))
	return all.Caches
}

func tryPlain(t *testing.T, a, b *rig.Tracker, store string) {
	const page = "<script>alert(1)</script>"
	ask(t, a, "PUT plain/a%2Fb", page, 204)
	ask(t, b, "GET plain/a%2Fb", "", 200).is(t, page, "application/octet-stream", "hit")
	ask(t, a, "DELETE plain/a%2Fb", "", 204)
	ask(t, b, "GET plain/a%2Fb", "", 404)
	ask(t, a, "PUT plain/k?ttl=7300d", `{"n": 1}`, 204)
	ask(t, b, "GET plain/k", "", 200).is(t, `{"n": 1}`, "application/json", "hit")
	ask(t, a, "DELETE plain", "", 204)
	ask(t, b, "GET plain/k", "", 404)
	ask(t, a, "PUT plain/k?ttl=1us", "v", 204)
	ask(t, b, "GET plain/k", "", 404)
	if got, want := list(t, b)[0], (summary{Name: "plain", TTL: "400d", Store: store, Hits: 2, Misses: 3}); got != want {
		t.Errorf("listed %+v, want %+v", got, want)
	}
	if metrics := b.Get("/metrics"); !strings.Contains(string(metrics.Body), `crossfade_cache_misses_total{cache="plain"} 3`) {
		t.Errorf("the metrics lack the misses")
	}

	const keys, kept = 20, 5
	for i := range keys {
		ask(t, []*rig.Tracker{a, b}[i%2], fmt.Sprint("PUT small/", i), "v", 204)
	}
	testenv.Await(t, "the evictions", func() bool {
		evictions := list(t, a)[1].Evictions
		if a != b {
			evictions += list(t, b)[1].Evictions
		}
		return evictions >= keys-kept
	})
	for i := range keys {
		ask(t, a, fmt.Sprint("GET small/", i), "", map[bool]int{true: 404, false: 200}[i < keys-kept])
	}
}
