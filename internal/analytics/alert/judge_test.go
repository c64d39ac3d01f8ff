package alert

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/config"
)

// TestVerdicts gives a value for each hour, with _ for no events and ! for an outage. The result has F where an alert
// fires and R where one is resolved. Judging hour by hour must give the same as judging all at once.
func TestVerdicts(t *testing.T) {
	for _, c := range []struct{ rule, values, want string }{
		{"stat: avg, above: 5", "5 6 7 _ 5 9", ".F..RF"},
		{"stat: avg, below: 5", "5 _ 4 _ 5", "..F.R"},
		{"stat: sum, below: 5", "_ _ 5 _ _ _ 5", "...F..R"},
		{"stat: sum, below: 5, keys: [k]", "_ _ 5", "F.R"},
		{"stat: sum, above: 5", "9 _ _", "FR."},
		{"stat: max, outside: [1, 3]", "1 3 4 0 2 0", "..F.RF"},
		{"stat: min, inside: [1, 3]", "0 1 3 4", ".F.R"},
		{"stat: avg, change: 50%", "10 15 23 23 _ 99 40", "..FR..F"},
		{"stat: sum, change: 50%, direction: down", "_ 10 99 _ _ 5 5", "...F..R"},
		{"stat: sum, change: 0.7, direction: up", "0.1 0.8 1.6 0", "..FR"},
		{"stat: avg, change: 10%", "-100 -105 -120", "..F"},
		{"silence: 3h, step: 1h", "_ _ _ _ 1 _ _ 1 _ _ _ _ 1", "..........F.R"},
		{"silence: 2h, step: 1h, keys: [k]", "_ _ 1", "F.R"},

		{"stat: avg, above: 0, dampening: {breaches: 3}", "1 1 0 1 1 _ 1 1 0", "......F.R"},
		{"stat: avg, above: 0, dampening: {breaches: 2, of: 3}", "1 0 0 1 0 1 0 1 0 0 1 1", ".....F...R.F"},
		{"stat: avg, above: 0, dampening: {recover: 3}", "1 0 0 1 0 0 0 1", "F.....RF"},
		{"stat: sum, below: 1, dampening: {breaches: 3}", "1 _ _ _ 1", "...FR"},

		{"stat: sum, below: 5", "9 !1 !_ 9 !_ _", ".....F"},
		{"stat: sum, above: 5", "!9 !1 1", "F.R"},
		{"stat: sum, change: 50%", "10 !1 10 10", "...."},
		{"stat: avg, below: 5", "9 !1", ".F"},
		{"silence: 2h, step: 1h", "1 !_ !_ !_ _ _ !1", ".....FR"},
	} {
		h := evaluation{rule: newRule(load(t, "  rules: [{name: r, rollup: spend, "+c.rule+"}]").Alerts.Rules[0])}
		var points []Point
		for i, text := range strings.Fields(c.values) {
			if text[0] == '!' {
				h.outages, text = append(h.outages, period{hour(i), hour(i).Add(7 * time.Minute)}), text[1:]
			}
			if value, err := strconv.ParseFloat(text, 64); err == nil {
				points = append(points, Point{hour(i), value})
			}
		}
		for _, stride := range []int{1, len(c.want)} {
			got := []byte(strings.Repeat(".", len(c.want)))
			var o outcome
			for i := 0; i < len(got); i += stride {
				h.period = period{hour(i), hour(i + stride)}
				o = h.judge("k", o.watch, points, nil)
				for _, a := range o.changes {
					if a.State == Firing {
						got[a.Time.Sub(start)/time.Hour] = 'F'
					} else {
						got[a.Until.Sub(start)/time.Hour] = 'R'
					}
				}
			}
			if string(got) != c.want {
				t.Errorf("{%s} on %s, %d at a time: %s, want %s", c.rule, c.values, stride, got, c.want)
			}
		}
	}
}

