package alert

import (
	"strings"
	"testing"
	"time"
)

// minutes lets a worker work every ten seconds.
func (s *site) minutes(count int, w *Worker) {
	s.t.Helper()
	for range 6 * count {
		s.now = s.now.Add(10 * time.Second)
		must(s.t, work(s.t.Context(), w))
	}
}

func TestALastingProblemHoldsRulesOnlyWhileNothingIsWritten(t *testing.T) {
	s := newSite(t, highRule)
	s.put("k", 0, 9, 1)
	w := s.worker()
	s.run(0, 0, w)
	var written, flow int64
	s.fleet = func() []Intake {
		written += flow
		return []Intake{{Instance: "a", Written: written, Clock: s.now}, {Instance: "stopped", Lag: 1e9, Troubled: true, Clock: s.now}}
	}
	s.run(1, 1, w)
	s.minutes(10, w)
	flow = 1
	s.minutes(3, w)
	s.told()
	if held := list(t, w.Service, Filter{}).Rules[0].Held; !strings.Contains(held, "tracker stopped has trouble") {
		t.Errorf("the rule is held by %q", held)
	}
	s.minutes(3, w)
	s.told("k firing 0")
	flow = 0
	s.run(2, 2, w)
	s.minutes(2, w)
	s.told()
}

func TestAProblemThatComesAndGoesHoldsNoRule(t *testing.T) {
	s := newSite(t, highRule)
	s.put("k", -1, 9)
	troubled := false
	s.fleet = func() []Intake {
		troubled = !troubled
		return []Intake{{Instance: "a", Troubled: troubled, Clock: s.now}}
	}
	s.minutes(3, s.worker())
	s.told("k firing -1")
}

func TestATrackerWithAWrongClockJudgesNothing(t *testing.T) {
	s := newSite(t, highRule)
	s.put("k", 0, 9, 1, 1)
	right := s.worker()
	s.run(1, 3, right)
	s.told("k firing 0", "k resolved 0")
	s.fleet = func() []Intake {
		return []Intake{{Instance: "a", Clock: hour(3)}, {Instance: "b", Clock: hour(3)}, {Instance: "wrong", Clock: s.now}}
	}
	for _, n := range []int{1, 9} {
		s.run(n, n, s.worker())
		s.told()
		equal(t, "the judged time", list(t, right.Service, Filter{}).Rules[0].Through, hour(3))
	}
}

func TestJudgingGoesOnOnceAClockIsPutRight(t *testing.T) {
	s := newSite(t, "  rules: [{name: r, rollup: spend, silence: 1m, keys: [k]}]")
	s.queued = false
	w := s.worker()
	for _, now := range []time.Time{hour(0), hour(9000)} {
		s.now = now
		must(t, w.observe(t.Context()))
	}
	s.now = hour(1)
	s.minutes(3, w)
	s.told("k firing 0")
}
