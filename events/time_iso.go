package events

import (
	"strings"
	"time"
)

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

// skip passes one byte if it is among choices.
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

// hasPart passes the colon, which is optional, before a further part of a clock time or offset.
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
	if minute = s.number(2); !s.hasPart() {
		return hour, minute, 0, 0
	}
	if second = s.number(2); s.skip(".,") {
		n := countDigits(s.rest)
		micros, s.rest, s.failed = int(scaleFraction(s.rest[:n], 6)), s.rest[n:], s.failed || n == 0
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
		seconds, s.failed = sign*(hours*3600+minutes*60), s.failed || hours > 23 || minutes > 59
		s.skip(" ")
	}
	if seconds == 0 && (s.rest == "Z" || s.rest == "z" || s.rest == "UTC" || s.rest == "GMT") {
		s.rest = ""
	}
	return seconds
}
