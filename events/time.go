package events

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	errNotTime       = errors.New("is not a time: use ISO 8601, such as 2027-01-02T10:00:00Z, or Unix seconds, milliseconds or microseconds")
	errNoSuchTime    = errors.New("is not on the calendar or the clock")
	errDayOrMonth    = errors.New("is in an ambiguous spelling, in which the day or the month may come first: write the date as YYYY-MM-DD")
	errDateOrUnix    = errors.New("is ambiguous, as it reads both as a date and as Unix time: write the date as YYYY-MM-DD")
	errZoneName      = errors.New("has a zone name, which is ambiguous: use Z or an offset such as +01:00")
	errUnixTooLarge  = errors.New("is too large for Unix seconds, milliseconds or microseconds")
	errYearOutOfSpan = errors.New("is outside the years 1 to 9999")

	dayOrMonthFirst = regexp.MustCompile(`^\d\d?[-/.]\d\d?[-/.]\d\d`)
	zoneName        = regexp.MustCompile(`^[A-Z]{3,5}$|^\[?[A-Z][a-z]+/`)
)

// ParseTime reads ISO 8601, taken as UTC if it has no offset, or Unix seconds, milliseconds or microseconds,
// told apart by magnitude. A date may have an English month name. The result is in UTC and cut to the microsecond.
func ParseTime(text string) (time.Time, error) {
	parse, trimmed := parseISO, strings.TrimSpace(text)
	if isDecimal(trimmed) {
		parse = parseUnix
	}
	t, err := parse(trimmed)
	if errors.Is(err, errNotTime) {
		t, err = parseISO(withNumericDate(trimmed))
	}
	if err == nil && (t.Year() < 1 || t.After(MaxTime)) {
		err = errYearOutOfSpan
	}
	if err != nil {
		return time.Time{}, fmt.Errorf("%s %w", quoteShort(text), err)
	}
	return t, nil
}

var namedMonthDate = regexp.MustCompile(`^(?:[A-Za-z]{3}, )?(\d\d?[ -][A-Za-z]+[ -]\d{4}|[A-Za-z]+ \d\d?, \d{4}),?`)

// withNumericDate rewrites a leading date that has an English month name, which leaves no doubt, as YYYY-MM-DD.
func withNumericDate(text string) string {
	if match := namedMonthDate.FindStringSubmatch(text); match != nil {
		for _, layout := range []string{"2 Jan 2006", "2 January 2006", "2-Jan-2006", "Jan 2, 2006", "January 2, 2006"} {
			if date, err := time.Parse(layout, match[1]); err == nil {
				return date.Format(time.DateOnly) + text[len(match[0]):]
			}
		}
	}
	return text
}

func countDigits(text string) (n int) {
	for n < len(text) && isDigit(text[n]) {
		n++
	}
	return n
}

func isDecimal(text string) bool {
	text = strings.TrimPrefix(text, "-")
	whole := countDigits(text)
	fraction := strings.TrimPrefix(text[whole:], ".")
	return whole > 0 && countDigits(fraction) == len(fraction)
}

// scaleFraction returns the first places digits after a decimal point as an integer.
func scaleFraction(digits string, places int) (n int64) {
	for i := range places {
		if n *= 10; i < len(digits) {
			n += int64(digits[i] - '0')
		}
	}
	return n
}

func parseUnix(text string) (time.Time, error) {
	unsigned, negative := strings.CutPrefix(text, "-")
	whole, fraction, _ := strings.Cut(unsigned, ".")
	if !negative && isCompactDate(whole) {
		return time.Time{}, errDateOrUnix
	}
	var micros int64
	switch n, err := strconv.ParseInt(whole, 10, 64); {
	case err != nil || n >= 1e17:
		return time.Time{}, errUnixTooLarge
	case n >= 1e14:
		micros = n
	case n >= 1e11: // the year 5138 in seconds, 1973 in milliseconds
		micros = n*1e3 + scaleFraction(fraction, 3)
	default:
		micros = n*1e6 + scaleFraction(fraction, 6)
	}
	if negative {
		micros = -micros
	}
	return time.UnixMicro(micros).UTC(), nil
}

// isCompactDate recognises 20240102, 202401021030 and 20240102103000. As Unix time they lie in the 1970s or past 2500.
func isCompactDate(digits string) bool {
	const layout = "20060102150405"
	if n := len(digits); n != 8 && n != 12 && n != 14 {
		return false
	}
	t, err := time.Parse(layout[:len(digits)], digits)
	return err == nil && t.Year() >= 1900 && t.Year() < 2100
}

// appendTime writes RFC 3339 in UTC with 0, 3 or 6 decimals.
func appendTime(b []byte, t time.Time) []byte {
	b = t.UTC().AppendFormat(b, time.RFC3339)
	micros := t.Nanosecond() / 1000
	if micros == 0 {
		return b
	}
	point := len(b) - 1
	b = strconv.AppendInt(b[:point], int64(1e6+micros), 10) // the leading 1 keeps the zeros and makes room for the point
	b[point] = '.'
	if micros%1000 == 0 {
		b = b[:len(b)-3]
	}
	return append(b, 'Z')
}
