package events

import (
	"strconv"
	"strings"
)

// Field returns the lookup value at an attribute's name or dotted path: the text of a string, a number or a boolean.
// Equal numbers give equal text. It is not ok for null, an empty string, an object or an array.
// "id", "user_id" and "type" mean the event's own fields unless an attribute has that name.
func (e *Event) Field(path string) (text string, ok bool) {
	switch value := find(e.Attributes.text, path); {
	case value != "":
		text = scalarText(value)
	case path == "id":
		text = e.ID
	case path == "user_id":
		text = e.UserID
	case path == "type":
		text = e.Type
	}
	return text, text != ""
}

// find returns the JSON at path in a canonical object, or "". A member with dots in its name wins over a nested one.
func find(object, path string) (value string) {
	for m, rest, ok := cutMember(object); ok && m.name <= path; m, rest, ok = cutMember(rest) {
		if found := m.find(path); value == "" || !isAbsent(found) {
			value = found
		}
		if m.name == path {
			break
		}
	}
	return value
}

// find returns the JSON at path if path is m's name or leads through it.
func (m *member) find(path string) string {
	switch inner, ok := strings.CutPrefix(path, m.name); {
	case ok && inner == "":
		return m.value
	case ok && inner[0] == '.' && isObject(m.value):
		return find(m.value, inner[1:])
	}
	return ""
}

// scalarText returns "" for null, an object or an array.
func scalarText(value string) string {
	switch {
	case isString(value):
		return unquote(value)
	case isNumber(value):
		return numberText(value)
	case value == "true", value == "false":
		return value
	}
	return ""
}

// maxExponent covers every float64. A number with a larger one keeps its spelling: 1e999999999 would fill the memory.
const maxExponent = 400

// numberText spells a JSON number as a plain decimal with no needless zero.
func numberText(number string) string {
	if at := max(strings.IndexByte(number, 'e'), strings.IndexByte(number, 'E')); at >= 0 {
		exponent, err := strconv.Atoi(number[at+1:])
		if err != nil || exponent < -maxExponent || exponent > maxExponent {
			return number
		}
		number = movePoint(number[:at], exponent)
	}
	if strings.IndexByte(number, '.') >= 0 {
		number = strings.TrimSuffix(strings.TrimRight(number, "0"), ".")
	}
	if number == "-0" {
		return "0"
	}
	return number
}

// movePoint multiplies a decimal by a power of ten.
func movePoint(decimal string, places int) string {
	unsigned := strings.TrimPrefix(decimal, "-")
	sign := decimal[:len(decimal)-len(unsigned)]
	whole, fraction, _ := strings.Cut(unsigned, ".")
	digits, point := whole+fraction, len(whole)+places
	if point < 0 {
		digits, point = strings.Repeat("0", -point)+digits, 0
	}
	digits += strings.Repeat("0", max(point-len(digits), 0))
	if whole = strings.TrimLeft(digits[:point], "0"); whole == "" {
		whole = "0"
	}
	return sign + whole + "." + digits[point:]
}
