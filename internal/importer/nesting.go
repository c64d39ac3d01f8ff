package importer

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