func TestAnAlertOfADeadSeriesExpiresOnce(t *testing.T) {
	for _, condition := range []string{"silence: 2h, step: 1h", "stat: sum, below: 5", "stat: avg, above: 5"} {
		h := evaluation{rule: newRule(load(t, "  rules: [{name: r, rollup: spend, "+condition+"}]").Alerts.Rules[0]), period: period{hour(0), hour(1000)}}
		o := h.judge("k", watch{}, []Point{{hour(0), 9}}, nil)
		if len(o.changes) != 2 || o.changes[1].State != Expired || o.changes[1].Until.Before(hour(168)) || o.watch.troubled() {
			t.Errorf("%s: %+v", condition, o)
		}
	}
}

func TestAnAlertThatGetsNoMoreVerdictsExpires(t *testing.T) {
	h := evaluation{rule: newRule(load(t, "  rules: [{name: r, rollup: spend, stat: avg, change: 1}]").Alerts.Rules[0]), period: period{hour(0), hour(200)}}
	points := []Point{{hour(0), 1}}
	for n := 1; n < 200; n += 2 { // no bucket follows another again
		points = append(points, Point{hour(n), 9})
	}
	if o := h.judge("k", watch{}, points, nil); len(o.changes) != 2 || o.changes[1].State != Expired {
		t.Errorf("%+v", o)
	}
}

func TestLongSteps(t *testing.T) {
	const month = 30 * 24 * time.Hour
	first := rollup.Floor(start, month)
	for condition, months := range map[string]time.Duration{"stat: sum, change: 50%": 1, "stat: sum, below: 5, dampening: {breaches: 3}": 3} {
		h := evaluation{rule: newRule(load(t, "  rules: [{name: r, rollup: spend, step: 30d, "+condition+"}]").Alerts.Rules[0])}
		h.period = period{first.Add(month), first.Add(month + months*month)}
		if o := h.judge("k", watch{}, []Point{{first, 9}}, nil); o.watch.Alert == nil {
			t.Errorf("%s: %+v", condition, o)
		}
	}
}

func TestBands(t *testing.T) {
	learn := func(stat string, values ...float64) *Band {
		l := learner{Measure{"spend", stat, config.Duration(time.Hour)}, 101 * time.Hour, 3}
		var points []Point
		for i, value := range values {
			if value >= 0 {
				points = append(points, Point{hour(i - len(values)), value})
			}
		}
		band, _ := l.learn(append(points, Point{hour(0), 1e9}), hour(0))
		return band
	}
	ramp := make([]float64, 101)
	for i := range ramp {
		ramp[i] = float64(i)
	}
	equal(t, "a ramp", learn("avg", ramp...), &Band{-85, 50, 185})
	copy(ramp[96:], slices.Repeat([]float64{1e6}, 5))
	equal(t, "a ramp with an incident", learn("avg", ramp...), &Band{-85, 50, 185})
	equal(t, "too few samples", learn("avg", ramp[:23]...), nil)
	equal(t, "a constant", learn("avg", slices.Repeat([]float64{100}, 24)...), &Band{97, 100, 103})
	equal(t, "a constant count", learn("count", slices.Repeat([]float64{100}, 24)...), &Band{70, 100, 130})
	equal(t, "a sum with gaps", learn("sum", slices.Repeat([]float64{10, -1, -1}, 30)...), &Band{0, 0, 30})
	equal(t, "an average with gaps", learn("avg", slices.Repeat([]float64{10, -1, -1}, 30)...), &Band{9.7, 10, 10.3})
	equal(t, "the score against no width", (&Band{}).score(1), maxScore)
}

func TestNoiseWithADailyCycleRaisesFewAlerts(t *testing.T) {
	s := newSite(t, "  rules: [{name: r, rollup: spend, baseline: true}]")
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 10_000 {
		s.put("k", i, 100+float64(i%24)+10*random.NormFloat64())
	}
	s.put("k", 5000, 200)
	s.now = hour(10_001)
	trial, err := s.service().Try(t.Context(), "r", "k", hour(0), hour(10_000))
	must(t, err)
	if trial.Judged < 9950 || len(trial.Alerts) > 3 || !slices.ContainsFunc(trial.Alerts, func(a Alert) bool { return a.Time.Equal(hour(5000)) }) {
		t.Errorf("the trial gave %+v", trial)
	}
}
