package phase

import (
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/repository/composite"
)

// PodStage says whether a pod may be used.
type PodStage string

// The stages. Only a comparison with every pod that serves leads from CatchingUp to Serving.
const (
	Serving    PodStage = "serving"
	Away       PodStage = "away" // it has missed writes, and still does
	Added      PodStage = "new"
	CatchingUp PodStage = "catching up" // it gets new writes, and lacks older ones
)

// Pod is one Cassandra data centre.
type Pod struct {
	Name  string    `json:"name"`
	Stage PodStage  `json:"stage"`
	Since time.Time `json:"since"`
	// Verified is when it was found complete. The loss of any pod clears it, as events may have been lost with that pod.
	Verified time.Time `json:"verified,omitzero"`
	Differs  bool      `json:"differs,omitempty"`
	// Matched lists the pods that it has been found equal to while it catches up.
	Matched []string `json:"matched,omitempty"`
	// Sole is set if it was lost while MySQL lacked events, and so may hold the only copy of its last writes.
	Sole bool `json:"sole,omitempty"`
	// Final is set if it was lost after MySQL was retired, and so has missed no change to an old table.
	Final bool `json:"final,omitempty"`
}

// Pod returns the pod of that name, or one with no stage.
func (s State) Pod(name string) Pod {
	if i := slices.IndexFunc(s.Pods, func(p Pod) bool { return p.Name == name }); i >= 0 {
		return s.Pods[i]
	}
	return Pod{Name: name}
}

// PodsIn returns the names of the pods in a stage.
func (s State) PodsIn(stage PodStage) (names []string) {
	for _, pod := range s.Pods {
		if pod.Stage == stage {
			names = append(names, pod.Name)
		}
	}
	return names
}

// editPods changes a copy of the pods, since states share them.
func (s *State) editPods(change func(*Pod)) {
	s.Pods = slices.Clone(s.Pods)
	for i := range s.Pods {
		change(&s.Pods[i])
	}
}

func (s *State) editPod(name string, change func(*Pod)) {
	s.editPods(func(p *Pod) {
		if p.Name == name {
			change(p)
		}
	})
}

// NeedsPod reports whether a tracker is ready only while it has a pod. Below BothWrite, MySQL serves alone.
func (s State) NeedsPod() bool { return len(s.Pods) > 0 && s.Rung >= BothWrite }

// View is what one tracker has seen of the writes that it made in one pod.
type View struct {
	From string
	// Home is set if the tracker uses that pod. No other view can stop a pod from serving.
	Home bool
	// Reached are the pods in which every write has arrived for a while. Missed are those in which none has.
	Reached, Missed []string
	// Overdue missed writes at a time when that could not be recorded. They count as Missed even if they are reached now.
	Overdue []string
}

// Observe returns the state after a tracker's view, and says what changed. The pod that the view is from goes on
// serving, so some pod always does.
func (s State) Observe(view View, reports []Report, now time.Time) (State, []string) {
	if s.Rung == MySQL || s.Pod(view.From).Stage != Serving {
		return s, nil
	}
	// Of the two ends of a broken link, the one that reaches fewer pods gives way. Other pods' views do not count.
	outvoted := slices.ContainsFunc(reports, func(r Report) bool {
		return slices.Contains(view.Missed, r.Pod) && s.Pod(r.Pod).Stage == Serving && len(r.Reaches) > len(s.Pods)-len(view.Missed)
	})
	var changes []string
	for _, pod := range s.Pods {
		missed := slices.Contains(view.Overdue, pod.Name) ||
			(slices.Contains(view.Missed, pod.Name) && !outvoted && !arrives(reports, view.From, pod.Name))
		switch {
		case pod.Name == view.From:
		case missed && (pod.Stage == CatchingUp || (pod.Stage == Serving && view.Home)):
			s.lose(pod, now)
			changes = append(changes, fmt.Sprintf("pod %s is away: it does not get the writes of %s", pod.Name, view.From))
		case slices.Contains(view.Reached, pod.Name) && (pod.Stage == Away || pod.Stage == Added) && !s.othersMiss(pod.Name, view.From, reports):
			s.editPod(pod.Name, func(p *Pod) { p.Stage, p.Since = CatchingUp, now })
			changes = append(changes, fmt.Sprintf("pod %s gets new writes, and is catching up", pod.Name))
		}
	}
	return s, changes
}

// arrives reports whether any tracker sees the writes of one pod in another.
func arrives(reports []Report, from, to string) bool {
	return slices.ContainsFunc(reports, func(r Report) bool { return r.Pod == from && slices.Contains(r.Reaches, to) })
}

// othersMiss reports whether a pod lacks the writes of a serving pod other than from.
func (s State) othersMiss(name, from string, reports []Report) bool {
	return slices.ContainsFunc(reports, func(r Report) bool {
		return r.Pod != from && len(r.Reaches) > 0 && s.Pod(r.Pod).Stage == Serving && !arrives(reports, r.Pod, name)
	})
}

