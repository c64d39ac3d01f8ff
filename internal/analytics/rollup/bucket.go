// Package rollup keeps the count, sum, minimum and maximum of an attribute over time, for each value of an index.
//
// Nothing is ever incremented. Every change to a store goes through a Hook, which leaves a mark that says which times of
// which series it touched. A Worker computes those buckets again from the lookup, and a Reader answers from them.
// Marks and buckets lie in the control table.
package rollup

import (
	"strconv"
	"time"

	"github.com/shopspring/decimal"

	"github.com/crossfade/crossfade/repository/driver"
)

// Decimal is an exact number, written with no exponent and no needless zero. In JSON it is a number.
type Decimal string

// Float64 returns the nearest float.
func (d Decimal) Float64() float64 {
	f, _ := strconv.ParseFloat(string(d), 64) // maxDigits keeps it in range
	return f
}

// MarshalJSON writes the number with all its digits.
func (d Decimal) MarshalJSON() ([]byte, error) { return []byte(d), nil }

func (d Decimal) number() decimal.Decimal {
	n, _ := decimal.NewFromString(string(d)) // it was made from a number
	return n
}

// Bucket describes the events of one step, of which there is at least one.
type Bucket struct {
	// Time is the start, a whole number of steps after 1970 began in UTC.
	Time  time.Time `json:"time"`
	Count int64     `json:"count"`
	Sum   Decimal   `json:"sum"`
	Min   Decimal   `json:"min"`
	Max   Decimal   `json:"max"`
	// Avg is Sum/Count, rounded to at least 16 significant digits.
	Avg Decimal `json:"avg"`
}

// summary is a bucket as it is stored. With a Count of zero it says that the bucket is empty.
type summary struct {
	Start         int64 // Unix seconds, like every int64 time or step in this package
	Count         int64
	Sum, Min, Max Decimal
}

func (s summary) bucket() Bucket {
	sum := s.Sum.number()
	places := int32(16 + len(strconv.FormatInt(s.Count, 10)))
	avg := sum.DivRound(decimal.NewFromInt(s.Count), places-sum.Exponent())
	return Bucket{clampedTime(s.Start), s.Count, s.Sum, s.Min, s.Max, Decimal(avg.String())}
}

// tally adds values and summaries up.
type tally struct {
	count         int64
	sum, min, max decimal.Decimal
}

func (t *tally) add(other tally) {
	if t.count == 0 {
		*t = other
		return
	}
	*t = tally{t.count + other.count, t.sum.Add(other.sum), decimal.Min(t.min, other.min), decimal.Max(t.max, other.max)}
}

func (t *tally) summary(start int64) summary {
	if t.count == 0 {
		return summary{Start: start}
	}
	return summary{start, t.count, Decimal(t.sum.String()), Decimal(t.min.String()), Decimal(t.max.String())}
}

// combine returns the bucket that is made of parts, none of which is empty.
func combine(start int64, parts []summary) summary {
	if len(parts) == 1 {
		only := parts[0]
		only.Start = start
		return only
	}
	var t tally
	for _, part := range parts {
		t.add(tally{part.Count, part.Sum.number(), part.Min.number(), part.Max.number()})
	}
	return t.summary(start)
}

// maxDigits bounds a value on each side of its point. One such as 1e999999 would make every sum that large.
const maxDigits = 100

var one = decimal.NewFromInt(1)

// valueOf returns what a visible row adds to a rollup, if anything. Text that spells a number is that number.
func (m *definition) valueOf(row *driver.Row) (decimal.Decimal, bool) {
	if (m.Type != "" && row.Type != m.Type) || row.Readable("") != nil { // a damaged row is marked again when it is repaired
		return decimal.Decimal{}, false
	}
	if m.Value == "" {
		return one, true
	}
	event := row.Event()
	text, _ := event.Field(m.Value)
	if text == "" || len(text) > 2*maxDigits+2 || !isNumber(text) {
		return decimal.Decimal{}, false
	}
	value, err := decimal.NewFromString(text)
	exponent := int(value.Exponent())
	return value, err == nil && exponent >= -maxDigits && value.NumDigits()+exponent <= maxDigits
}

// isNumber rules out a sign after the point, which the parser lets through.
func isNumber(text string) bool { return len(text) < 2 || (text[:2] != ".-" && text[:2] != ".+") }
