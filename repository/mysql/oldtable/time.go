package oldtable

import (
	"bytes"
	"fmt"
	"strconv"
	"time"

	"github.com/crossfade/crossfade/events"
)

// A wall time is what a clock showed, kept as if it were UTC. Instants are in Unix microseconds.

// parseWall reads a date and time as the server spells it. It is not ok for one that is not on the calendar.
func parseWall(text []byte) (wall time.Time, ok bool) {
	field := func(start, end int) (n int) {
		for i := start; i < end; i++ {
			n *= 10
			if i < len(text) {
				n += int(text[i] - '0')
			}
		}
		return n
	}
	year, month, day := field(0, 4), time.Month(field(5, 7)), field(8, 10)
	wall = time.Date(year, month, day, field(11, 13), field(14, 16), field(17, 19), field(20, 26)*1000, time.UTC)
	return wall, year > 0 && month > 0 && wall.Day() == day
}

func offsetAt(t time.Time, zone *time.Location) time.Duration {
	_, seconds := t.In(zone).Zone()
	return time.Duration(seconds) * time.Second
}

// offsetOf returns the offset of a wall time. One that a change of clocks skipped or repeated takes the offset from
// before the change. time.Date leaves that choice open.
func offsetOf(wall time.Time, zone *time.Location) time.Duration {
	if zone == time.UTC {
		return 0
	}
	earlier, later := offsetAt(wall.Add(-24*time.Hour), zone), offsetAt(wall.Add(24*time.Hour), zone)
	if earlier != later && offsetAt(wall.Add(-earlier), zone) != earlier && offsetAt(wall.Add(-later), zone) == later {
		return later
	}
	return earlier
}

// appendISO adds the wall time with 0, 3 or 6 decimals and its offset, or the text itself if it is no real date.
func appendISO(b, text []byte, zone *time.Location) []byte {
	wall, ok := parseWall(text)
	if !ok {
		whole, fraction, _ := bytes.Cut(text, []byte("."))
		if len(bytes.Trim(fraction, "0")) == 0 {
			text = whole
		}
		return append(b, text...)
	}
	b = append(append(append(b, text[:10]...), 'T'), text[11:19]...)
	if nanos := wall.Nanosecond(); nanos%1e6 != 0 {
		b = wall.AppendFormat(b, ".000000")
	} else if nanos != 0 {
		b = wall.AppendFormat(b, ".000")
	}
	offset := offsetOf(wall, zone)
	form := "Z07:00"
	if offset%time.Minute != 0 { // before standard time
		form = "Z07:00:00"
	}
	return wall.In(time.FixedZone("", int(offset.Seconds()))).AppendFormat(b, form)
}

// instant reads the column as an event's time.
func (c *column) instant(value []byte) (time.Time, error) {
	if c.kind.isDate() {
		wall, ok := parseWall(value)
		if !ok {
			return time.Time{}, fmt.Errorf("%q is not on the calendar", value)
		}
		return wall.Add(-offsetOf(wall, c.zone)), nil
	}
	t, err := events.ParseTime(string(value))
	if err != nil || c.zone == time.UTC || c.kind.isNumber() {
		return t, err
	}
	// Only a text that has no offset yet can be given one.
	if shifted, err := events.ParseTime(string(bytes.TrimSpace(value)) + "+01:00"); err == nil && t.Sub(shifted) == time.Hour {
		return t.Add(-offsetOf(t, c.zone)), nil
	}
	return t, nil
}

// sortsByTime reports whether the server can compare the column's values as times. Text may be spelled in many ways.
func (c *column) sortsByTime() bool {
	return c.kind.isDate() || c.kind == kindInteger || c.kind == kindDecimal || c.kind == kindDouble
}

var minInstant, maxInstant = events.MinTime.UnixMicro(), events.MaxTime.UnixMicro()

// during returns a condition that holds for all rows with from <= instant <= through. It holds for other rows only within
// one unit of a Unix time, or in the hour after a change of clocks.
func (c *column) during(from, through int64) string {
	from, through = max(from, minInstant), min(through, maxInstant)
	switch {
	case from > through:
		return never
	case !c.sortsByTime():
		return always
	case c.kind.isNumber():
		return c.duringUnix(from, through)
	}
	lowest, _ := walls(from, c.zone)
	_, highest := walls(through, c.zone)
	return c.duringWall(lowest, highest)
}

// walls returns the least and the greatest wall time that could stand for an instant.
func walls(instant int64, zone *time.Location) (lowest, highest time.Time) {
	t := time.UnixMicro(instant).UTC()
	now, earlier := offsetAt(t, zone), offsetAt(t.Add(-24*time.Hour), zone)
	if offsetAt(t.Add(-(now-earlier).Abs()), zone) == now {
		earlier = now
	}
	return t.Add(min(now, earlier)), t.Add(max(now, earlier))
}

// duringWall compares only with values that the column could hold, as servers differ in how they round or clip others.
func (c *column) duringWall(lowest, highest time.Time) string {
	tick := time.Second
	form := "2006-01-02 15:04:05.999999"
	for range c.decimals {
		tick /= 10
	}
	first, last := events.MinTime.Truncate(time.Second), events.MaxTime
	switch c.kind {
	case kindDate:
		tick, form = 24*time.Hour, time.DateOnly
	case kindTimestamp:
		first = time.Unix(1, 0).UTC()
		if highest.Before(first) {
			highest = first // MariaDB also holds the fractions of the second before
		}
	}
	lowest, highest = lowest.Add(tick-1).Truncate(tick), highest.Truncate(tick)
	if lowest.After(last) || highest.Before(first) {
		return never
	}
	conditions := []string{c.sql + " IS NOT NULL"}
	if lowest.After(first) {
		conditions = append(conditions, c.compare(">=", lowest.Format(form)))
	}
	if highest.Before(last.Truncate(tick)) {
		conditions = append(conditions, c.compare("<=", highest.Format(form)))
	}
	return allOf(conditions...)
}

// unixBands are the values that events.ParseTime takes for each unit.
var unixBands = []struct{ lowest, highest, micros int64 }{
	{-1e17, -1e14, 1}, {-1e14, -1e11, 1e3}, {-1e11, 1e11, 1e6}, {1e11, 1e14, 1e3}, {1e14, 1e17, 1},
}

func (c *column) duringUnix(from, through int64) string {
	var conditions []string
	for _, band := range unixBands {
		// Division and ParseTime both cut towards zero.
		lowest, highest := from/band.micros, through/band.micros
		if c.kind != kindInteger {
			lowest, highest = lowest-1, highest+1
		}
		lowest, highest = max(lowest, band.lowest), min(highest, band.highest)
		if lowest <= highest {
			conditions = append(conditions, c.sql+" BETWEEN "+strconv.FormatInt(lowest, 10)+" AND "+strconv.FormatInt(highest, 10))
		}
	}
	return anyOf(conditions...)
}

// boundBefore returns an upper bound for during that matches no row at or after the instant.
func (c *column) boundBefore(instant int64) int64 {
	if instant > maxInstant {
		return maxInstant
	}
	if c.kind.isNumber() {
		return instant - 2e6
	}
	lowest, highest := walls(instant, c.zone)
	return instant - 1 - highest.Sub(lowest).Microseconds()
}
