package config

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"time"
	"unicode/utf8"
)

func (c *Config) checkAlerts(s *source) {
	a := &c.Alerts
	if len(c.Rollups) > 0 {
		a.Delay = cmp.Or(a.Delay, Duration(time.Minute))
	}
	if a.Delay > Duration(7*day) {
		s.errorf(&a.Delay, "must be at most 7d")
	}
	a.Webhook.check(s)
	// known returns the named rollup, or nil if it is unknown or its tiers are not valid.
	known := func(name *string) *Rollup {
		r := c.findRollup(*name)
		if s.match(name, rollupForm) && r == nil {
			s.errorf(name, "is not one of the rollups")
		}
		if r == nil || slices.ContainsFunc(r.Tiers, func(t Tier) bool { return t.Step == 0 }) {
			return nil
		}
		return r
	}
	measures, names := seenValues{}, seenValues{}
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
		s.name(names, &rule.Name, rollupForm)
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
		s.lookBack(&b.Window, 8, b.Step, 0, r)
	}
	if !slices.Contains(stats, b.Stat) {
		s.errorf(&b.Stat, statForm)
	}
	if !(b.Tolerance >= 1 && b.Tolerance <= 1000) {
		s.errorf(&b.Tolerance, "must be from 1 to 1000")
	}
	keys := seenValues{}
	for i := range b.Fixed {
		f := &b.Fixed[i]
		s.seriesKey(keys, &f.Key)
		if low, high := f.Low.Value(), f.High.Value(); low == nil || high == nil || *low > *high {
			s.errorf(f, "needs a low, and a high that is not below it")
		}
	}
}

// lookBack checks a length of time that a rule looks back over. It must be whole steps, and the rollup must keep its buckets
// for that long plus the margin.
func (s *source) lookBack(length *Duration, least, step, margin Duration, r *Rollup) {
	tier, _ := r.tierFor(&step)
	if steps := *length / step; *length%step != 0 || steps < least || steps > MaxWindowSteps {
		s.errorf(length, "must be %d to %d whole steps of %s", int64(least), MaxWindowSteps, step)
	} else if tier.Retention != 0 && *length > tier.Retention-margin {
		s.errorf(length, "must be at most %s, since the tier %s is kept for %s: use a longer step", tier.Retention-margin, tier.Step, tier.Retention)
	}
}

func (s *source) seriesKey(seen seenValues, key *string) {
	if *key == "" || len(*key) > MaxAlertKeyBytes || !utf8.ValidString(*key) {
		s.errorf(key, "must be a value of the rollup's index, of 1 to %d bytes of text", MaxAlertKeyBytes)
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
	keys := seenValues{}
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
		rule.Stat = cmp.Or(rule.Stat, StatCount)
		if rule.Stat != StatCount {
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
		// The events before a silence must still be there when its last bucket is judged.
		s.lookBack(&rule.Silence, 1, rule.Step, 2*rule.Step+c.Alerts.Delay, r)
	}
}

func (d *Dampening) check(s *source) {
	d.Breaches = cmp.Or(d.Breaches, 1)
	d.Of = cmp.Or(d.Of, d.Breaches)
	d.Recover = cmp.Or(d.Recover, d.Of-d.Breaches+1) // the fewest good buckets after which the rule could not fire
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
