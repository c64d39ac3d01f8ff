package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Baselines returns those of the config, and the default one of each rollup that has none.
func (c *Config) Baselines() []Baseline {
	all := slices.Clone(c.Alerts.Baselines)
	for _, r := range c.Rollups {
		if !slices.ContainsFunc(all, func(b Baseline) bool { return b.Rollup == r.Name }) {
			b, _ := c.Baseline(r.Name, "", 0) // the defaults always fit
			all = append(all, b)
		}
	}
	return all
}

// Baseline returns a known rollup's first baseline with a stat and a step, either of which may be left out.
// If the config has none, it has the default settings.
func (c *Config) Baseline(rollup, stat string, step Duration) (Baseline, error) {
	for _, b := range c.Alerts.Baselines {
		if b.Rollup == rollup && cmp.Or(stat, b.Stat) == b.Stat && cmp.Or(step, b.Step) == b.Step {
			return b, nil
		}
	}
	r, b := c.watched(rollup), Baseline{Rollup: rollup, Stat: stat, Step: step}
	for _, other := range c.Alerts.Baselines {
		if other.Rollup == rollup {
			b.Stat = cmp.Or(b.Stat, other.Stat)
		}
	}
	if err := b.complete(r); err != nil {
		return b, fmt.Errorf("step %w", err)
	}
	if !slices.Contains(stats, b.Stat) {
		return b, errors.New("stat " + statForm)
	}
	return b, nil
}

var stats = []string{StatCount, StatSum, StatMin, StatMax, StatAvg}

const statForm = "must be count, sum, min, max or avg"

// watched returns the rollup of that name, or nil.
func (c *Config) watched(name string) *Rollup {
	if i := slices.IndexFunc(c.Rollups, func(r Rollup) bool { return r.Name == name }); i >= 0 {
		return &c.Rollups[i]
	}
	return nil
}

// tierFor returns the tier that buckets of a step are made from. A step of zero becomes 1h, or else the finest tier's.
func (r *Rollup) tierFor(step *Duration) (Tier, error) {
	finest := r.Tiers[0].Step
	if *step == 0 {
		if *step = Duration(time.Hour); *step%finest != 0 {
			*step = finest
		}
	}
	for _, t := range slices.Backward(r.Tiers) {
		if *step%t.Step == 0 && *step <= Duration(366*day) {
			return t, nil
		}
	}
	return Tier{}, fmt.Errorf("must be a whole multiple of %s, the rollup's finest tier, up to 366d", finest)
}

// complete fills in the defaults. Only the step can make it fail.
func (b *Baseline) complete(r *Rollup) error {
	if b.Stat == "" {
		if b.Stat = StatAvg; r.Value == "" {
			b.Stat = StatCount
		}
	}
	b.Tolerance = cmp.Or(b.Tolerance, 3)
	tier, err := r.tierFor(&b.Step)
	if err != nil || b.Window != 0 {
		return err
	}
	// A week has every hour of every weekday.
	steps := max(Duration(7*day)/b.Step, 28)
	if steps > 2016 {
		steps = 1440
	}
	if tier.Retention != 0 {
		steps = max(min(steps, tier.Retention/b.Step), 2)
	}
	b.Window = steps * b.Step
	return nil
}
