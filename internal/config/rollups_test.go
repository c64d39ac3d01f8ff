package config

import (
	"slices"
	"strings"
	"testing"
)

const withIndex = "indexes: [{name: campaign}]\nrollups:\n"

func TestRollupTiersHaveDefaults(t *testing.T) {
	if got := mustParse(t, withIndex+"  - {name: spend, index: campaign}").Rollups[0].Tiers; !slices.Equal(got, DefaultTiers()) {
		t.Errorf("got %v", got)
	}
}

func TestRollupMistakes(t *testing.T) {
	tiers := func(list string) string { return "{name: a, index: campaign, tiers: [" + list + "]}" }
	for rollup, want := range map[string]string{
		"{index: campaign}":                            "rollups[0].name: is missing",
		"{name: a, index: other}":                      "is not one of the indexes",
		"{name: a, index: campaign, value: a..b}":      "rollups[0].value",
		tiers("") + "\n  - " + tiers(""):               "repeats",
		tiers("{retention: 1d}"):                       "step: is missing",
		tiers("{step: 1500ms}"):                        "whole number of seconds",
		tiers("{step: 1s}"):                            "at most 30d",
		tiers("{step: 1h, retention: 1m}"):             "at least the step",
		tiers("{step: 2m}, {step: 5m}"):                "times the step before it, 2m",
		tiers("{step: 1m}, {step: 2d}"):                "2 to 1440",
		tiers("{step: 1m}, {step: 1h, retention: 9d}"): "at least that of the tier before it",
	} {
		if _, err := Parse("c.yaml", []byte(withIndex+"  - "+rollup)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", rollup, err, want)
		}
	}
}
