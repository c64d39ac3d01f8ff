package phase

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository/composite"
)

// State is the one document that steers a site. It changes only by compare-and-set.
type State struct {
	// Site tells this site's stores from those of any other.
	Site string `json:"site"`
	// Revision counts every change.
	Revision int64 `json:"revision"`
	// Generation counts the changes that every tracker must report before the next one.
	Generation int64 `json:"flags"`
	// Epoch counts the changes that void checkpoints, and the results of jobs that are under way.
	Epoch int64 `json:"epoch"`

	Position
	Since time.Time `json:"since"`

	MySQL     Evidence `json:"mysql"`
	Cassandra Evidence `json:"cassandra"`
	// Doubts counts the times that a store was found wrong. A verification that began before the last proves nothing.
	Doubts int64 `json:"doubts,omitempty"`
	// TablesWaived is set while the position is one that an operator reached by overriding GateTables.
	TablesWaived bool       `json:"tables_waived,omitempty"`
	Quarantine   Quarantine `json:"quarantine,omitzero"`
	Layout       Layout     `json:"layout"`
	// Pods is empty for a site that has always been in one data centre.
	Pods []Pod `json:"pods,omitempty"`
	// Losses counts the times that a pod was found to miss writes, which voids a comparison of pods that is under way.
	Losses int64 `json:"losses,omitempty"`
	// Retired is set once MySQL is no longer needed, and this state lives in Cassandra.
	Retired bool `json:"retired,omitempty"`
}

// Evidence says how far a store is known to hold every acknowledged event.
type Evidence struct {
	Backfilled time.Time `json:"backfilled,omitzero"`
	Verified   time.Time `json:"verified,omitzero"`
	// Differs is set if a verification or a read has found the store wrong, and no verification has cleared it since.
	Differs bool `json:"differs,omitempty"`
	// Damaged is set with Differs for a store that was complete and the Reference. It has missed no write.
	Damaged bool `json:"damaged,omitempty"`
	// Waived is set if an operator sent reads here without the evidence.
	Waived bool `json:"waived,omitempty"`
}

// IsBackfilled reports whether the store has been given all that it missed.
func (e Evidence) IsBackfilled() bool { return !e.Backfilled.IsZero() }

// Complete reports whether the store was backfilled and then verified.
func (e Evidence) Complete() bool { return e.IsBackfilled() && !e.Verified.IsZero() }

// HasAllEvents reports whether the store is complete, or was until some of its rows were found damaged.
func (e Evidence) HasAllEvents() bool { return e.Complete() || e.Damaged }

// Evidence returns a pointer to one store's evidence.
func (s *State) Evidence(side composite.Side) *Evidence {
	if side == composite.Old {
		return &s.MySQL
	}
	return &s.Cassandra
}

// void forgets what was known of a store.
func (s *State) void(side composite.Side) {
	if *s.Evidence(side) = (Evidence{}); side == composite.New {
		s.editPods(func(p *Pod) { p.Verified, p.Differs = time.Time{}, false })
	}
	s.Epoch++
}

// StoreName returns a side's name in a sentence.
func StoreName(side composite.Side) string { return [...]string{"MySQL", "Cassandra"}[side] }

// Report is what a tracker says about itself each time it renews its lease.
type Report struct {
	Instance string `json:"instance"`
	// Generation is the oldest State.Generation under which the tracker may still acknowledge anything, or 0 while it joins.
	Generation int64 `json:"flags"`
	// Parts lists the keys of the parts in the tracker's config.
	Parts []string `json:"parts"`
	Reach
}

// Reach is the pod that a tracker uses, if it has one, and the pods that its writes arrive in.
type Reach struct {
	Pod     string   `json:"pod,omitempty"`
	Reaches []string `json:"reaches,omitempty"`
}

// Behind returns the trackers that have not reported the current flags. The reports must have been read after s.
func (s State) Behind(reports []Report) []string {
	return instances(reports, func(r Report) bool { return r.Generation != s.Generation })
}

func instances(reports []Report, match func(Report) bool) (names []string) {
	for _, report := range reports {
		if match(report) {
			names = append(names, report.Instance)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Gate names a condition that a move or a job must meet.
type Gate string

// The gates. Those in Overridable can be overridden.
const (
	GateBackfill   Gate = "backfill"   // the store that will be read was backfilled
	GateVerify     Gate = "verify"     // and then verified
	GateDebt       Gate = "debt"       // Cassandra is owed nothing
	GateQuarantine Gate = "quarantine" // no row is left behind, unless an operator accepted that
	GateTables     Gate = "tables"     // Cassandra has kept up with the old tables
	GateCassandra  Gate = "cassandra"  // Cassandra answers, and is the one that the evidence is about
	GateInstances  Gate = "instances"  // the trackers named for reads are running
	GateTrackers   Gate = "trackers"   // every tracker has reported the current flags
	GateRollout    Gate = "rollout"    // every tracker has the recorded config
	GateConfig     Gate = "config"     // the config is recorded, and safe
	GatePhase      Gate = "phase"      // the site is in a phase where this makes sense
)

const restartTrackers = "restart those trackers with the current config"

// Overridable lists the gates that an operator may override. The others keep writes safe.
var Overridable = []Gate{GateBackfill, GateVerify, GateDebt, GateTables, GateCassandra, GateInstances}

// Blocker is a gate that is shut.
type Blocker struct {
	Gate   Gate   `json:"gate"`
	Reason string `json:"reason"`
	Next   string `json:"next"` // the command that opens it
}

// Refusal is the error of a request that the rules do not allow. Nothing was changed.
type Refusal struct{ Blockers []Blocker }

// Refuse returns a Refusal with one blocker.
func Refuse(gate Gate, next, reason string, args ...any) error {
	return &Refusal{[]Blocker{{gate, fmt.Sprintf(reason, args...), next}}}
}

func (r *Refusal) Error() string {
	var text strings.Builder
	text.WriteString("refused:")
	for _, blocker := range r.Blockers {
		fmt.Fprintf(&text, "\n  %s: %s", blocker.Gate, blocker.Reason)
	}
	return text.String() + "\nnext: " + r.Blockers[0].Next
}

// Only reports whether no other gate than these is shut.
func (r *Refusal) Only(gates ...Gate) bool {
	return !slices.ContainsFunc(r.Blockers, func(b Blocker) bool { return !slices.Contains(gates, b.Gate) })
}

// RequireSettled refuses while any tracker is behind.
func (s State) RequireSettled(reports []Report) error {
	if behind := s.Behind(reports); len(behind) > 0 {
		return Refuse(GateTrackers, "migrator status", "%s has not yet reported %s", strings.Join(behind, ", "), s.Position)
	}
	return nil
}
