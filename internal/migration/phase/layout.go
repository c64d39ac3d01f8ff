package phase

import (
	"fmt"
	"slices"
	"time"
)

// Layout is the recorded part of the config: what decides where events lie and which are seen.
type Layout struct {
	// Parts keeps dropped parts too, so that a tracker with the config from before can still start.
	Parts []Part `json:"parts"`

	Retention       time.Duration `json:"retention,omitempty"`
	FormerRetention time.Duration `json:"former_retention,omitempty"`
	RetentionSince  time.Time     `json:"retention_since,omitzero"`
}

// Kind is a kind of Part.
type Kind string

// The kinds.
const (
	Server   Kind = "MySQL server"
	Keyspace Kind = "Cassandra keyspace"
	Index    Kind = "index"
	Table    Kind = "old table"
	// DataCentre is listed only by a config that has several, and its own comes first.
	DataCentre Kind = "pod"
)

// Stage says how far a part has been taken into use.
type Stage string

// The stages, in order.
const (
	Announced Stage = "announced" // recorded; some trackers may not have it
	Required  Stage = "required"  // a tracker without it does not run
	Ready     Stage = "ready"     // a server takes writes; an index answers
	Dropped   Stage = "dropped"
)

// Part is one server, keyspace, pod, index or old table.
type Part struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
	// Definition holds the settings that decide an index's entries or an old table's events.
	Definition string `json:"definition,omitempty"`
	Stage      Stage  `json:"stage,omitempty"`
}

func (p Part) String() string { return string(p.Kind) + " " + p.Name }

// Key identifies a part together with its settings.
func (p Part) Key() string { return p.String() + " " + p.Definition }

func (p Part) in(parts []Part) bool {
	return slices.ContainsFunc(parts, func(other Part) bool { return other.Key() == p.Key() })
}

// LackedBy returns the trackers whose config does not have the part.
func (p Part) LackedBy(reports []Report) []string {
	return instances(reports, func(r Report) bool { return !slices.Contains(r.Parts, p.Key()) })
}

// matters reports whether a part has any bearing on the site: MySQL's have none once it is retired.
func (s State) matters(part Part) bool {
	return !s.Retired || part.ofCassandra() || part.Kind == Index
}

func (p Part) ofCassandra() bool { return p.Kind == Keyspace || p.Kind == DataCentre }

// Parts returns the parts that the site has, of the given kinds or else of all.
func (s State) Parts(kinds ...Kind) (parts []Part) {
	for _, part := range s.Layout.Parts {
		if part.Stage != Dropped && s.matters(part) && (len(kinds) == 0 || slices.Contains(kinds, part.Kind)) {
			parts = append(parts, part)
		}
	}
	return parts
}

func (s State) has(kind Kind) bool { return len(s.Parts(kind)) > 0 }

// Config is what one process's config says about the layout.
type Config struct {
	Parts     []Part
	Retention time.Duration
}

// Keys returns the keys of the parts, for a Report.
func (c Config) Keys() []string {
	keys := make([]string, len(c.Parts))
	for i, part := range c.Parts {
		keys[i] = part.Key()
	}
	return keys
}

// Admits refuses a config that would misplace or hide events.
func (s State) Admits(c Config) error {
	for _, part := range c.Parts {
		if s.matters(part) && !part.in(s.Layout.Parts) {
			return Refuse(GateConfig, "migrator init", "%s is new in the config, or has other settings than were recorded", part)
		}
	}
	for _, part := range s.Parts() {
		needed := part.Stage != Announced && (!part.ofCassandra() || s.Rung > MySQL)
		if needed && !part.in(c.Parts) {
			return Refuse(GateConfig, "put it back in the config", "the config lacks %s, which this site uses", part)
		}
	}
	return nil
}

// AdmitsAtStart is Admits for a process that is starting. It also checks the retention, which running processes
// take from the state.
func (s State) AdmitsAtStart(c Config) error {
	if l := s.Layout; c.Retention != l.Retention && (l.RetentionSince.IsZero() || c.Retention != l.FormerRetention) {
		return Refuse(GateConfig, "migrator init", "the config's retention is %s, but %s was recorded", retentionText(c.Retention), retentionText(l.Retention))
	}
	return s.Admits(c)
}

func retentionText(retention time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case retention == 0:
		return "off"
	case retention%day == 0:
		return fmt.Sprintf("%dd", retention/day)
	default:
		return retention.String()
	}
}

// Advance takes announced parts into use as far as the trackers allow, and says what it did.
//
// A server needs two steps. A tracker with the old config may join during the first one, but stops when it sees the
// stage Required. Only after that may the server take writes.
func (s State) Advance(reports []Report) (State, []string) {
	var done []string
	settled := len(s.Behind(reports)) == 0
	s.Layout.Parts = slices.Clone(s.Layout.Parts)
	for i := range s.Layout.Parts {
		switch part := &s.Layout.Parts[i]; {
		case !s.matters(*part):
		case part.Stage == Announced && len(part.LackedBy(reports)) == 0:
			part.Stage = Required
			done = append(done, "every tracker has "+part.String())
		case part.Stage == Required && part.Kind != Index && settled:
			part.Stage = Ready
			done = append(done, part.String()+" is in use")
		}
	}
	if len(done) > 0 {
		s.Generation++
	}
	return s, done
}
