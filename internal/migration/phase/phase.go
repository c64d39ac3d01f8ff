// Package phase holds the migration's rules. It does no I/O and reads no clock: a state and a request go in, and the
// next state or a refusal comes out.
package phase

import (
	"fmt"
	"slices"
	"strings"

	"github.com/crossfade/crossfade/repository/composite"
)

// Rung is a step of the ladder. Any two neighbouring rungs are safe together, so a fleet moves one at a time.
type Rung int

// The ladder.
const (
	MySQL     Rung = iota // write and read MySQL
	DualWrite             // also write Cassandra, or else record a debt
	BothWrite             // a write needs both stores
	SomeReads             // read some partitions from Cassandra, with MySQL as the fallback
	AllReads              // read Cassandra, with no fallback
	Cassandra             // write and read Cassandra
)

// Names lists the phases that an operator can ask for, in order.
var Names = []string{"mysql", "dual-write", "cassandra-read", "cassandra"}

// Position is a rung and, at SomeReads, who reads from Cassandra.
type Position struct {
	Rung    Rung `json:"rung"`
	Percent int  `json:"percent"`
	// Instances, if set, limits Percent to these trackers.
	Instances []string `json:"instances,omitempty"`
}

// At returns the position of a rung, with every read on Cassandra if the rung reads from it.
func At(rung Rung) Position {
	if rung >= SomeReads {
		return Position{Rung: rung, Percent: 100}
	}
	return Position{Rung: rung}
}

// Parse returns the position that an operator asks for. Percent is nil if none was given.
func Parse(name string, percent *int, instances []string) (Position, error) {
	index := slices.Index(Names, name)
	switch {
	case index < 0:
		return Position{}, fmt.Errorf("there is no phase %q: the phases are %s", name, strings.Join(Names, ", "))
	case name != "cassandra-read" && (percent != nil || len(instances) > 0):
		return Position{}, fmt.Errorf("--percent and --instances belong to cassandra-read, not to %s", name)
	case percent != nil && (*percent < 0 || *percent > 100):
		return Position{}, fmt.Errorf("--percent is %d, but must be from 0 to 100", *percent)
	case percent != nil && *percent == 0:
		return At(BothWrite), nil
	}
	position := At([]Rung{MySQL, DualWrite, SomeReads, Cassandra}[index])
	if percent != nil {
		position.Percent = *percent
	}
	position.Instances = slices.Compact(slices.Sorted(slices.Values(instances)))
	return position, nil
}

// Name returns the phase that the position belongs to.
func (p Position) Name() string {
	return Names[[...]int{MySQL: 0, DualWrite: 1, BothWrite: 2, SomeReads: 2, AllReads: 2, Cassandra: 3}[p.Rung]]
}

// Equal reports whether two positions are the same.
func (p Position) Equal(other Position) bool {
	return p.Rung == other.Rung && p.Percent == other.Percent && slices.Equal(p.Instances, other.Instances)
}

func (p Position) String() string {
	switch {
	case p.Rung == AllReads:
		return "cassandra-read with no fallback"
	case len(p.Instances) > 0:
		return fmt.Sprintf("cassandra-read %d%% on %s", p.Percent, strings.Join(p.Instances, ", "))
	case p.Rung == BothWrite || p.Rung == SomeReads:
		return fmt.Sprintf("cassandra-read %d%%", p.Percent)
	default:
		return p.Name()
	}
}

// Command returns what an operator types to reach the position.
func (p Position) Command() string {
	command := "migrator phase " + p.Name()
	if p.Name() == "cassandra-read" {
		command += fmt.Sprint(" --percent ", p.Percent)
	}
	if len(p.Instances) > 0 {
		command += " --instances " + strings.Join(p.Instances, ",")
	}
	return command
}

// Writes reports whether trackers write to a store at this rung.
func (r Rung) Writes(side composite.Side) bool {
	if side == composite.Old {
		return r < Cassandra
	}
	return r > MySQL
}

// Plan returns where the named tracker writes and reads.
func (s State) Plan(instance string) composite.Plan {
	plan := composite.Plan{
		WriteOld: s.Rung.Writes(composite.Old),
		WriteNew: s.Rung.Writes(composite.New),
		Owe:      s.Rung == DualWrite,
		Fallback: s.Rung == SomeReads,
	}
	// Until both are backfilled the stores are known to differ, and comparing them tells nothing.
	plan.Shadow = plan.WriteOld && plan.WriteNew && s.MySQL.IsBackfilled() && s.Cassandra.IsBackfilled()
	named := len(s.Instances) == 0 || slices.Contains(s.Instances, instance)
	switch {
	case s.Rung == SomeReads && s.onlyCassandraIsRight():
		plan.ReadPercent = 100
	// While MySQL can still answer, Cassandra gets reads only as long as it is complete.
	case s.Rung > SomeReads || (named && (s.Cassandra.Complete() || s.Cassandra.Waived)):
		plan.ReadPercent = s.Percent
	}
	return plan
}

// onlyCassandraIsRight reports whether MySQL was found damaged, and Cassandra was not.
func (s State) onlyCassandraIsRight() bool { return s.MySQL.Damaged && s.Cassandra.Complete() }

// OnTheWayBack reports whether the site stands at AllReads because it came down from Cassandra.
func (s State) OnTheWayBack() bool {
	return s.Rung == AllReads && (!s.MySQL.HasAllEvents() || s.MySQL.Backfilled.After(s.Since))
}

// Authority returns the store that holds every event acknowledged so far, whatever the evidence about the other.
func (s State) Authority() composite.Side {
	if s.Rung >= AllReads {
		return composite.New
	}
	return composite.Old
}
