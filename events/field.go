package events

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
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
	whole = cmp.Or(strings.TrimLeft(digits[:point], "0"), "0")
	return sign + whole + "." + digits[point:]
}

// The functions below read canonical JSON, which is known to be valid, without copying it. Damaged text gives wrong values but no panic.

// member is one name and value of an object.
type member struct {
	name  string // unescaped
	value string // as JSON
	text  string // "name":value
}

// cutMember returns the first member of an object, or of the rest that it returned before.
func cutMember(object string) (m member, rest string, ok bool) {
	if len(object) < 2 || object[1] != '"' {
		return member{}, "", false
	}
	text := object[1:] // past the brace or comma
	colon := stringEnd(text)
	if colon+1 >= len(text) {
		return member{}, "", false
	}
	end := colon + 1 + valueEnd(text[colon+1:])
	return member{name: unquote(text[:colon]), value: text[colon+1 : end], text: text[:end]}, text[end:], true
}

// stringEnd returns the length of the string that text starts with.
func stringEnd(text string) int {
	for end := 1; ; {
		quote := strings.IndexByte(text[end:], '"')
		if quote < 0 {
			return len(text)
		}
		end += quote + 1
		escaped := false
		for i := end - 2; text[i] == '\\'; i-- {
			escaped = !escaped
		}
		if !escaped {
			return end
		}
	}
}

// valueEnd returns the length of the value that text starts with.
func valueEnd(text string) int {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			i += stringEnd(text[i:]) - 1
		case '{', '[':
			depth++
		case '}', ']':
			depth--
			if depth < 0 {
				return i
			}
		case ',':
			if depth == 0 {
				return i
			}
		}
	}
	return len(text)
}

func unquote(quoted string) string {
	if len(quoted) >= 2 && strings.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	text, _ := jsontext.AppendUnquote(nil, quoted)
	return string(text)
}

func isObject(value string) bool { return strings.HasPrefix(value, "{") }
func isString(value string) bool { return strings.HasPrefix(value, `"`) }
func isAbsent(value string) bool { return value == "" || value == "null" || value == `""` }
func isDigit(c byte) bool        { return '0' <= c && c <= '9' }
func isNumber(value string) bool { return value != "" && (value[0] == '-' || isDigit(value[0])) }

// shownBytes is how much of a bad value an error repeats.
const shownBytes = 60

func quoteShort(text string) string {
	if len(text) > shownBytes {
		return strconv.Quote(text[:shownBytes]) + "..."
	}
	return strconv.Quote(text)
}
