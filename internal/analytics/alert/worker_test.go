package alert

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/lease"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	highRule  = "  rules: [{name: r, rollup: spend, stat: sum, above: 5}]"
	quietRule = "  rules: [{name: r, rollup: spend, silence: 2h, step: 1h}]"
)

// metric returns the value of a worker's metric that has one series.
func metric(t *testing.T, w *Worker, name string) float64 {
	t.Helper()
	families, err := w.Registry.(*prometheus.Registry).Gather()
	must(t, err)
	for _, family := range families {
		if family.GetName() == name {
			return family.Metric[0].GetGauge().GetValue() + family.Metric[0].GetCounter().GetValue()
		}
	}
	t.Fatalf("there is no metric %s", name)
	return 0
}

func TestNothingFiresTwice(t *testing.T) {
	s := newSite(t, highRule)
	s.put("old", -5, 9, 9, 9, 1, 1)
	s.put("k", 0, 1, 9, 9, 9, 1, 1, 1)
	s.put("<\x00>", 1, 9, 9, 9, 9, 9, 9)
	a, b := s.worker(), s.worker()
	s.run(0, 2, a, b)
	s.told("<\x00> firing 1", "k firing 1")
	s.run(3, 3, a, b, s.worker())
	restarted := s.worker()
	s.run(4, 5, restarted)
	s.told("k resolved 1")
	s.put("k", -3, 9, 9, 9, 9, 9, 9, 9, 9) // a backfill
	s.run(6, 7, restarted, a)
	s.told()
	equal(t, "the gauge", metric(t, a, "crossfade_alerts_firing"), 1)
	equal(t, "the ended alerts", len(list(t, a.Service, Filter{State: Resolved}).Alerts), 1)
}

func TestLateEventsDoNotEndASilence(t *testing.T) {
	s := newSite(t, quietRule)
	s.put("k", 0, 1)
	w := s.worker()
	s.run(1, 3, w)
	s.put("k", 2, 1)
	s.run(4, 7, w)
	s.told("k firing 2")
}

// flaky fails swaps, before or after they have landed.
type flaky struct {
	driver.Table
	mu     sync.Mutex
	random *rand.Rand // nil for no faults
}

func (f *flaky) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (swapped bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	luck := 2
	if f.random != nil {
		luck = f.random.IntN(16)
	}
	if luck != 0 {
		swapped, err = f.Table.Swap(ctx, at, field, old, next, ttl)
	}
	if luck < 2 {
		return false, errors.New("injected")
	}
	return swapped, err
}

func TestRivalsAndCrashesGiveWhatATrialGives(t *testing.T) {
	const hours = 40
	for seed, condition := range []string{"baseline: true", "stat: sum, below: 50, dampening: {breaches: 2, of: 3}", "silence: 2h, step: 1h", "stat: avg, change: 30%"} {
		t.Run(condition, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "  baselines: [{rollup: spend, window: 72h, tolerance: 1}]\n  rules: [{name: r, rollup: spend, "+condition+"}]")
			random, table := rand.New(rand.NewPCG(uint64(seed), 1)), &flaky{Table: newTable(t)}
			s.control = control.New(table, nil, "test")
			for key := range 5 {
				for n := -72; n < hours; n++ {
					if random.IntN(3) > 0 {
						s.put(fmt.Sprint(key), n, float64(random.IntN(100)))
					}
				}
			}
			workers := []*Worker{s.worker(), s.worker()}
			s.run(1, 1, workers...)
			table.random = rand.New(rand.NewPCG(uint64(seed), 2))
			for n := 2; n < hours; n += 1 + random.IntN(4) {
				workers[random.IntN(2)] = s.worker()
				_ = s.at(n, workers...) // faults are injected
			}
			table.random = nil
			s.run(hours, hours, workers...)

			var want, got []string
			for key := range s.series {
				trial, err := s.service().Try(t.Context(), "r", key, hour(0), hour(hours))
				must(t, err)
				stored := list(t, s.service(), Filter{Key: key}).Alerts
				slices.SortFunc(stored, func(a, b Alert) int { return a.Time.Compare(b.Time) })
				equal(t, "the number of alerts", len(stored), len(trial.Alerts))
				for i, a := range trial.Alerts {
					a.FiredAt = stored[i].FiredAt
					equal(t, "the alert", stored[i], a)
					want = append(want, a.ID+"-"+Firing, a.ID+"-"+a.State)
				}
			}
			for _, n := range s.received {
				got = append(got, n.ID)
			}
			slices.Sort(want)
			slices.Sort(got)
			equal(t, "the notices' ids", slices.Compact(got), slices.Compact(want))
			if len(want) < 10 {
				t.Errorf("only %d notices were tested", len(want))
			}
		})
	}
}

