package config

import (
	"fmt"
	"strings"
	"testing"
)

const watchedRollups = `indexes: [{name: campaign}]
rollups: [{name: spend, index: campaign, value: cost}, {name: clicks, index: campaign}]
alerts:
`

func withRule(settings string) string { return "  rules: [{name: r, rollup: spend, " + settings + "}]" }

func TestAlertMistakes(t *testing.T) {
	t.Setenv("CUT_KEY", "caf\xc3")
	for text, want := range map[string]string{
		withRule("stat: sum"):                                    "4: alerts.rules[0]: needs exactly one of",
		withRule("stat: sum, above: 2, below: 1"):                "a range is outside: [LOW, HIGH]",
		withRule("above: 1"):                                     "rules[0].stat: must be count, sum",
		withRule("stat: sum, above: NaN"):                        "above: must be a number",
		withRule("stat: sum, outside: [2, 1]"):                   "outside: must be two numbers",
		withRule("stat: sum, inside: [1]"):                       "inside: must be two numbers",
		withRule("stat: sum, change: -5%"):                       "direction: down watches for a fall",
		withRule("stat: sum, above: 1, direction: up"):           "goes only with baseline or change",
		withRule("baseline: true, step: 90s"):                    "step: must be a whole multiple of 1m",
		withRule("stat: sum, above: 1, step: 100d1m"):            "needs the tier 1m to be kept for two steps",
		withRule("baseline: true, stat: p99"):                    "stat: must be count, sum",
		withRule("silence: 90s"):                                 "silence: must be 1 to 4032 whole steps of 1m",
		withRule("silence: 14d, step: 5m"):                       "since the tier 5m is kept for 14d",
		withRule("silence: 1h, keys: ['${CUT_KEY}']"):            "bytes of text",
		withRule("silence: 1h, stat: avg"):                       "does not go with silence",
		withRule("silence: 1h, keys: [a, a]"):                    "keys[1]: repeats",
		withRule("silence: 1h, dampening: {breaches: 3, of: 2}"): "of at least breaches",
		withRule("silence: 1h, dampening: {of: 65}"):             "from 1 to 64",

		"  rules: [{name: r, rollup: cost, silence: 1h}]":                "rollup: is not one of the rollups",
		"  baselines: [{rollup: spend}, {rollup: spend, stat: avg}]":     "baselines[1].rollup: repeats",
		"  baselines: [{rollup: spend, window: 100d}]":                   "at most 90d, since the tier 1h is kept for 90d",
		"  baselines: [{rollup: spend, tolerance: 0.5}]":                 "tolerance: must be from 1",
		"  baselines: [{rollup: spend, fixed: [{key: a, high: 1}]}]":     "fixed[0]: needs a low",
		"  webhook: {url: 'ftp://hunter2@example.com'}":                  "url: must be an http or https address",
		"  webhook: {url: 'https://example.com/%hunter2'}":               "url: must be an http or https address",
		"  webhook: {url: 'http://example.com', tls: {}}":                "must start with https",
		"  webhook: {url: 'https://example.com', secret: hunter2}":       "at least 32 characters",
		"  webhook: {url: 'https://example.com', token: \"hunter2\\n\"}": "printable ASCII",
	} {
		if _, err := Parse("c.yaml", []byte(watchedRollups+text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s\n got: %v\nwant: %s", text, err, want)
		}
	}
}

func TestAlertDefaults(t *testing.T) {
	c := mustParse(t, watchedRollups+`
  baselines: [{rollup: spend, stat: max, step: 5m}, {rollup: spend, stat: sum, step: 1m}, {rollup: spend, stat: min, step: 1d}]
  rules:
    - {name: a, rollup: spend, baseline: true}
    - {name: b, rollup: spend, baseline: true, stat: avg, dampening: {breaches: 3}}
    - {name: c, rollup: clicks, silence: 30m, dampening: {breaches: 2, of: 5}}
    - {name: d, rollup: clicks, stat: count, below: 0}`)
	var got []string
	for _, r := range c.Alerts.Rules {
		got = append(got, fmt.Sprint(r.Kind(), " ", r.Stat, " ", r.Step, r.Dampening))
	}
	for _, b := range c.Baselines() {
		got = append(got, fmt.Sprint(b.Stat, " ", b.Step, b.Window, b.Tolerance))
	}
	const want = "baseline max 5m {1 1 1}; baseline avg 1h {3 3 1}; silence count 5m {2 5 4}; threshold count 1h {1 1 1}; " +
		"max 5m 7d 3; sum 1m 1d 3; min 1d 28d 3; count 1h 7d 3"
	if strings.Join(got, "; ") != want {
		t.Errorf("the defaults are %q", got)
	}
}
