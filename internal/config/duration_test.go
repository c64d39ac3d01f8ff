package config

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestDurationForms(t *testing.T) {
	for text, want := range map[string]string{
		"400d": "400d", "24h": "1d", "1.5d": "1d12h", "1d30m": "1d30m", "90m": "1h30m", "10s": "10s", "0s": "0s", "250ms": "250ms",
	} {
		var d Duration
		if err := d.UnmarshalText([]byte(text)); err != nil || d.String() != want {
			t.Errorf("%s is %s, %v; want %s", text, d, err, want)
		}
	}
	for _, text := range []string{"", "0", "400", "d", "-1d", "1d-1h", "1h1d", "1d1d", "1d0", "1y", "400 days", "106752d", "106751d24h"} {
		var d Duration
		if err := d.UnmarshalText([]byte(text)); err == nil {
			t.Errorf("%q was read as %s", text, d)
		}
	}
}

func TestDurationReadsWhatItPrints(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		unit := rapid.SampledFrom([]time.Duration{1, time.Second, time.Minute, time.Hour, day}).Draw(t, "unit")
		want := Duration(time.Duration(rapid.Int64Range(0, math.MaxInt64).Draw(t, "length")).Truncate(unit))
		var got Duration
		if err := got.UnmarshalText([]byte(want.String())); err != nil || got != want {
			t.Fatalf("%s was read as %s, %v", want, got, err)
		}
	})
}
