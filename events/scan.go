package events

import (
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// This file reads canonical JSON, which is known to be valid, without copying it. Damaged text gives wrong values but no panic.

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
			if depth--; depth < 0 {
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
