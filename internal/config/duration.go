package config

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// Duration is a time.Duration that may also be written in days, as in 400d.
type Duration time.Duration

var (
	errDuration     = errors.New("must be a number with a unit of d, h, m, s or ms, such as 400d, 24h or 1d12h")
	errLongDuration = errors.New("must be shorter than 292 years")
)

// UnmarshalText reads days followed by anything that time.ParseDuration takes, except a sign or a bare number.
func (d *Duration) UnmarshalText(text []byte) error {
	s := string(text)
	if s == "" || s == "0" || strings.ContainsAny(s, "+-") {
		return errDuration
	}
	var days, rest time.Duration
	if count, after, found := strings.Cut(s, "d"); found {
		hours, err := time.ParseDuration(count + "h")
		if err != nil || strings.Trim(count, "0123456789.") != "" || after == "0" {
			return errDuration
		}
		if hours > math.MaxInt64/24 {
			return errLongDuration
		}
		days = 24 * hours
		s = after
	}
	if s != "" {
		var err error
		if rest, err = time.ParseDuration(s); err != nil {
			return errDuration
		}
	}
	if rest > math.MaxInt64-days {
		return errLongDuration
	}
	*d = Duration(days + rest)
	return nil
}

// MarshalText is the inverse of UnmarshalText.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// withoutZeros turns 1h0m0s into 1h, and 5m0s into 5m.
var withoutZeros = strings.NewReplacer("h0m0s", "h", "m0s", "m")

// String returns the form that UnmarshalText reads, such as 400d or 1d12h.
func (d Duration) String() string {
	days, rest := time.Duration(d)/day, time.Duration(d)%day
	if days <= 0 {
		return withoutZeros.Replace(time.Duration(d).String())
	}
	text := strconv.FormatInt(int64(days), 10) + "d"
	if rest != 0 {
		text += withoutZeros.Replace(rest.String())
	}
	return text
}
