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
	errNotTime        = errors.New("is not a time: use ISO 8601, such as 2027-01-02T10:00:00Z, or Unix seconds, milliseconds or microseconds")
	errNoSuchTime     = errors.New("is not on the calendar or the clock")
	errDayOrMonth     = errors.New("is in an ambiguous spelling, in which the day or the month may come first: write the date as YYYY-MM-DD")
	errDateOrUnix     = errors.New("is ambiguous, as it reads both as a date and as Unix time: write the date as YYYY-MM-DD")
	errZoneName       = errors.New("has a zone name, which is ambiguous: use Z or an offset such as +01:00")
	errUnixTooLarge   = errors.New("is too large for Unix seconds, milliseconds or microseconds")
	errYearOutOfRange = errors.New("is outside the years 1 to 9999")

	dayOrMonthFirst = regexp.MustCompile(`^\d\d?[-/.]\d\d?[-/.]\d\d`)
	zoneName        = regexp.MustCompile(`^[A-Z]{3,5}$|^\[?[A-Z][a-z]+/`)
)

// ParseTime reads ISO 8601, taken as UTC if it has no offset, or Unix seconds, milliseconds or microseconds,
// told apart by magnitude. A date may have an English month name. The result is in UTC and cut to the microsecond.
func ParseTime(text string) (time.Time, error) {
	trimmed := strings.TrimSpace(text)
	parse := parseISO
	if isDecimal(trimmed) {
		parse = parseUnix
	}
	t, err := parse(trimmed)
	if errors.Is(err, errNotTime) {
		t, err = parseISO(withNumericDate(trimmed))
	}
	if err == nil && (t.Year() < 1 || t.After(MaxTime)) {
		err = errYearOutOfRange
	}
	if err != nil {
		return time.Time{}, fmt.Errorf("%s %w", quoteShort(text), err)
	}
	return t, nil
}

var namedMonthDate = regexp.MustCompile(`^(?:[A-Za-z]{3}, )?(\d\d?[ -][A-Za-z]+[ -]\d{4}|[A-Za-z]+ \d\d?, \d{4}),?`)

// withNumericDate rewrites a leading date that has an English month name, and so is unambiguous, as YYYY-MM-DD.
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
		n *= 10
		if i < len(digits) {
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

// parseISO is written out because package time would need a layout, and a failed attempt, for each mix of optional parts.
func parseISO(text string) (time.Time, error) {
	s := timeScanner{rest: text}
	year := s.number(4)
	s.skip("-/")
	month := s.number(2)
	s.skip("-/")
	day := s.number(2)
	if s.failed && dayOrMonthFirst.MatchString(text) {
		return time.Time{}, errDayOrMonth
	}
	var hour, minute, second, micros int
	if s.skip("Tt ") {
		hour, minute, second, micros = s.clock()
	}
	offset := s.offset()
	switch {
	case !s.failed && s.rest != "" && zoneName.MatchString(s.rest):
		return time.Time{}, errZoneName
	case s.failed || s.rest != "":
		return time.Time{}, errNotTime
	}
	date := time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
	if month < 1 || month > 12 || date.Day() != day || hour > 23 || minute > 59 || second > 60 { // 60 is a leap second
		return time.Time{}, errNoSuchTime
	}
	return date.Add(time.Duration(hour*3600+minute*60+second-offset)*time.Second + time.Duration(micros)*time.Microsecond), nil
}

type timeScanner struct {
	rest   string
	failed bool
}

// skip consumes one byte if it is among choices.
func (s *timeScanner) skip(choices string) bool {
	if s.rest == "" || strings.IndexByte(choices, s.rest[0]) < 0 {
		return false
	}
	s.rest = s.rest[1:]
	return true
}

func (s *timeScanner) number(width int) int {
	if countDigits(s.rest[:min(width, len(s.rest))]) < width {
		s.failed = true
		return 0
	}
	n := scaleFraction(s.rest, width)
	s.rest = s.rest[width:]
	return int(n)
}

// hasPart consumes the colon, which is optional, before a further part of a clock time or offset.
func (s *timeScanner) hasPart() bool { return s.skip(":") || s.rest != "" && isDigit(s.rest[0]) }

func (s *timeScanner) clock() (hour, minute, second, micros int) {
	if countDigits(s.rest) == 1 { // spreadsheets write 9:05
		hour = s.number(1)
	} else {
		hour = s.number(2)
	}
	if !s.hasPart() {
		return hour, 0, 0, 0
	}
	minute = s.number(2)
	if !s.hasPart() {
		return hour, minute, 0, 0
	}
	second = s.number(2)
	if s.skip(".,") {
		n := countDigits(s.rest)
		micros = int(scaleFraction(s.rest[:n], 6))
		s.rest = s.rest[n:]
		s.failed = s.failed || n == 0
	}
	return hour, minute, second, micros
}

// offset returns the seconds east of UTC.
func (s *timeScanner) offset() (seconds int) {
	s.skip(" ")
	sign := 1
	if strings.HasPrefix(s.rest, "-") {
		sign = -1
	}
	if s.skip("+-") {
		hours, minutes := s.number(2), 0
		if s.hasPart() {
			minutes = s.number(2)
		}
		seconds = sign * (hours*3600 + minutes*60)
		s.failed = s.failed || hours > 23 || minutes > 59
		s.skip(" ")
	}
	if seconds == 0 && (s.rest == "Z" || s.rest == "z" || s.rest == "UTC" || s.rest == "GMT") {
		s.rest = ""
	}
	return seconds
}
