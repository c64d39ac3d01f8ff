package phase

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/crossfade/crossfade/repository/composite"
)

var podTime = time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC)

func podConfig(names ...string) Config {
	c := Config{Parts: []Part{{Kind: Server, Name: "db"}, {Kind: Keyspace, Name: "tracking"}}}
	for _, name := range names {
		c.Parts = append(c.Parts, Part{Kind: DataCentre, Name: name})
	}
	return c
}

// inPods returns a site at a rung whose pods are all verified.
func inPods(rung Rung, names ...string) State {
	s := NewState("site", podConfig(names...), podTime)
	s, _ = s.Advance(nil)
	s.Position, s.Cassandra = At(rung), s.MySQL
	s.editPods(func(p *Pod) { p.Verified = podTime })
	if rung == Cassandra {
		s.reset(composite.Old)
	}
	return s
}

func (s State) seeing(view View) State {
	view.From, view.Home = s.PodsIn(Serving)[0], true
	s, _ = s.Observe(view, nil, podTime)
	return s
}

func saysOr(t *testing.T, err error, text string) {
	t.Helper()
	if (err == nil) != (text == "") || (err != nil && !strings.Contains(err.Error(), text)) {
		t.Errorf("got %v, want %q", err, text)
	}
}

// The model knows which writes each pod has. Whatever the order of losses, returns and late verdicts, a pod that serves
// has all that was written in a pod which has served since.
func TestAPodServesOnlyWithEveryEvent(t *testing.T) {
	names := []string{"a", "b", "c"}
	rapid.Check(t, func(t *rapid.T) {
		s, has, written := inPods(Cassandra, names...), map[string]uint64{}, 0
		var finished []FencingToken
		var wanted uint64
		last := map[string]uint64{} // what each pod alone had when it was lost
		t.Repeat(map[string]func(*rapid.T){
			"write": func(*rapid.T) {
				for _, name := range slices.Concat(s.PodsIn(Serving), s.PodsIn(CatchingUp)) {
					has[name] |= 1 << (written % 64)
				}
				wanted |= 1 << (written % 64)
				written++
			},
			"lose": func(t *rapid.T) {
				name, from := rapid.SampledFrom(names).Draw(t, "pod"), rapid.SampledFrom(names).Draw(t, "from")
				before := s.Pod(name).Stage
				s, _ = s.Observe(View{From: from, Home: true, Missed: []string{name}}, nil, podTime)
				if before == Serving && s.Pod(name).Stage == Away {
					last[name] = 1 << (written % 64)
					has[name] |= last[name]
					written++
				}
			},
			"return": func(t *rapid.T) { s = s.seeing(View{Reached: []string{rapid.SampledFrom(names).Draw(t, "pod")}}) },
			"compare": func(t *rapid.T) {
				if step, needed := s.NextCatchUp(); needed {
					token, err := s.StartComparison(step, nil)
					if err != nil {
						t.Fatal(err)
					}
					has[step.Pod], has[step.Peer] = has[step.Pod]|has[step.Peer], has[step.Pod]|has[step.Peer]
					finished = append(finished, token)
				}
			},
			"record": func(t *rapid.T) {
				if len(finished) > 0 {
					if next, err := s.RecordMatch(rapid.SampledFrom(finished).Draw(t, "token"), [2]bool{}, podTime); err == nil {
						s = next
					}
				}
			},
			"": func(t *rapid.T) {
				serving := s.PodsIn(Serving)
				for _, name := range serving {
					wanted |= last[name]
				}
				if len(serving) == 0 || slices.ContainsFunc(serving, func(name string) bool { return wanted&^has[name] != 0 }) {
					t.Fatalf("%q serve, and have %v of %d", serving, has, wanted)
				}
			},
		})
	})
}

func TestOnlyATrackerAtHomeStopsAPodServing(t *testing.T) {
	for name, c := range map[string]struct {
		rung    Rung
		view    View
		reports []Report
		want    PodStage
	}{
		"lost":                {Cassandra, View{From: "a", Home: true, Missed: []string{"b"}}, []Report{{Reach: Reach{"b", []string{"b"}}}}, Away},
		"with no pod":         {Cassandra, View{From: "a", Missed: []string{"b"}}, nil, Serving},
		"behind a firewall":   {Cassandra, View{From: "a", Home: true, Missed: []string{"b"}}, []Report{{Reach: Reach{"a", []string{"a", "b"}}}}, Serving},
		"b reaches more":      {Cassandra, View{From: "a", Home: true, Missed: []string{"b"}}, []Report{{Reach: Reach{"b", []string{"a", "b"}}}}, Serving},
		"overdue":             {Cassandra, View{From: "a", Home: true, Overdue: []string{"b"}}, []Report{{Reach: Reach{"b", []string{"a", "b"}}}}, Away},
		"Cassandra is unused": {MySQL, View{From: "a", Home: true, Missed: []string{"b"}}, nil, Serving},
	} {
		before := inPods(c.rung, "a", "b")
		if after, _ := before.Observe(c.view, c.reports, podTime); after.Pod("b").Stage != c.want || before.Pod("b").Stage != Serving {
			t.Errorf("%s: b went from %s to %s, want %s", name, before.Pod("b").Stage, after.Pod("b").Stage, c.want)
		}
	}
}

