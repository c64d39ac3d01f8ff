//go:build linux

// Package openapi holds real trackers to the description that they serve, for every operation in it.
package openapi

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"go.yaml.in/yaml/v3"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// features turns on all that has routes of its own.
const features = `
rollups: [{name: spend, index: campaign_id, value: cost}]
alerts: {rules: [{name: overspend, rollup: spend, stat: sum, above: 0.1}]}
caches: [{name: campaigns, ttl: 10m}]
`

// samples are right values for parameters, by name or by the start of the path and the name.
var samples = map[string]string{
	"user_id": "u-42", "index": "campaign_id", "value": "17", "key": "17", "type": "click",
	"name": "spend", "rollup": "spend", "/v1/caches name": "campaigns", "rule": "overspend", "ttl": "1m", "step": "1h",
	"user": "u-42", "folder": "app", "file": "main.js", "after": "1800000000", "/v1/erasures id": strings.Repeat("0", 20),
	"from": time.Now().Add(-2 * time.Hour).Format(time.RFC3339), "to": fmt.Sprint(time.Now().Add(time.Hour).Unix()), "at": time.Now().Format(time.RFC3339),
}

// sample returns a right value for a parameter, or nothing if neither this test nor the description knows one.
func sample(path string, parameter *openapi3.Parameter) string {
	for key, value := range samples {
		if prefix, name, _ := strings.Cut(key, " "); name == parameter.Name && strings.HasPrefix(path, prefix) {
			return value
		}
	}
	schema := parameter.Schema.Value
	for _, value := range slices.Concat([]any{parameter.Example, schema.Default}, schema.Enum) {
		if value != nil {
			return fmt.Sprint(value)
		}
	}
	return samples[parameter.Name]
}

func start(t *testing.T, config rig.Config, more string) (*rig.Site, api) {
	site := rig.NewSite(t, config)
	text, err := yaml.Marshal(config)
	must(t, err)
	text = fmt.Appendf(text, "http: {tokens: {write: %s, read: %s, operate: %s, monitor: %s, erase: {desk: %s}}}\n%s",
		token("write"), token("read"), token("operate"), token("monitor"), token("erase"), more)
	site.WriteFile("crossfade.yaml", text)
	site.Run("migrator init")
	return site, describe(t, site.StartTracker("a"))
}

var succeeded = []int{http.StatusOK, http.StatusAccepted, http.StatusNoContent}

func TestEveryOperationOnAFullSite(t *testing.T) {
	t.Parallel()
	config := rig.SharedStores(t)
	config.Kafka = rig.SharedKafka(t)
	_, api := start(t, config, features)
	post, history := api.operation("POST", "/v1/events"), api.operation("GET", "/v1/users/{user_id}/events")
	post.withBody(`[{"user_id":"u-42","type":"click","campaign_id":17,"cost":0.35}, {"user_id":"u-42","campaign_id":17}]`).settle(t).is(http.StatusAccepted)
	testenv.Await(t, "the events", func() bool { return bytes.Count(history.send(t).body, []byte("u-42")) >= 2 })
	rollup := api.operation("GET", "/v1/rollups/{name}/{key}")
	testenv.Await(t, "their rollup", func() bool { return bytes.Contains(rollup.send(t).body, []byte("0.35")) })

	var erasure struct{ ID string }
	erase := api.operation("DELETE", "/v1/users/{user_id}").with("user_id", "u-43")
	must(t, json.Unmarshal(erase.settle(t).is(http.StatusAccepted).body, &erasure))

	for _, r := range api.operations() {
		if r.route.Path == "/v1/erasures/{id}" {
			r = r.with("id", erasure.ID)
		}
		t.Run(r.String(), func(t *testing.T) {
			tryRightRequests(t, r)
			tryWrongRequests(t, r)
			tryRights(t, r)
		})
	}

	t.Run("outage", func(t *testing.T) {
		db, err := sql.Open("mysql", config.MySQL.Servers[0].DSN)
		must(t, err)
		defer db.Close()
		_, err = db.ExecContext(t.Context(), "RENAME TABLE crossfade_cells TO gone")
		must(t, err)
		testenv.Await(t, "the lease to end", func() bool { return api.operation("GET", "/readyz").send(t).status == http.StatusServiceUnavailable })
		history.send(t).is(http.StatusServiceUnavailable)
		var all sync.WaitGroup // some wait for seconds before they give up
		for _, r := range api.operations() {
			all.Go(func() { t.Run(r.String(), func(t *testing.T) { r.send(t) }) })
		}
		all.Wait()
	})
}

