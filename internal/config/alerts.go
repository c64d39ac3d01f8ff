package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository"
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
	MaxAlertKeyBytes = repository.MaxIndexValueBytes
	// MaxWindowSteps bounds the buckets of a baseline's window and of a silence: 14 days of 5m.
	MaxWindowSteps = 4032
	// MaxBound leaves room for arithmetic.
	MaxBound = 1e300

	maxAlertRules = 200
	maxDampening  = 64
)

// MarshalText is the inverse of UnmarshalText.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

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

func (c *Config) checkAlerts(s *source) {
	a := &c.Alerts
	if len(c.Rollups) > 0 {
		a.Delay = cmp.Or(a.Delay, Duration(time.Minute))
	}
	if a.Delay > Duration(7*day) {
		s.errorf(&a.Delay, "must be at most 7d")
	}
	a.Webhook.check(s)
	// Steps are checked against tiers, so those must be sound.
	known := func(name *string) *Rollup {
		r := c.watched(*name)
		if s.match(name, rollupForm) && r == nil {
			s.errorf(name, "is not one of the rollups")
		}
		if r == nil || slices.ContainsFunc(r.Tiers, func(t Tier) bool { return t.Step == 0 }) {
			return nil
		}
		return r
	}
	measures, names := firsts{}, firsts{}
	for i := range a.Baselines {
		b := &a.Baselines[i]
		if r := known(&b.Rollup); r != nil {
			b.check(s, r)
			s.unique(measures, &b.Rollup, fmt.Sprint(b.Rollup, "/", b.Stat, "/", b.Step))
		}
	}
	if len(a.Rules) > maxAlertRules {
		s.errorf(&a.Rules, "must list at most %d rules; one rule watches every series of its rollup", maxAlertRules)
	}
	for i := range a.Rules {
		rule := &a.Rules[i]
		if s.match(&rule.Name, rollupForm) {
			s.unique(names, &rule.Name, rule.Name)
		}
		rule.checkCondition(s)
		rule.Dampening.check(s)
		if r := known(&rule.Rollup); r != nil {
			c.checkMeasure(s, rule, r)
		}
	}
}

func (b *Baseline) check(s *source, r *Rollup) {
	if err := b.complete(r); err != nil {
		s.errorf(&b.Step, "%v", err)
	} else {
		s.lookBack(&b.Window, 8, b.Step, r)
	}
	if !slices.Contains(stats, b.Stat) {
		s.errorf(&b.Stat, statForm)
	}
	if !(b.Tolerance >= 1 && b.Tolerance <= 1000) {
		s.errorf(&b.Tolerance, "must be from 1 to 1000")
	}
	keys := firsts{}
	for i := range b.Fixed {
		f := &b.Fixed[i]
		s.seriesKey(keys, &f.Key)
		if low, high := f.Low.Value(), f.High.Value(); low == nil || high == nil || *low > *high {
			s.errorf(f, "needs a low, and a high that is not below it")
		}
	}
}

// lookBack checks a length of time that is read in buckets of a valid step.
func (s *source) lookBack(length *Duration, least, step Duration, r *Rollup) {
	tier, _ := r.tierFor(&step)
	if steps := *length / step; *length%step != 0 || steps < least || steps > MaxWindowSteps {
		s.errorf(length, "must be %d to %d whole steps of %s", int64(least), MaxWindowSteps, step)
	} else if tier.Retention != 0 && *length > tier.Retention {
		s.errorf(length, "is longer than the %s for which the tier %s is kept: use a longer step", tier.Retention, tier.Step)
	}
}

func (s *source) seriesKey(seen firsts, key *string) {
	if *key == "" || len(*key) > MaxAlertKeyBytes {
		s.errorf(key, "must be a value of the rollup's index, of 1 to %d bytes", MaxAlertKeyBytes)
	}
	s.unique(seen, key, *key)
}

func (r *AlertRule) checkCondition(s *source) {
	kind := r.Kind()
	if kind == "" {
		s.errorf(r, "needs exactly one of above, below, outside, inside, baseline, change and silence; a range is outside: [LOW, HIGH]")
	}
	for _, ends := range []*[]float64{&r.Outside, &r.Inside} {
		if e := *ends; e != nil && !(len(e) == 2 && -MaxBound <= e[0] && e[0] <= e[1] && e[1] <= MaxBound) {
			s.errorf(ends, "must be two numbers, the lower first, such as [5, 100]")
		}
	}
	if r.Direction != "" && (r.Direction != Up && r.Direction != Down || kind != KindBaseline && kind != KindChange) {
		s.errorf(&r.Direction, "must be up or down, and goes only with baseline or change; leave it out for both")
	}
	keys := firsts{}
	for i := range r.Keys {
		s.seriesKey(keys, &r.Keys[i])
	}
}

func (c *Config) checkMeasure(s *source, rule *AlertRule, r *Rollup) {
	switch rule.Kind() {
	case KindBaseline:
		b, _ := c.Baseline(r.Name, rule.Stat, rule.Step) // what is wrong is reported below
		rule.Stat, rule.Step = b.Stat, b.Step
	case KindSilence:
		if rule.Stat = cmp.Or(rule.Stat, StatCount); rule.Stat != StatCount {
			s.errorf(&rule.Stat, "does not go with silence; remove it")
		}
		step := r.Tiers[0].Step
		for _, t := range r.Tiers {
			if rule.Silence%t.Step == 0 && rule.Silence/t.Step >= 4 {
				step = t.Step
			}
		}
		rule.Step = cmp.Or(rule.Step, step)
	}
	if !slices.Contains(stats, rule.Stat) {
		s.errorf(&rule.Stat, statForm)
	}
	if tier, err := r.tierFor(&rule.Step); err != nil {
		s.errorf(&rule.Step, "%v", err)
	} else if tier.Retention != 0 && 2*rule.Step+c.Alerts.Delay > tier.Retention {
		s.errorf(&rule.Step, "needs the tier %s to be kept for two steps and alerts.delay, and it is kept for %s", tier.Step, tier.Retention)
	} else if rule.Silence != 0 {
		s.lookBack(&rule.Silence, 1, rule.Step, r)
	}
}

func (d *Dampening) check(s *source) {
	d.Breaches = cmp.Or(d.Breaches, 1)
	d.Of = cmp.Or(d.Of, d.Breaches)
	d.Recover = cmp.Or(d.Recover, d.Of-d.Breaches+1) // the first point at which it could not fire
	if d.Breaches < 1 || d.Of < d.Breaches || d.Recover < 1 || max(d.Of, d.Recover) > maxDampening {
		s.errorf(d, "breaches, of and recover must be from 1 to %d, and of at least breaches", maxDampening)
	}
}

var webhookTokenForm = form{regexp.MustCompile(`^[!-~]+$`), "printable ASCII with no spaces"}

func (w *Webhook) check(s *source) {
	if w == nil {
		return
	}
	w.TLS.check(s)
	if u, err := url.Parse(w.URL); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		s.errorf(&w.URL, "must be an http or https address, such as https://hooks.example.com/crossfade")
	} else if w.TLS != nil && u.Scheme != "https" {
		s.errorf(&w.URL, "must start with https, since there is a tls section")
	}
	if w.Token != "" {
		s.match(&w.Token, webhookTokenForm)
	}
	if w.Secret != "" && len(w.Secret) < 32 {
		s.errorf(&w.Secret, "must have at least 32 characters; `openssl rand -hex 32` makes a secret")
	}
}
