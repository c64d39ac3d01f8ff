package importer

import "bytes"

// nesting follows the strings and brackets of JSON without checking it.
type nesting struct {
	depth             int
	inString, escaped bool
}

// step reports whether c was outside a string.
func (n *nesting) step(c byte) bool {
	if n.inString {
		n.inString = n.escaped || c != '"'
		n.escaped = !n.escaped && c == '\\'
		return false
	}
	switch c {
	case '"':
		n.inString = true
	case '{', '[':
		n.depth++
	case '}', ']':
		n.depth--
	}
	return true
}

// plainText returns how much of a string's content can be skipped: all of it, unless it has an escape or a line break.
func plainText(content []byte) int {
	end := bytes.IndexByte(content, '"')
	if end < 0 || bytes.IndexByte(content[:end], '\\') >= 0 || bytes.IndexByte(content[:end], '\n') >= 0 {
		return 0
	}
	return end
}
