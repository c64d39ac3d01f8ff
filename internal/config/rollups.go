package config

import (
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
)

// Rollup sums an attribute over time, for each value of an index.
type Rollup struct {
	Name  string `yaml:"name"`
	Index string `yaml:"index"`
	// Value is the attribute's name or dotted path. Without one, every event has the value 1.
	Value string `yaml:"value"`
	// Type, if set, leaves out events of other types.
	Type string `yaml:"type"`
	// Tiers go from the finest to the coarsest.
	Tiers []Tier `yaml:"tiers"`
}

// Tier is one size of bucket.
type Tier struct {
	Step Duration `yaml:"step"`
	// Retention is zero for ever.
	Retention Duration `yaml:"retention"`
}

// DefaultTiers returns the tiers of a rollup that names none.
func DefaultTiers() []Tier {
	return []Tier{
		{Duration(time.Minute), Duration(7 * day)},
		{Duration(5 * time.Minute), Duration(14 * day)},
		{Duration(time.Hour), Duration(90 * day)},
		{Duration(6 * time.Hour), Duration(365 * day)},
		{Step: Duration(day)},
	}
}

const (
	maxTiers = 8
	// maxTierRatio bounds the buckets that are read to make one of the next tier.
	maxTierRatio = 1440
)

var rollupForm = nameForm(64)

func (c *Config) checkRollups(s *source) {
	names := seenValues{}
	for i := range c.Rollups {
		r := &c.Rollups[i]
		s.name(names, &r.Name, rollupForm)
		if s.match(&r.Index, indexForm) && !slices.ContainsFunc(c.Indexes, func(x Index) bool { return x.Name == r.Index }) {
			s.errorf(&r.Index, "is not one of the indexes: add {name: %s} to them", r.Index)
		}
		if r.Value != "" {
			s.fieldPath(&r.Value)
		}
		if len(r.Type) > events.MaxTypeBytes {
			s.errorf(&r.Type, "must take at most %d bytes, as an event's type does", events.MaxTypeBytes)
		}
		r.checkTiers(s)
	}
}

func (r *Rollup) checkTiers(s *source) {
	if len(r.Tiers) == 0 {
		r.Tiers = DefaultTiers()
		return
	}
	if len(r.Tiers) > maxTiers {
		s.errorf(&r.Tiers, "must list at most %d tiers", maxTiers)
	}
	var finer Tier
	for i := range r.Tiers {
		t := &r.Tiers[i]
		switch {
		case t.Step == 0:
			s.errorf(&t.Step, "is missing")
		case t.Step%Duration(time.Second) != 0 || t.Step > Duration(366*day):
			s.errorf(&t.Step, "must be a whole number of seconds, up to 366d")
		case finer.Step != 0 && (t.Step <= finer.Step || t.Step%finer.Step != 0 || t.Step/finer.Step > maxTierRatio):
			s.errorf(&t.Step, "must be 2 to %d whole times the step before it, %s", maxTierRatio, finer.Step)
		case t.Retention != 0 && t.Retention < t.Step:
			s.errorf(&t.Retention, "must be at least the step, %s", t.Step)
		case t.Step < Duration(time.Minute) && (t.Retention == 0 || t.Retention > Duration(30*day)):
			s.errorf(&t.Step, "is below 1m, and so needs a retention of at most 30d")
		case finer.Step != 0 && t.Retention != 0 && (finer.Retention == 0 || t.Retention < finer.Retention):
			s.errorf(&t.Retention, "must be at least that of the tier before it; leave it out to keep the tier for ever")
		}
		finer = *t
	}
}
