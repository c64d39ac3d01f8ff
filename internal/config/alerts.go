package config

import (
	"cmp"
	"errors"
	"math"
	"strconv"
	"strings"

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
	if *b = Bound(text); b.Value() == nil {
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
