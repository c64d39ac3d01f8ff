package phase

import (
	"slices"
	"time"

	"github.com/crossfade/crossfade/repository/composite"
)

// Comparison is one step of a verification. The zero value is the only step of a site in one data centre.
type Comparison struct {
	// Pod is the pod that is read as Cassandra.
	Pod string `json:"pod,omitempty"`
	// Peer, if set, is a serving pod that takes MySQL's place. A row that either of the two has is right.
	Peer string `json:"peer,omitempty"`
	// Copies is set if only the old tables are compared, with their copies.
	Copies bool `json:"copies,omitempty"`
}

// ChecksPodsByMySQL reports whether MySQL says what a pod should hold. Otherwise only the other pods can.
func (s State) ChecksPodsByMySQL() bool { return s.Rung < Cassandra && s.MySQL.HasAllEvents() }

// Comparisons returns the steps that give a verdict for each pod that serves.
func (s State) Comparisons() (steps []Comparison) {
	serving := s.PodsIn(Serving)
	switch {
	case len(serving) == 0 || s.Rung == MySQL:
		return []Comparison{{}}
	case s.ChecksPodsByMySQL():
		for _, pod := range serving {
			steps = append(steps, Comparison{Pod: pod})
		}
		return steps
	}
	for _, pod := range serving[1:] {
		steps = append(steps, Comparison{Pod: pod, Peer: serving[0]})
	}
	// A comparison of two pods gives no verdict on Cassandra as a whole, which one that was found to differ needs.
	if len(steps) == 0 || s.Rung < Cassandra || s.Cassandra.Differs {
		steps = append(steps, Comparison{Pod: serving[0]})
	}
	return steps
}

// NextCatchUp returns a step that a pod needs before it serves, if there is one. It needs one with each serving pod,
// since its own last writes may have reached some of them and not others.
func (s State) NextCatchUp() (Comparison, bool) {
	for _, name := range s.PodsIn(CatchingUp) {
		if peers := s.unmatched(name); len(peers) > 0 && s.Rung > MySQL {
			return Comparison{Pod: name, Peer: peers[0]}, true
		}
	}
	return Comparison{}, false
}

func (s State) unmatched(name string) []string {
	return slices.DeleteFunc(s.PodsIn(Serving), func(peer string) bool { return slices.Contains(s.Pod(name).Matched, peer) })
}

// StartComparison returns the token for one step.
func (s State) StartComparison(c Comparison, reports []Report) (token FencingToken, err error) {
	switch {
	case c.Copies:
		token, err = s.startCopyComparison(reports)
	case c.Peer == "":
		token, err = s.StartVerify(reports)
	default:
		token, err = s.newToken(composite.Old, composite.New, reports)
		token.Losses = s.Losses
	}
	token.Comparison = c
	if err != nil {
		return token, err
	}
	return token, s.Honours(token)
}

// honoursPods refuses a token for a pod that has missed writes since.
func (s State) honoursPods(token FencingToken) error {
	switch stage := s.Pod(token.Pod).Stage; {
	case token.Pod == "" || (token.Peer == "" && stage == Serving):
		return nil
	case token.Peer != "" && token.Losses == s.Losses && s.Pod(token.Peer).Stage == Serving && (stage == Serving || stage == CatchingUp):
		return nil
	default:
		return Refuse(GatePhase, "migrator status", "a pod was lost while this job ran, which voids its work")
	}
}

// RecordMatch returns the state after two pods were compared. Wrong is indexed as the token's sides are.
func (s State) RecordMatch(token FencingToken, wrong [2]bool, now time.Time) (State, error) {
	if wrong[composite.Old] { // whatever was found equal to the peer is wrong too
		s.unverifyPods()
	}
	for side, name := range []string{token.Peer, token.Pod} {
		s.editPod(name, func(p *Pod) {
			switch {
			case wrong[side]:
				p.Verified, p.Differs = time.Time{}, true
			case wrong == [2]bool{} && !s.ChecksPodsByMySQL():
				p.Verified, p.Differs = now, false
			}
		})
	}
	if wrong == [2]bool{} && s.Pod(token.Pod).Stage == CatchingUp {
		s.editPod(token.Pod, func(p *Pod) { p.Matched = append(slices.Clone(p.Matched), token.Peer) })
		if len(s.unmatched(token.Pod)) == 0 {
			s.admit(s.Pod(token.Pod), now)
		}
	}
	return s, s.Honours(token)
}

// admit lets a pod serve. It is as complete as the pods that it was found equal to.
func (s *State) admit(pod Pod, now time.Time) {
	s.editPod(pod.Name, func(p *Pod) { *p = Pod{Name: pod.Name, Stage: Serving, Since: now, Verified: pod.Verified} })
	if s.ChecksPodsByMySQL() { // it may have brought back rows that MySQL does not have
		s.unverifyPods()
		s.VerifyEpoch++
	}
	if pod.Sole { // it may have brought events that a reverse backfill has not seen
		s.MySQL.Verified, s.MySQL.Damaged = time.Time{}, false
		s.VerifyEpoch++
	}
	s.Generation++
}

// recordPod records a verdict on the token's pod, or on all pods if it names none.
func (s *State) recordPod(token FencingToken, wrong [2]bool, now time.Time) {
	switch {
	case wrong[composite.New] && token.Pod == "":
		s.unverifyPods()
	case wrong[composite.New]:
		s.editPod(token.Pod, func(p *Pod) { p.Verified, p.Differs = time.Time{}, true })
	case !wrong[token.Target] && token.AfterBackfill && token.VerifyEpoch == s.VerifyEpoch:
		s.editPod(token.Pod, func(p *Pod) { p.Verified, p.Differs = now, false })
	}
}

// UnverifiedPods returns the serving pods that are not known to be complete.
func (s State) UnverifiedPods() []string {
	return slices.DeleteFunc(s.PodsIn(Serving), func(name string) bool { return !s.Pod(name).Verified.IsZero() })
}

// podBlockers returns what the pods lack before a store that is complete may get more reads.
func (s State) podBlockers(side composite.Side) []Blocker {
	if names := s.UnverifiedPods(); side == composite.New && len(names) > 0 {
		next := s.Remedy()
		if !s.MySQL.IsBackfilled() {
			next = "migrator backfill --reverse"
		}
		return []Blocker{{GateVerify, "pod " + names[0] + " has not been verified since the pods changed", next}}
	}
	if i := slices.IndexFunc(s.Pods, func(p Pod) bool { return p.Sole }); side == composite.Old && i >= 0 {
		name := s.Pods[i].Name
		return []Blocker{{GateVerify, "pod " + name + " may hold the only copy of its last writes", "bring it back, or `migrator pods drop " + name + "`"}}
	}
	return nil
}