func TestMissingEventsAreWaitedFor(t *testing.T) {
	for why, hold := range map[string]func(*site){
		"Kafka is down":  func(s *site) { s.stalled = "Kafka is down" },
		"not up to date": func(s *site) { s.stale = s.now },
		"rollup spend":   func(s *site) { s.late = s.now }, // the events of a long halt
	} {
		s := newSite(t, quietRule)
		s.put("alive", 0, 1)
		s.put("dead", 0, 1)
		w := s.worker()
		s.run(1, 1, w)
		hold(s)
		s.run(2, 5, w)
		s.told()
		if held := list(t, w.Service, Filter{}).Rules[0].Held; !strings.Contains(held, why) || metric(t, w, "crossfade_alerts_behind_seconds") < 3*3600 {
			t.Errorf("the rule is held by %q, want %q", held, why)
		}
		s.put("alive", 1, 1, 1, 1, 1, 1)
		s.stalled, s.stale, s.late = "", time.Time{}, time.Time{}
		s.run(6, 6, w)
		s.told("dead firing 2")
		equal(t, "the hold", list(t, w.Service, Filter{}).Rules[0].Held, "")
	}
}

func TestOutagesAndExpiredBucketsAreNotSilence(t *testing.T) {
	for _, queued := range []bool{false, true} {
		s := newSite(t, "  rules: [{name: r, rollup: spend, silence: 2h, step: 1h, keys: [k]}]")
		s.put("k", 0, 1)
		s.put("k", 5, 1)
		s.queued = queued
		s.run(1, 1, s.worker())
		if queued {
			s.keptFrom = hour(5)
		}
		s.run(6, 6, s.worker())
		s.told()
		equal(t, "the judged time", list(t, s.service(), Filter{}).Rules[0].Through, hour(6))
	}
}

func TestProgressWaitsForTheBacklog(t *testing.T) {
	var p progress
	second := func(n int) time.Time { return start.Add(time.Duration(n) * time.Second) }
	step := func(n int, written, lag int64, want time.Time) {
		t.Helper()
		p.observe(second(n), []Intake{{Instance: "idle"}, {Instance: "busy", Written: written, Lag: lag}})
		sent, _ := p.horizon(rollup.Freshness{Until: second(n), RecentUntil: second(n)})
		equal(t, fmt.Sprint("the horizon at ", n), sent, want)
	}
	step(0, 0, 0, time.Time{}) // it has just joined
	step(2, 0, 1000, time.Time{})
	step(50, 999, 500, time.Time{})
	step(60, 1000, 500, second(0))
	step(70, 1500, 500, second(2))
	step(80, 10, 500, second(2)) // a restart
	step(90, 510, 500, second(2))
	step(99, 1010, 500, second(80))
	sent, _ := p.horizon(rollup.Freshness{Until: second(61), RecentUntil: second(99)})
	equal(t, "the horizon under a backfill", sent, second(80))
}

