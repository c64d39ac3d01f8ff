package rollup

import (
	"github.com/shopspring/decimal"

	"github.com/crossfade/crossfade/repository/driver"
)

// maxDigits bounds a value on each side of its point. One such as 1e999999 would make every sum that large.
const maxDigits = 100

var one = decimal.NewFromInt(1)

// valueOf returns what a visible row adds to a rollup, if anything. Text that spells a number is that number.
func (m *meaning) valueOf(row *driver.Row) (decimal.Decimal, bool) {
	if (m.Type != "" && row.Type != m.Type) || row.Readable("") != nil { // the repair of a damaged row marks it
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
