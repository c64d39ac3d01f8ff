package rollup

import (
	"errors"
	"fmt"
	"maps"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/gocql/gocql"
	"github.com/google/go-cmp/cmp"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/cassandra"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
)

func TestRandomHistoriesOnEmbedded(t *testing.T) {
	t.Parallel()
	for seed := range 6 {
		store := openEmbedded(t)
		playHistory(t, store, store.Table(), seed)
	}
}

func TestRandomHistoriesOnMySQL(t *testing.T) {
	t.Parallel()
	dsns := testenv.MySQL(t)
	store, err := mysql.Open(mysql.Options{Servers: []mysql.Server{{Name: "east", DSN: dsns[0]}, {Name: "west", DSN: dsns[1]}}})
	must(t, err)
	defer store.Close()
	must(t, store.Init(t.Context()))
	for seed := range 3 {
		playHistory(t, store, store.TableOn("east"), 100+seed)
	}
}

func TestRandomHistoriesOnCassandra(t *testing.T) {
	t.Parallel()
	options := cassandra.Options{Hosts: testenv.Cassandra(t), Keyspace: testenv.Name(), Buckets: map[string]time.Duration{"campaign201": day}}
	store, err := cassandra.Open(options)
	must(t, err)
	defer func() {
		must(t, store.Close())
		cluster := gocql.NewCluster(options.Hosts...)
		cluster.Timeout = time.Minute
		session, err := cluster.CreateSession()
		must(t, err)
		defer session.Close()
		must(t, session.Query("DROP KEYSPACE IF EXISTS "+options.Keyspace).Exec())
	}()
	must(t, store.Init(t.Context()))
	for seed := range 3 {
		playHistory(t, store, store.Table(), 200+seed)
	}
}

var campaigns = []string{"a", "b", "c/é"}

// history makes up events, and what happens to the workers meanwhile.
type history struct {
	*testSite
	*rand.Rand
	prefix  string
	latest  []events.Event // of each id
	delayed []events.Event // first versions that their corrections have overtaken
}

func playHistory(t *testing.T, store driver.Store, table driver.Table, seed int) {
	t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
		h := &history{testSite: siteOn(t, store, table, fmt.Sprint("campaign", seed)), Rand: rand.New(rand.NewPCG(uint64(seed), 9)), prefix: fmt.Sprint(seed, "-")}
		h.rollup.Type = fmt.Sprint("click", seed) // earlier histories share the store
		if seed%3 == 2 {
			h.rollup.Tiers = []config.Tier{{Step: config.Duration(2 * time.Hour), Retention: config.Duration(3 * day)}, {Step: config.Duration(7 * day), Retention: config.Duration(300 * day)}}
		}
		recordAt := seed % 2 * 8 // half of the rollups are added later
		resume := func() {}
		for step := range 30 {
			if step == recordAt {
				h.record()
			}
			h.write(h.batch()...)
			switch h.IntN(8) {
			case 0, 1, 2:
				if err := h.workerOn(h.crashing(h.IntN(60), h.IntN(2) == 0)).Drain(t.Context()); !errors.Is(err, errCrashed) {
					must(t, err)
				}
			case 3:
				resume()
				_, resume = h.stall([]string{"rollup-heads", "rollup-pages"}[h.IntN(2)])
			case 4: // a worker whose clock is behind the others'
				w := h.workerOn(h)
				w.now = func() time.Time { return h.now().Add(-20 * time.Minute) }
				must(t, w.Drain(t.Context()))
			case 5:
				h.ahead.Add(int64(h.within([]time.Duration{20 * time.Minute, 3 * day}[h.IntN(2)])))
			case 6:
				h.drain()
				if step >= recordAt {
					resume()
					resume = func() {}
					h.compare()
				}
			}
		}
		h.write(h.delayed...)
		h.expectVerified()
		h.drain()
		resume()
		h.compare()
		h.expectVerified()
	})
}

func (h *history) within(d time.Duration) time.Duration { return time.Duration(h.Int64N(int64(d))) }