func TestAStormIsBounded(t *testing.T) {
	s := newSite(t, highRule)
	s.config.Alerts.Webhook = nil
	for i := 0; len(s.series) < maxWatches+5; i++ {
		if key := fmt.Sprint(i); shardOf(key) == 0 {
			s.put(key, 0, 9, 9, 1)
		}
	}
	w := s.worker()
	s.run(1, 2, w)
	equal(t, "the alerts raised", metric(t, w, "crossfade_alerts_fired_total"), maxWatches)
	equal(t, "the breaches ignored", metric(t, w, "crossfade_alert_breaches_ignored_total"), 10)
	equal(t, "the series left out", list(t, w.Service, Filter{}).Rules[0].Ignored, 5)
	s.run(3, 3, w)
	equal(t, "the alerts kept", list(t, w.Service, Filter{}).Total, maxEnded)
}

func TestAShardFitsItsCellWhateverTheKeys(t *testing.T) {
	name := strings.Repeat("n", 64)
	s := newSite(t, "  rules: [{name: "+name+", rollup: spend, stat: sum, outside: [-1.2345678901234567e-99, 1.2345678901234567e-99]}]")
	w := s.worker().watchers[0]
	w.rule.Rollup, w.evaluator = name, &evaluator{Service: w.Service}
	for _, length := range []int{36, 73, config.MaxAlertKeyBytes} {
		clear(s.series)
		for i := range maxWatches + 1 { // JSON writes each of these characters in six bytes
			key := strings.NewReplacer("0", "<", "1", ">").Replace(fmt.Sprintf("%0*b", length, i))
			s.put(key, 0, 1.2345678901234567e99)
		}
		now := s.now.Add(123456789)
		v, err := w.judgeSeries(t.Context(), evaluation{w.rule, period{hour(0), hour(1)}, nil, now}, slices.Collect(maps.Keys(s.series)), &shard{})
		must(t, err)
		full := shard{Watches: v.watches}
		for i := range v.changes {
			v.changes[i].State, v.changes[i].Until = Resolved, hour(1)
		}
		full.record(slices.Repeat(v.changes, 3), true, now)
		if stored, err := document.Encode(full); err != nil || len(stored) > driver.MaxValueBytes || v.ignored == 0 {
			t.Errorf("keys of %d bytes: a shard of %d, %d ignored, %v", length, len(stored), v.ignored, err)
		}
	}
}

func TestAChangedRuleKeepsItsAlertsUnlessItAsksSomethingElse(t *testing.T) {
	s := newSite(t, highRule)
	s.put("k", 0, 9, 9, 9, 9)
	r := &s.config.Alerts.Rules[0]
	s.run(1, 1, s.worker())
	r.Above = "6"
	s.run(2, 2, s.worker())
	s.told("k firing 0")
	r.Above, r.Below = "", "20"
	s.run(3, 3, s.worker())
	s.told("k expired 0", "k firing 2")
	r.Stat = config.StatCount
	s.run(4, 4, s.worker())
	s.told("k expired 2", "k firing 3")
}

func TestASilenceDoesNotReachIntoExpiredBuckets(t *testing.T) {
	s := newSite(t, "  rules: [{name: r, rollup: spend, silence: 3h, step: 1h, keys: [k]}]")
	s.put("k", 6, 1)
	s.now, s.keptFrom = hour(9), hour(5)
	trial, err := s.service().Try(t.Context(), "r", "k", hour(0), hour(7))
	must(t, err)
	equal(t, "the alerts", trial.Alerts, []Alert{})
}

func TestASeriesCostsOneReadAndADormantOneNone(t *testing.T) {
	s := newSite(t, "  rules: [{name: r, rollup: spend, baseline: true}]")
	a, b := s.worker(), s.worker()
	s.run(0, 0, a)
	for i := range 1500 {
		s.put(fmt.Sprint("live", i), 0, 1)
		s.put(fmt.Sprint("dormant", i), -10, 1)
	}
	s.run(1, 1, a)
	s.run(1, 1, b)
	equal(t, "the reads", s.reads.Load(), 1500)
}

