//go:build linux

// Package examples runs what is under examples/, and the tutorial, as their readers would.
package examples

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

var must = testenv.Must

func need(t *testing.T, program string) {
	if _, err := exec.LookPath(program); err != nil {
		testenv.Missing(t, program)
	}
}

func example(t *testing.T, name string) string { return filepath.Join(rig.Root(t), "examples", name) }

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

// serve starts a tracker on an embedded store, with an example's config.
func serve(t *testing.T, config string) (*rig.Site, *rig.Tracker) {
	need(t, "curl")
	site := rig.NewSite(t, rig.Config{})
	site.WriteFile("crossfade.yaml", []byte(read(t, example(t, config))))
	return site, site.StartTracker("a")
}

// listed returns the id, type and time of the events at a path.
func listed(t *testing.T, tracker *rig.Tracker, path string) string {
	t.Helper()
	var page struct {
		Events []struct{ ID, Type, Time string }
	}
	must(t, json.Unmarshal(tracker.Get(path).Body, &page))
	return fmt.Sprint(page.Events)
}

func TestCurl(t *testing.T) {
	t.Parallel()
	site, tracker := serve(t, "crossfade.yaml")
	for range 2 {
		result := site.Run(fmt.Sprintf("env TRACKER=%s '%s'", tracker.URL(), example(t, "curl.sh"))).Says(`"accepted":2`, `"accepted":1`, `"amount":25`)
		if strings.Contains(result.Stdout, `"amount":20`) || strings.Count(result.Stdout, `"id":"c-1"`) != 2 {
			t.Errorf("want the click once in each list, and the purchase corrected:\n%s", result.Stdout)
		}
	}
}

func TestProducers(t *testing.T) {
	t.Parallel()
	need(t, "kcat")
	kafka := rig.SharedKafka(t)
	site := rig.NewSite(t, rig.Config{Kafka: kafka})
	site.Run("migrator init")
	tracker, brokers, topic := site.StartTracker("a"), strings.Join(kafka.Brokers, ","), kafka.Topics[0]
	site.Run(fmt.Sprintf("env BROKERS=%s TOPIC=%s '%s'", brokers, topic, example(t, "kcat.sh")))
	id := site.Run(fmt.Sprintf("go run -C '%s' . -brokers %s -topic %s", example(t, "producer"), brokers, topic)).Stdout
	testenv.Await(t, "the events", func() bool {
		return listed(t, tracker, "/v1/users/u-7/events") == "[{k-2 view 2027-01-02T10:05:00Z} {k-1 click 2027-01-02T10:00:00Z}]" &&
			strings.HasPrefix(listed(t, tracker, "/v1/users/u-9/events"), "[{"+strings.TrimSpace(id)+" click ")
	})
	tracker.Stop()
}

func TestLibrary(t *testing.T) {
	t.Parallel()
	store := rig.Cassandra{Hosts: testenv.Cassandra(t), Keyspace: testenv.Name()}
	defer store.DropKeyspace(t)
	line := fmt.Sprintf("go run -C '%s' . -hosts %s -keyspace %s", example(t, "library"), strings.Join(store.Hosts, ","), store.Keyspace)
	rig.NewSite(t, rig.Config{}).Run(line).Says("u-42 click {\"campaign_id\":17}\n")
}

func TestOtherTrackersPayloads(t *testing.T) {
	t.Parallel()
	const (
		order  = "{m-3 Order Completed 2027-01-02T10:00:00.123Z}"
		page   = "{m-1 page 2027-01-02T09:58:00Z}"
		basket = "{3f0c1b52-7a41-4c1e-9d55-0a6b2f9e1c02 add_to_basket 2027-01-02T10:00:00.123Z}"
		view   = "{3f0c1b52-7a41-4c1e-9d55-0a6b2f9e1c01 page_view 2027-01-02T09:58:00Z}"
		placed = "{ce-2 com.example.order.placed 2027-01-02T10:00:00.123Z}"
	)
	for format, lists := range map[string]map[string]string{
		"segment": {
			"users/u-42/events": order + " {m-2 identify 2027-01-02T09:59:00Z}", "users/a-91/events": page,
			"lookup/order/o-17": order, "lookup/campaign/winter": page,
		},
		"snowplow":    {"users/d-5/events": basket + " " + view, "lookup/session/s-1": basket + " " + view, "lookup/campaign/winter": view},
		"cloudevents": {"users/u-42/events": placed + " {ce-1 com.example.account.opened 2027-01-02T09:59:00Z}", "lookup/order/o-17": placed},
	} {
		t.Run(format, func(t *testing.T) {
			site, tracker := serve(t, format+"/crossfade.yaml")
			file := example(t, format+"/events.jsonl")
			site.Run(fmt.Sprintf("curl --silent %s/v1/events --data-binary '@%s'", tracker.URL(), file)).Says(`"rejected":[]`)
			tracker.Stop()
			site.Run("tracker import '" + file + "'") // the same events by another way add nothing
			tracker = site.StartTracker("a")
			for path, want := range lists {
				if got := listed(t, tracker, "/v1/"+path); got != "["+want+"]" {
					t.Errorf("%s has %s, want %s", path, got, want)
				}
			}
		})
	}
}