func (s *State) lose(pod Pod, now time.Time) {
	s.Losses++
	s.editPods(func(p *Pod) { p.Matched = nil })
	sole := s.MayHoldAlone(pod.Name)
	final := pod.Final || (pod.Stage == Serving && s.Retired)
	if pod.Stage == Serving {
		s.ServingLosses++
		s.Generation++ // the catch-up waits until no tracker can acknowledge a write there
		s.VerifyEpoch++
		s.unverifyPods()
	}
	s.editPod(pod.Name, func(p *Pod) { *p = Pod{Name: pod.Name, Stage: Away, Since: now, Sole: sole, Final: final} })
}

func (s *State) unverifyPods() { s.editPods(func(p *Pod) { p.Verified = time.Time{} }) }

// addPod records a pod of the config. A site's first is the one that has the events.
func (s *State) addPod(name string, now time.Time) Pod {
	pod := s.Pod(name)
	switch {
	case pod.Stage != "":
		return pod
	case len(s.Pods) == 0:
		pod.Stage, pod.Verified = Serving, s.Cassandra.Verified
	case s.Rung == MySQL: // no pod has been backfilled yet, so none is behind
		pod.Stage = Serving
	default:
		pod.Stage = Added
	}
	pod.Since = now
	s.Pods = append(slices.Clone(s.Pods), pod)
	return pod
}

// MayHoldAlone reports whether a pod may have the only copy of its last writes.
func (s State) MayHoldAlone(name string) bool {
	pod := s.Pod(name)
	return pod.Sole || (pod.Stage == Serving && !s.MySQL.HasAllEvents())
}

// DropPod returns the state of a site without a pod. If no other pod serves, heir serves from now on, even if it lacks events.
func (s State) DropPod(name, heir string, acceptLoss bool, now time.Time) (State, error) {
	pod := s.Pod(name)
	last := slices.Equal(s.PodsIn(Serving), []string{name})
	switch {
	case pod.Stage == "":
		return s, Refuse(GateConfig, "migrator status", "this site has no pod %q", name)
	case heir == name || s.Pod(heir).Stage == "":
		return s, Refuse(GateConfig, "run this with the config of a pod that stays", "cassandra.local_dc is %q", heir)
	case last && s.Rung == AllReads && s.MySQL.HasAllEvents():
		return s, Refuse(GateVerify, At(DualWrite).Command(), "only %s has every event, so reads must first go back to MySQL", name)
	case last && !s.ChecksPodsByMySQL() && !acceptLoss:
		return s, Refuse(GateVerify, "bring it back, or add --accept-loss", "only %s has every event: %s has been %s since %s",
			name, heir, s.Pod(heir).Stage, s.Pod(heir).Since.UTC().Format(time.RFC3339))
	}
	s.lose(pod, now)
	s.Pods = slices.DeleteFunc(slices.Clone(s.Pods), func(p Pod) bool { return p.Name == name })
	if last {
		s.editPod(heir, func(p *Pod) { *p = Pod{Name: heir, Stage: Serving, Since: now} })
	}
	if last && s.Rung < AllReads {
		s.reset(composite.New)
	}
	s.Layout.Parts = slices.Clone(s.Layout.Parts)
	for i, part := range s.Layout.Parts {
		if part.Kind == DataCentre && (part.Name == name || len(s.Pods) == 1) { // a config with one pod lists none
			s.Layout.Parts[i].Stage = Dropped
		}
	}
	s.Generation++
	return s, nil
}

// Strength is the replicas and trackers that one pod contributes to a site.
type Strength struct {
	Name     string
	Replicas int
	// Up is set if it answers.
	Up bool
	// Trackers counts those that use it.
	Trackers int
}

// CanLoseTwo says whether any two more pods may be lost, and why. Load and a tracker's capacity are in events a second.
func (s State) CanLoseTwo(pods []Strength, load, capacity float64) (ok bool, reason string) {
	replicas := 0
	var voting, trackers []int // for each pod that is up, and for each that serves
	for _, pod := range pods {
		replicas += pod.Replicas
		if pod.Up {
			voting = append(voting, pod.Replicas)
		}
		if pod.Up && s.Pod(pod.Name).Stage == Serving {
			trackers = append(trackers, pod.Trackers)
		}
	}
	quorum := replicas/2 + 1
	left := withoutTwo(trackers)
	switch {
	case len(trackers) <= 2:
		return false, fmt.Sprintf("%d of %d pods serve, so none might be left with the events", len(trackers), len(pods))
	case s.Retired && withoutTwo(voting) < quorum:
		return false, fmt.Sprintf("the control state needs %d of its %d replicas, and %d might be left", quorum, replicas, withoutTwo(voting))
	case left == 0:
		return false, "no tracker might be left"
	case float64(left)*capacity < load:
		return false, fmt.Sprintf("the trackers that might be left carry %.0f events a second, and the load is %.0f", float64(left)*capacity, load)
	case !s.Retired:
		return false, "events and capacity would last, but the control state lies on one MySQL server, which does not fail over by itself"
	}
	return true, fmt.Sprintf("the rest keep every event, %d of the %d control replicas, and trackers for %.0f events a second under a load of %.0f",
		withoutTwo(voting), replicas, float64(left)*capacity, load)
}

// withoutTwo adds up all but the two greatest.
func withoutTwo(counts []int) (sum int) {
	slices.Sort(counts)
	for _, count := range counts[:max(0, len(counts)-2)] {
		sum += count
	}
	return sum
}