func TestARankingIsRepeatedLessOftenWithoutANewBucket(t *testing.T) {
	s := newSite(t, "")
	for i := range 180 {
		s.put(fmt.Sprint(i), 0, 1)
	}
	w := s.worker()
	s.run(1, 1, w)
	for _, want := range []int64{180, 180, 180, 360} {
		must(t, w.refreshRanking(t.Context(), Measure{"spend", config.StatAvg, config.Duration(time.Hour)}))
		equal(t, "the reads", s.reads.Load(), want)
		w.pace.SetLimit(rate.Inf)
		s.minutes(1, w)
	}
}

func TestARankingIsLeftToTheTrackerThatHasBegunIt(t *testing.T) {
	s := newSite(t, "")
	s.put("k", 0, 1)
	w := s.worker()
	s.run(1, 1, w)
	m := Measure{"spend", config.StatAvg, config.Duration(time.Hour)}
	other, err := lease.Named(w.table, rankingField(m), time.Hour).Acquire(t.Context())
	must(t, err)
	must(t, w.refreshRanking(t.Context(), m))
	equal(t, "the reads while another tracker ranks", s.reads.Load(), 0)
	other.Release()
	must(t, w.refreshRanking(t.Context(), m))
	equal(t, "the reads once it has given up", s.reads.Load(), 1)
}

func TestAKeyThatIsNoLongerNamedExpires(t *testing.T) {
	s := newSite(t, "  rules: [{name: r, rollup: spend, stat: count, below: 1, keys: [a, b]}]")
	s.run(1, 1, s.worker())
	s.config.Alerts.Rules[0].Keys = []string{"a"}
	s.run(2, 3, s.worker())
	s.told("a firing 0", "b firing 0", "b expired 0")
}

func TestStateMovesWithTheRetirement(t *testing.T) {
	s := newSite(t, highRule)
	from, to, ctx, spend := s.control.Table(), newTable(t), t.Context(), Measure{Rollup: "spend"}
	s.put("k", 0, 1, 9, 9, 1)
	for _, key := range []string{"kept", "deleted"} {
		_, err := s.service().SetBaseline(ctx, spend, key, 1, 2)
		must(t, err)
	}
	s.run(1, 1, s.worker())
	must(t, StateTransfer{}.Prepare(ctx, from, to))
	s.run(2, 2, s.worker())
	must(t, s.service().DeleteBaseline(ctx, spend, "deleted"))

	s.control = control.New(to, nil, "test")
	w := s.worker()
	if err := s.at(3, w); !errors.Is(err, errMoving) {
		t.Fatalf("work on the first copy gave %v", err)
	}
	for n := 4; n <= 5; n++ { // the second time it must undo nothing
		must(t, StateTransfer{}.Complete(ctx, from, to))
		s.run(n, n, w)
	}
	s.told("k firing 1", "k resolved 1")
	for key, want := range map[string]string{"kept": "api", "deleted": "none"} {
		b, err := w.Baseline(ctx, spend, key, s.now)
		must(t, err)
		equal(t, "the source for "+key, b.Source, want)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	s := newSite(t, highRule)
	_, err := s.control.Table().Swap(t.Context(), address, shardField("r", 3), nil, []byte(`{"format":99}`), 0)
	must(t, err)
	if err := s.at(1, s.worker()); !errors.Is(err, driver.ErrNewerFormat) {
		t.Error(err)
	}
}

func TestAFaultyKeyHoldsUpOnlyItself(t *testing.T) {
	s := newSite(t, highRule)
	var want []string
	for i := range 3 * shardCount { // so that some share a shard with the faulty ones
		key := fmt.Sprintf("k%02d", i)
		s.put(key, 0, 1, 9, 9, 9)
		want = append(want, key+" firing 1")
	}
	w := s.worker()
	s.run(1, 1, w)
	s.wrong, s.lagging = "k00", "k01"
	s.run(2, 3, w)
	s.told(want[2:]...)
	equal(t, "the keys that wait", list(t, w.Service, Filter{}).Rules[0].Waiting, []string{"k00", "k01"})

	s.wrong, s.lagging = "", ""
	s.run(4, 4, w)
	s.told(want[:2]...)
	equal(t, "the keys that wait", list(t, w.Service, Filter{}).Rules[0].Waiting, nil)
}