func (h *history) event(id string) events.Event {
	age := []time.Duration{20 * time.Second, 15 * time.Minute, 3 * time.Hour, 16 * day, 400 * day, -2 * day}[h.IntN(6)]
	at := h.now().Add(-time.Duration(h.Float64() * float64(age)))
	if h.IntN(5) == 0 { // on a boundary, or just before it
		at = at.Truncate(time.Hour).Add(-time.Duration(h.IntN(2)) * time.Microsecond)
	}
	costs := []string{fmt.Sprintf("%d.%02d", h.IntN(50), h.IntN(100)), "0.1", fmt.Sprint(-h.IntN(9), "e-3"), "9007199254740993", `"0.35"`, "null"}
	e := click(id, at, campaigns[h.IntN(len(campaigns))], costs[h.IntN(len(costs))])
	e.Type = h.rollup.Type
	if h.IntN(10) == 0 {
		e.Type = "view"
	}
	return e
}

func (h *history) batch() (batch []events.Event) {
	for range 1 + h.IntN(25) {
		i := h.IntN(len(h.latest) + 1)
		switch kind := h.IntN(10); {
		case kind < 5 || i == len(h.latest):
			e := h.event(fmt.Sprint(h.prefix, len(h.latest)))
			h.latest = append(h.latest, e)
			if kind == 0 {
				h.delayed = append(h.delayed, e)
			} else {
				batch = append(batch, e)
			}
		case kind < 7 && len(h.sent) > 0:
			batch = append(batch, h.sent[h.IntN(len(h.sent))])
		case kind < 9:
			e := h.event(h.latest[i].ID)
			e.Version = h.latest[i].Version + 1
			if h.IntN(2) == 0 {
				e.Time = h.latest[i].Time
			}
			h.latest[i], batch = e, append(batch, e)
		default:
			h.latest[i] = retraction(h.latest[i])
			batch = append(batch, h.latest[i])
		}
	}
	return batch
}

// compare checks every tier against sums of fractions, made straight from what was sent.
func (h *history) compare() {
	h.Helper()
	newest := map[string]events.Event{}
	for _, e := range h.sent {
		if e.Version > newest[e.ID].Version {
			newest[e.ID] = e
		}
	}
	compared := 0
	for _, campaign := range campaigns {
		for _, tier := range h.rollup.Tiers {
			step, reach := time.Duration(tier.Step), time.Duration(tier.Retention)
			if reach == 0 {
				reach = 500 * day
			}
			answer := h.ask(campaign, Query{From: h.now().Add(step - reach), To: h.now().Add(3 * day), Step: step})
			if !answer.KeptFrom.IsZero() || answer.Tier != tier.Step.String() {
				h.Fatalf("the tier of %s answered from %s, with buckets of %s", step, answer.KeptFrom, answer.Tier)
			}
			values := map[int64][]*big.Rat{}
			for _, e := range newest {
				key, _ := e.Field("campaign")
				cost, hasCost := e.Field("cost")
				if key == campaign && hasCost && !e.Retracted && e.Type == h.rollup.Type && !e.Time.Before(answer.From) {
					start := e.Time.Unix() - e.Time.Unix()%int64(step.Seconds())
					values[start] = append(values[start], rational(cost))
				}
			}
			var want, got []string
			for _, start := range slices.Sorted(maps.Keys(values)) {
				list, sum := values[start], new(big.Rat)
				for _, value := range list {
					sum.Add(sum, value)
				}
				want = append(want, fmt.Sprint(start, len(list), sum, slices.MinFunc(list, (*big.Rat).Cmp), slices.MaxFunc(list, (*big.Rat).Cmp)))
			}
			for _, b := range answer.Buckets {
				got = append(got, fmt.Sprint(b.Time.Unix(), b.Count, rational(string(b.Sum)), rational(string(b.Min)), rational(string(b.Max))))
			}
			if diff := cmp.Diff(want, got); diff != "" {
				h.Fatalf("campaign %s in steps of %s (-want +got):\n%s", campaign, step, diff)
			}
			compared += len(want)
		}
	}
	if compared == 0 && len(h.sent) > 50 {
		h.Fatal("nothing was compared")
	}
}
