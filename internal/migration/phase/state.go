package phase

import (
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository/composite"
)

// State is the one document that all processes of a site follow. It changes only by compare-and-set.
type State struct {
	// Site tells this site's stores from those of any other.
	Site string `json:"site"`
	// Revision counts every change.
	Revision int64 `json:"revision"`
	// Generation counts the changes that every tracker must report before the next one.
	Generation int64 `json:"flags"`
	// Epoch counts the changes that invalidate checkpoints, and the results of jobs that are under way.
	Epoch int64 `json:"epoch"`
	// Erasures counts the segments in the list of erased users. It never falls.
	Erasures int `json:"erasures,omitempty"`

	Position
	Since time.Time `json:"since"`

	MySQL     Evidence `json:"mysql"`
	Cassandra Evidence `json:"cassandra"`
	// VerifyEpoch rises when a store is found wrong, or the serving pods change. A verification that began in an
	// earlier one cannot make a store complete.
	VerifyEpoch int64 `json:"doubts,omitempty"`
	// TablesWaived is set while the position is one that an operator reached by overriding GateTables.
	TablesWaived bool       `json:"tables_waived,omitempty"`
	Quarantine   Quarantine `json:"quarantine,omitzero"`
	Layout       Layout     `json:"layout"`
	// Pods is empty for a site that has always been in one data centre.
	Pods []Pod `json:"pods,omitempty"`
	// Losses counts the times that a pod was found to miss writes, which invalidates a comparison of pods that is under way.
	Losses int64 `json:"losses,omitempty"`
	// ServingLosses counts those of a pod that served, and so may have taken writes that no other pod got.
	ServingLosses int64 `json:"serving_losses,omitempty"`
	// Retired is set once MySQL is no longer needed, and this state lives in Cassandra.
	Retired bool `json:"retired,omitempty"`
}

// Supersedes reports whether s is a later state than other. The generation counts first, since it keeps rising
// through a restore of the control server.
func (s State) Supersedes(other State) bool {
	if s.Generation != other.Generation {
		return s.Generation > other.Generation
	}
	return s.Revision > other.Revision
}

// Evidence says how far a store is known to hold every acknowledged event.
type Evidence struct {
	Backfilled time.Time `json:"backfilled,omitzero"`
	Verified   time.Time `json:"verified,omitzero"`
	// Differs is set if a verification or a read has found the store wrong, and no verification has cleared it since.
	Differs bool `json:"differs,omitempty"`
	// Damaged is set with Differs if the store was complete and was the Reference. It has bad rows, but has missed no write.
	Damaged bool `json:"damaged,omitempty"`
	// Remedy is set with Differs if the last verification left differences that a plain repair does not end.
	Remedy string `json:"remedy,omitempty"`
	// Waived is set if an operator overrode a gate to send reads to the store before it was complete.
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

// WithRemedy returns the state with a remedy for the stores that a verification left wrong.
func (s State) WithRemedy(wrong [2]bool, remedy string) State {
	for side, isWrong := range wrong {
		if isWrong {
			s.Evidence(composite.Side(side)).Remedy = remedy
		}
	}
	return s
}

// Remedy returns what to do about a store that was found to differ.
func (s State) Remedy() string {
	for _, evidence := range []Evidence{s.MySQL, s.Cassandra} {
		if evidence.Differs && evidence.Remedy != "" {
			return evidence.Remedy
		}
	}
	return "verifier run --repair"
}

// reset forgets what was known of a store, and starts a new epoch.
func (s *State) reset(side composite.Side) {
	*s.Evidence(side) = Evidence{}
	if side == composite.New {
		s.editPods(func(p *Pod) { p.Verified, p.Differs = time.Time{}, false })
	}
	s.Epoch++
}

// StoreName returns a side's name in a sentence.
func StoreName(side composite.Side) string { return [...]string{"MySQL", "Cassandra"}[side] }

// Quarantine sums up the rows that the last whole backfill or verification skipped because they cannot be events.
type Quarantine struct {
	Rows int64 `json:"rows"`
	// Fingerprint identifies the set of rows. An operator accepts the loss of one set, and not of rows that are added later.
	Fingerprint uint64 `json:"fingerprint"`
	Accepted    uint64 `json:"accepted,omitempty"`
	// Job is the job that lists them.
	Job string `json:"job"`
}

// Holds reports whether there are rows that nobody has agreed to leave behind.
func (q Quarantine) Holds() bool { return q.Rows > 0 && q.Fingerprint != q.Accepted }

// Report is what a tracker says about itself each time it renews its lease.
type Report struct {
	Instance string `json:"instance"`
	// Generation is the oldest State.Generation under which the tracker may still acknowledge anything, or 0 while it joins.
	Generation int64 `json:"flags"`
	// Erasures is the least State.Erasures under which it may.
	Erasures int `json:"erasures,omitempty"`
	// Parts lists the keys of the parts in the tracker's config.
	Parts []string `json:"parts"`
	Reach
}

// Reach is the pod that a tracker uses, if it has one, and the pods that its writes arrive in.
type Reach struct {
	Pod     string   `json:"pod,omitempty"`
	Reaches []string `json:"reaches,omitempty"`
}

// Behind returns the trackers that have not reported the current generation. The reports must have been read after s.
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

// RequireSettled is the barrier: it refuses while any tracker is behind.
func (s State) RequireSettled(reports []Report) error {
	if behind := s.Behind(reports); len(behind) > 0 {
		return Refuse(GateTrackers, "migrator status", "%s has not yet reported %s", strings.Join(behind, ", "), s.Position)
	}
	return nil
}