func TestAVerificationFromBeforeALossProvesNothing(t *testing.T) {
	s := inPods(DualWrite, "a", "b")
	token, err := s.StartComparison(Comparison{Pod: "a"}, nil)
	saysOr(t, err, "")
	s, err = s.seeing(View{Missed: []string{"b"}}).RecordVerdict(token, [2]bool{}, podTime)
	saysOr(t, err, "")
	_, err = s.Path(Move{To: At(SomeReads)}, Facts{})
	saysOr(t, err, "pod a has not been verified")
}

func TestPodsFollowTheConfig(t *testing.T) {
	s, _, err := inPods(SomeReads).Reconfigure(podConfig("b", "a"), nil, podTime)
	saysOr(t, err, "")
	if s.Pod("b").Stage != Serving || s.Pod("a").Stage != Added || len(s.UnverifiedPods()) > 0 {
		t.Errorf("after adding a to b, the pods are %+v", s.Pods)
	}
	s, _ = s.Advance(nil)
	saysOr(t, s.Admits(podConfig()), "the config lacks pod b")
	_, _, err = s.Reconfigure(podConfig(), nil, podTime)
	saysOr(t, err, "migrator pods drop")

	s, err = s.DropPod("a", "b", false, podTime)
	saysOr(t, err, "")
	saysOr(t, s.Admits(podConfig()), "")
	saysOr(t, s.Admits(podConfig("b", "a")), "")
	s, _, err = s.Reconfigure(podConfig("a", "b"), nil, podTime)
	if s.Pod("b").Stage != Serving || s.Pod("a").Stage != Added {
		t.Errorf("after adding a again from a, the pods are %+v: %v", s.Pods, err)
	}
}

func TestDroppingTheLastPodThatServes(t *testing.T) {
	drop := func(rung Rung, name, heir string, acceptLoss bool) (State, error) {
		return inPods(rung, "a", "b").seeing(View{Missed: []string{"b"}}).DropPod(name, heir, acceptLoss, podTime)
	}
	_, err := drop(Cassandra, "c", "b", true)
	saysOr(t, err, `no pod "c"`)
	_, err = drop(Cassandra, "b", "b", true)
	saysOr(t, err, "a pod that stays")
	_, err = drop(Cassandra, "a", "b", false)
	saysOr(t, err, "--accept-loss")
	_, err = drop(AllReads, "a", "b", true)
	saysOr(t, err, "first go back to MySQL")
	restored := inPods(SomeReads, "a", "b").seeing(View{Missed: []string{"b"}})
	_, err = restored.Recover(restored).DropPod("a", "b", false, podTime)
	saysOr(t, err, "--accept-loss")
	if s, err := drop(Cassandra, "a", "b", true); err != nil || !slices.Equal(s.PodsIn(Serving), []string{"b"}) {
		t.Errorf("the pods are %+v: %v", s.Pods, err)
	}
	if s, err := drop(SomeReads, "a", "b", false); err != nil || s.Plan("x").ReadPercent != 0 {
		t.Errorf("a pod that lacks events gets reads that MySQL could answer: %v", err)
	}
}

func TestCanLoseTwo(t *testing.T) {
	names := []string{"a", "b", "c", "d", "e"}
	for _, c := range []struct {
		want   string
		pods   int
		change func(*State, []Strength)
	}{
		{"the rest keep every event, 9 of the 15 control replicas, and trackers for 600", 5, func(*State, []Strength) {}},
		{"2 of 2 pods serve", 2, func(*State, []Strength) {}},
		{"2 of 3 pods serve", 3, func(s *State, _ []Strength) { *s = s.seeing(View{Missed: []string{"c"}}) }},
		{"needs 5 of its 9 replicas, and 3 might be left", 3, func(*State, []Strength) {}},
		{"needs 8 of its 15 replicas, and 6 might be left", 5, func(_ *State, pods []Strength) { pods[0].Up = false }},
		{"carry 400 events a second, and the load is 500", 5, func(_ *State, pods []Strength) { pods[0].Trackers, pods[1].Trackers = 0, 9 }},
		{"no tracker", 3, func(s *State, pods []Strength) { s.Retired, pods[0].Trackers = false, 0 }},
		{"one MySQL server", 5, func(s *State, _ []Strength) { s.Retired = false }},
	} {
		s, pods := inPods(Cassandra, names[:c.pods]...), make([]Strength, c.pods)
		for i := range pods {
			pods[i] = Strength{Name: names[i], Replicas: 3, Up: true, Trackers: 2}
		}
		s.Retired = true
		c.change(&s, pods)
		if ok, reason := s.CanLoseTwo(pods, 500, 100); !strings.Contains(reason, c.want) || ok != strings.HasPrefix(c.want, "the rest") {
			t.Errorf("got %t, %q, want %q", ok, reason, c.want)
		}
	}
}

func TestPodsStartAfreshWhileCassandraIsUnused(t *testing.T) {
	before := inPods(DualWrite, "a", "b", "c").seeing(View{Missed: []string{"b", "c"}})
	before.Position = At(MySQL)
	renamed := podConfig("a", "b", "c")
	renamed.Parts[1].Name = "other"
	for _, c := range []Config{renamed, podConfig("b", "c")} {
		if s, _, err := before.Reconfigure(c, nil, podTime); err != nil || len(s.PodsIn(Serving)) != len(c.Parts)-2 {
			t.Errorf("with %v the pods are %+v: %v", c.Parts, s.Pods, err)
		}
	}
}