func tryRightRequests(t *testing.T, plain request) {
	requests := []request{plain}
	for _, parameter := range plain.parameters() {
		if value := sample(plain.route.Path, parameter); value != "" && !parameter.Required {
			requests = append(requests, plain.with(parameter.Name, value))
		}
	}
	for _, r := range requests {
		if err := r.invalid(t); err != nil {
			t.Fatalf("add a sample for the parameter, or an example of the body to the description: %v", err)
		}
		r.settle(t).is(succeeded...)
	}
}

// tryWrongRequests wants the tracker to refuse whatever the description does not allow.
func tryWrongRequests(t *testing.T, plain request) {
	requests := []request{plain.with("no_such_parameter", "1")}
	for _, parameter := range plain.parameters() {
		for _, value := range []string{"no/such é", "-1", "99999999999", strings.Repeat("x", 2000)} {
			requests = append(requests, plain.with(parameter.Name, value))
		}
	}
	if plain.body != "" {
		requests = append(requests, plain.withBody("{"), plain.withBody("{}"), plain.withBody("[]"), plain.withHeader("Content-Encoding", "br"))
	}
	for _, r := range requests {
		if answer, err := r.settle(t), r.invalid(t); answer.status >= 500 || (err != nil && answer.status < 400) {
			t.Errorf("%.200s with the body %q gets %d %.200s; the description says %v", answer.to, r.body, answer.status, answer.body, err)
		}
	}
}

func tryRights(t *testing.T, r request) {
	r.withHeader("Host", "other.example").send(t).is(http.StatusForbidden)
	if r.right() == "" {
		return
	}
	r.withHeader("Authorization", "").send(t).is(http.StatusUnauthorized)
	for _, right := range []string{"write", "read", "operate", "monitor", "erase"} {
		if right != r.right() && (right != "operate" || r.right() != "monitor") {
			r.withHeader("Authorization", "Bearer "+token(right)).send(t).is(http.StatusForbidden)
		}
	}
}

func TestEveryOperationOnABareSite(t *testing.T) {
	t.Parallel()
	_, api := start(t, rig.Config{Indexes: []rig.Index{{Name: "campaign_id"}}}, "")
	for _, r := range api.operations() {
		r.send(t)
	}

	post := api.operation("POST", "/v1/events")
	lines := post.withHeader("Content-Type", "application/x-ndjson").withBody(`{"user_id":7,"id":1}` + "\n{}\n" + `{"user_id":7,"id":1,"event_version":2,"retracted":true}`)
	must(t, lines.invalid(t))
	lines.settle(t).is(http.StatusOK)
	post.withBody(strings.Repeat("{}\n", 50_001)).send(t).is(http.StatusRequestEntityTooLarge)
	post.withHeader("Content-Encoding", "br").send(t).is(http.StatusUnsupportedMediaType)

	versions := api.operation("GET", "/v1/users/{user_id}/events").with("user_id", "7").with("versions", "all").with("limit", "1")
	var first struct{ Next string }
	must(t, json.Unmarshal(versions.settle(t).is(http.StatusOK).body, &first))
	versions.with("cursor", first.Next).settle(t).is(http.StatusOK)
	versions.with("cursor", "x").settle(t).is(http.StatusBadRequest)
}
