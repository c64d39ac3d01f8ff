package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// Alerts says when a rollup looks wrong, and whom to tell.
type Alerts struct {
	Rules     []AlertRule `yaml:"rules"`
	Baselines []Baseline  `yaml:"baselines"`
	Webhook   *Webhook    `yaml:"webhook"`
	// Delay is how long a bucket waits for events after its end, before it is judged.
	Delay Duration `yaml:"delay"`
}

// AlertRule has exactly one condition: Above, Below, Outside, Inside, Baseline, Change or Silence.
type AlertRule struct {
	Name   string `yaml:"name"`
	Rollup string `yaml:"rollup"`
	// Keys is empty for every series.
	Keys []string `yaml:"keys"`
	Stat string   `yaml:"stat"`
	Step Duration `yaml:"step"`

	Above    Bound     `yaml:"above"`
	Below    Bound     `yaml:"below"`
	Outside  []float64 `yaml:"outside"`
	Inside   []float64 `yaml:"inside"`
	Baseline bool      `yaml:"baseline"`
	Change   Change    `yaml:"change"`
	Silence  Duration  `yaml:"silence"`

	// Direction narrows Baseline or Change to Up or Down.
	Direction string    `yaml:"direction"`
	Dampening Dampening `yaml:"dampening"`
}

// Dampening fires once Breaches of the last Of buckets breach a rule, and again only after Recover in a row have not.
type Dampening struct {
	Breaches int `yaml:"breaches"`
	Of       int `yaml:"of"`
	Recover  int `yaml:"recover"`
}

// Baseline says how the series of a rollup get the band that one of their figures should stay in.
type Baseline struct {
	Rollup    string      `yaml:"rollup"`
	Stat      string      `yaml:"stat"`
	Step      Duration    `yaml:"step"`
	Window    Duration    `yaml:"window"`
	Tolerance float64     `yaml:"tolerance"`
	Fixed     []FixedBand `yaml:"fixed"`
}

// FixedBand is a baseline that is set by hand.
type FixedBand struct {
	Key  string `yaml:"key"`
	Low  Bound  `yaml:"low"`
	High Bound  `yaml:"high"`
}

// Webhook is told when an alert fires and when it ends.
type Webhook struct {
	URL string `yaml:"url"`
	// Token is sent as a bearer token, and Secret signs the body.
	Token  string `yaml:"token"`
	Secret string `yaml:"secret"`
	TLS    *TLS   `yaml:"tls"`
}

// The figures of a bucket, the kinds of rule, and the directions.
const (
	StatCount, StatSum, StatMin, StatMax, StatAvg = "count", "sum", "min", "max", "avg"

	KindThreshold, KindRange, KindBaseline, KindChange, KindSilence = "threshold", "range", "baseline", "change", "silence"

	Up, Down = "up", "down"
)

// Limits of alerts.
const (
	MaxAlertKeyBytes = driver.MaxIndexValueBytes
	// MaxWindowSteps bounds the buckets of a baseline's window and of a silence: 14 days of 5m.
	MaxWindowSteps = 4032
	// MaxBound leaves room for arithmetic.
	MaxBound = 1e300

	maxAlertRules = 200
	maxDampening  = 64
)

// Bound is a number, or empty if it is left out.
type Bound string

// UnmarshalText refuses what is not a finite number.
func (b *Bound) UnmarshalText(text []byte) error {
	*b = Bound(text)
	if b.Value() == nil {
		return errors.New("must be a number, such as 10 or 0.5")
	}
	return nil
}

// Value returns nil for a bound that is left out.
func (b Bound) Value() *float64 {
	if n, err := strconv.ParseFloat(string(b), 64); err == nil && math.Abs(n) <= MaxBound {
		return &n
	}
	return nil
}

// Change is an amount or a percentage, or empty if it is left out.
type Change string

// UnmarshalText refuses what is not above zero.
func (c *Change) UnmarshalText(text []byte) error {
	*c = Change(text)
	if by, _ := c.Value(); by <= 0 {
		return errors.New("must be an amount or a percentage above 0, such as 10 or 50%; direction: down watches for a fall")
	}
	return nil
}

// Value returns the number, and whether that is a percentage.
func (c Change) Value() (by float64, percent bool) {
	number, percent := strings.CutSuffix(string(c), "%")
	return *cmp.Or(Bound(number).Value(), new(0.0)), percent
}

// Kind returns the kind of the rule's condition, or "" unless it has exactly one.
func (r *AlertRule) Kind() (kind string) {
	kinds := []string{KindThreshold, KindThreshold, KindRange, KindRange, KindBaseline, KindChange, KindSilence}
	for i, given := range []bool{r.Above != "", r.Below != "", r.Outside != nil, r.Inside != nil, r.Baseline, r.Change != "", r.Silence != 0} {
		if given && kind != "" {
			return ""
		} else if given {
			kind = kinds[i]
		}
	}
	return kind
}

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
	r := c.findRollup(rollup)
	b := Baseline{Rollup: rollup, Stat: stat, Step: step}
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

// findRollup returns the rollup of that name, or nil.
func (c *Config) findRollup(name string) *Rollup {
	if i := slices.IndexFunc(c.Rollups, func(r Rollup) bool { return r.Name == name }); i >= 0 {
		return &c.Rollups[i]
	}
	return nil
}

// tierFor returns the tier that buckets of a step are made from. A step of zero becomes 1h, or else the finest tier's.
func (r *Rollup) tierFor(step *Duration) (Tier, error) {
	finest := r.Tiers[0].Step
	if *step == 0 {
		*step = Duration(time.Hour)
		if *step%finest != 0 {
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
		b.Stat = StatAvg
		if r.Value == "" {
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
