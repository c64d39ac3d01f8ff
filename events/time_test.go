package events

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"
)

func TestParseTime(t *testing.T) {
	for want, spellings := range map[string][]string{
		"2024-01-02T00:00:00Z": {"2024-01-02", "2024/01/02", "02-JAN-2024", "January 2, 2024", "2024-01-01T23:59:60Z"},
		"2024-01-02T09:00:00Z": {
			"2024-01-02T09:00:00Z", "2024-01-02t09:00z", "2024-01-02 09", " 2024-01-02 9:00 ", "20240102T090000Z",
			"2024-01-02T14:30:00+05:30", "2024-01-02T14:30+0530", "2024-01-02 01:00:00 -08", "2024-01-02 09:00:00 UTC",
			"2024-01-02 09:00:00 +0000 UTC", "2024-01-02T09:00:00.0000009", "1704186000", "1704186000000", "1704186000000000",
			"2 Jan 2024 09:00:00", "Tue, 02 Jan 2024 09:00:00 GMT",
		},
		"2024-01-02T09:00:00.120Z":    {"2024-01-02T09:00:00,12", "1704186000.12", "1704186000120"},
		"2024-01-02T09:00:00.000123Z": {"2024-01-02T09:00:00.000123999Z", "1704186000.0001239", "1704186000000.123", "1704186000000123.9"},
		"1969-12-31T23:59:58.500Z":    {"-1.5"},
		"1970-01-01T00:00:00Z":        {"0"},
	} {
		for _, text := range spellings {
			if got, err := ParseTime(text); err != nil || string(appendTime(nil, got)) != want || got.Location() != time.UTC {
				t.Errorf("%q: got %v, %v; want %s", text, got, err, want)
			}
		}
	}
}

func TestParseTimeRefuses(t *testing.T) {
	for want, spellings := range map[string][]string{
		"the day or the month":   {"01/02/2024", "1.2.24 10:00", "01-02-2024"},
		"both as a date":         {"20240102", "202401020900", "20240102090000"},
		"zone name":              {"2024-01-02 09:00:00 CST", "2024-01-02 09:00 Europe/Paris"},
		"not on the calendar":    {"2023-02-29", "0000-00-00", "2025-00-15", "2024-01-02T24:00", "2024-01-02T09:60"},
		"outside the years":      {"0000-01-01", "9999-12-31T23:00-02:00", "-99999999999"},
		"too large":              {"1704186000000000000", "99999999999999999999"},
		"is not a time: use ISO": {"", "now", "1e9", "2024-01-02T", "2024-01-02 09:00 PM", "2024-01-02T09:00:00.", "2024-01-02T09:00+25", "2024-01"},
	} {
		for _, text := range spellings {
			_, err := ParseTime(text)
			wantError(t, err, strconv.Quote(text), want)
		}
	}
}

func TestParseTimeAgreesWithPackageTime(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	const day = 86_400e6
	for range 10_000 {
		want := time.UnixMicro(MinTime.UnixMicro() + day + r.Int64N(MaxTime.UnixMicro()-MinTime.UnixMicro()-2*day))
		zoned := want.In(time.FixedZone("", 60*(r.IntN(1680)-840))).Format(time.RFC3339Nano)
		for _, text := range []string{zoned, string(appendTime(nil, want))} {
			if got, err := ParseTime(text); err != nil || !got.Equal(want) {
				t.Fatalf("%s: got %v, %v", text, got, err)
			}
		}
	}
}
