package phase

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/crossfade/crossfade/repository/composite"
)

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
	GateTrackers   Gate = "trackers"   // every tracker has reported the current generation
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

// Facts is what the gates need beside the state. Read the state first, then the reports, and then the debt:
// a tracker reports a rung only once it has recorded all the debt of the one before.
type Facts struct {
	Reports []Report
	// Debt is the number of events that Cassandra is owed.
	Debt int64
	// CassandraProblem says why Cassandra cannot be relied on now. Only a move up the ladder needs it, and Tables.
	CassandraProblem string
	// CassandraNext is what to do about that, if more is known than that it is down.
	CassandraNext string
	Tables        TableFacts
}

// TableFacts says what Cassandra may lack of the old tables.
type TableFacts struct {
	// Stale names the tables whose changes may not be in Cassandra, with one blocker for each cause.
	Stale []Blocker
	// Unmapped may hold events, but are neither mapped nor ignored. UnmappedProblem says why that could not be checked.
	Unmapped        []string
	UnmappedProblem string
	// Rejected counts the rows that followers have found to be no events, up to MaxRejected.
	Rejected int64
	// Problem says why the tables could not be checked.
	Problem string
}

// Blockers returns what keeps a site from a rung. From AllReads on, no table with events may be left unmapped.
// It names every cause, since one override passes them all.
func (t TableFacts) Blockers(to Rung) (blockers []Blocker) {
	switch {
	case to >= AllReads && t.UnmappedProblem != "":
		blockers = append(blockers, Blocker{GateTables, t.UnmappedProblem, "migrator check"})
	case to >= AllReads && len(t.Unmapped) > 0:
		blockers = append(blockers, Blocker{GateTables, DescribeUnmapped(t.Unmapped), "migrator check"})
	}
	if t.Problem != "" {
		blockers = append(blockers, Blocker{GateTables, t.Problem, "migrator status"})
	}
	return append(blockers, t.Stale...)
}

// MaxRejected is where the count of TableFacts.Rejected stops, so that the gates stay quick.
const MaxRejected = 1000

// QuarantineBlockers returns the gate quarantine if it is shut. It is given TableFacts.Rejected.
func (s State) QuarantineBlockers(rejected int64) []Blocker {
	const list, advice = "migrator quarantine list", "rows cannot be events: fix them and verify again, or accept their loss"
	rows := rejected
	if s.Quarantine.Holds() {
		rows += s.Quarantine.Rows
	}
	count := fmt.Sprint(rows)
	if rejected >= MaxRejected {
		count += " or more"
	}
	switch {
	case rejected > 0:
		return []Blocker{{GateQuarantine, count + " " + advice + "; if such rows keep coming, leave them out with `where` in the mapping", list}}
	case rows > 0:
		return []Blocker{{GateQuarantine, count + " " + advice, list}}
	}
	return nil
}

// DescribeUnmapped says what to do about tables that nobody has mapped or ignored.
func DescribeUnmapped(tables []string) string {
	return ListTables(tables) + " may hold events, which would be left behind: map each under mysql.tables, or list it under mysql.ignore"
}

// ListTables names the first few tables, and counts the rest.
func ListTables(tables []string) string {
	const most = 10
	if len(tables) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(tables[:most], ", "), len(tables)-most)
	}
	return strings.Join(tables, ", ")
}

// gates returns the gates that are shut for one step.
func (s State) gates(from, to Position, facts Facts) (blockers []Blocker) {
	block := func(gate Gate, next, reason string, args ...any) {
		blockers = append(blockers, Blocker{gate, fmt.Sprintf(reason, args...), next})
	}
	if s.Retired {
		block(GatePhase, "migrator status", "this site runs on Cassandra alone, so there is no other phase to go to")
		return blockers
	}
	if from.Rung == MySQL {
		if !s.has(Keyspace) {
			block(GateConfig, "migrator init", "this site has no Cassandra: add a cassandra section to the config")
		}
		for _, part := range s.Parts(Keyspace, DataCentre) {
			name := part.String()
			if part.Kind == Keyspace {
				name = "Cassandra"
			}
			if lacking := part.LackedBy(facts.Reports); len(lacking) > 0 {
				block(GateRollout, restartTrackers, "%s must be restarted with the config that has %s", strings.Join(lacking, ", "), name)
			}
		}
	}
	if from.addsReads(to, composite.Old) {
		blockers = append(blockers, s.incomplete(composite.Old)...)
	}
	endsReadsOfCassandra := from.Rung == SomeReads && to.Rung < SomeReads
	if (endsReadsOfCassandra && s.onlyCassandraIsRight()) || (to.Rung == MySQL && s.MySQL.Damaged) {
		block(GateVerify, s.Remedy(), "MySQL was found damaged, so it cannot do without Cassandra's copy")
	}
	addsReads := from.addsReads(to, composite.New)
	if addsReads {
		blockers = append(blockers, s.incomplete(composite.New)...)
		blockers = append(blockers, s.QuarantineBlockers(facts.Tables.Rejected)...)
		blockers = append(blockers, facts.Tables.Blockers(to.Rung)...)
	}
	if addsReads || (from.Rung == DualWrite && to.Rung == BothWrite) {
		if facts.CassandraProblem != "" {
			block(GateCassandra, cmp.Or(facts.CassandraNext, "bring Cassandra back"), "%s", facts.CassandraProblem)
		}
		if facts.Debt > 0 {
			block(GateDebt, "migrator backfill", "Cassandra is owed %d events, which trackers replay once it answers", facts.Debt)
		}
	}
	running := instances(facts.Reports, func(Report) bool { return true })
	for _, name := range to.Instances {
		if addsReads && !slices.Contains(running, name) {
			block(GateInstances, "migrator status", "no tracker is named %q; those running are %v", name, running)
		}
	}
	return blockers
}

// incomplete returns what a store lacks before it may be read.
func (s State) incomplete(side composite.Side) (blockers []Blocker) {
	evidence, name := s.Evidence(side), StoreName(side)
	if !evidence.IsBackfilled() {
		next := "migrator backfill"
		if side == composite.Old {
			next += " --reverse"
		} else if s.Rung == MySQL {
			next = At(DualWrite).Command()
		}
		blockers = append(blockers, Blocker{GateBackfill, name + " has not been backfilled with the events that it missed", next})
	}
	if side == composite.New && !evidence.Complete() && !s.MySQL.IsBackfilled() {
		return append(blockers, Blocker{GateVerify, "MySQL lacks events, so Cassandra cannot be verified against it", "migrator backfill --reverse"})
	}
	if evidence.Differs {
		return append(blockers, Blocker{GateVerify, name + " was found to differ", s.Remedy()})
	}
	if !evidence.Complete() {
		return append(blockers, Blocker{GateVerify, name + " has not been verified after a backfill", "verifier run"})
	}
	return append(blockers, s.podBlockers(side)...)
}
