package binlog

import (
	"bytes"
	"strings"
)

type tokenKind int

const (
	end    tokenKind = iota
	word             // a keyword, a number or a name without quotes
	quoted           // a name in quotes
	text             // a string, whose content is dropped
	symbol
)

type token struct {
	kind tokenKind
	text string
}

func (t token) isName() bool { return t.kind == word || t.kind == quoted }

// is reports whether the token is one of some keywords or symbols.
func (t token) is(options ...string) bool {
	for _, option := range options {
		if (t.kind == word || t.kind == symbol) && strings.EqualFold(t.text, option) {
			return true
		}
	}
	return false
}

// The bits of sql_mode that change how a statement is split.
const (
	modeANSIQuotes         = 1 << 2
	modeNoBackslashEscapes = 1 << 20
)

// maxTokens bounds the memory for a statement. The longest definition of a table has far fewer.
const maxTokens = 1 << 18

// tokenize splits a statement, without its comments. It reports whether it understood all of it.
func tokenize(sql []byte, mode uint64) (tokens []token, whole bool) {
	inCode := false // within a comment that the server runs
	for len(sql) > 0 && len(tokens) < maxTokens {
		c, size := sql[0], 1
		switch {
		case c <= ' ':
		case c == '#' || len(sql) > 2 && c == '-' && sql[1] == '-' && sql[2] <= ' ':
			if size = bytes.IndexByte(sql, '\n'); size < 0 {
				size = len(sql)
			}
		case bytes.HasPrefix(sql, []byte("/*!")) || bytes.HasPrefix(sql, []byte("/*M!")):
			// A server logs one that it did not run as a plain comment.
			inCode, size = true, len(sql)-len(bytes.TrimLeft(sql[bytes.IndexByte(sql, '!')+1:], "0123456789"))
		case inCode && bytes.HasPrefix(sql, []byte("*/")):
			inCode, size = false, 2
		case bytes.HasPrefix(sql, []byte("/*")):
			inside := bytes.Index(sql[2:], []byte("*/"))
			if inside < 0 {
				return tokens, false
			}
			size = inside + 4
		case c == '`' || c == '"' && mode&modeANSIQuotes != 0:
			if size = quotedSize(sql, false); size < 0 {
				return tokens, false
			}
			quote := string(sql[:1])
			tokens = append(tokens, token{quoted, strings.ReplaceAll(string(sql[1:size-1]), quote+quote, quote)})
		case c == '\'' || c == '"':
			if size = quotedSize(sql, mode&modeNoBackslashEscapes == 0); size < 0 {
				return tokens, false
			}
			tokens = append(tokens, token{kind: text})
		case inWord(c):
			for size < len(sql) && inWord(sql[size]) {
				size++
			}
			tokens = append(tokens, token{word, string(sql[:size])})
		default:
			tokens = append(tokens, token{symbol, string(sql[:1])})
		}
		sql = sql[size:]
	}
	return tokens, len(sql) == 0
}

func inWord(c byte) bool {
	return c >= 0x80 || c == '_' || c == '$' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
}

// quotedSize returns the size of what starts with a quote, or -1 if that is never closed.
func quotedSize(sql []byte, escapes bool) int {
	for i := 1; i < len(sql); i++ {
		switch {
		case escapes && sql[i] == '\\', sql[i] == sql[0] && i+1 < len(sql) && sql[i+1] == sql[0]:
			i++
		case sql[i] == sql[0]:
			return i + 1
		}
	}
	return -1
}

// cursor is what is left of a statement.
type cursor []token

func (c cursor) peek() token {
	if len(c) == 0 {
		return token{kind: end}
	}
	return c[0]
}

func (c *cursor) next() token {
	t := c.peek()
	*c = (*c)[min(1, len(*c)):]
	return t
}

// take passes a sequence of keywords, if it comes next.
func (c *cursor) take(sequence ...string) bool {
	rest := *c
	for _, keyword := range sequence {
		if !rest.next().is(keyword) {
			return false
		}
	}
	*c = rest
	return true
}

// skip passes any of some keywords, in any order.
func (c *cursor) skip(keywords ...string) {
	for c.peek().is(keywords...) {
		c.next()
	}
}

// seek passes everything up to and including a sequence of keywords, if there is one.
func (c *cursor) seek(sequence ...string) bool {
	for rest := *c; len(rest) > 0; rest.next() {
		if rest.take(sequence...) {
			*c = rest
			return true
		}
	}
	return false
}

func (c cursor) has(sequence ...string) bool { return c.seek(sequence...) }

// until passes and returns what precedes one of some keywords outside of parentheses, and passes that too.
func (c *cursor) until(keywords ...string) cursor {
	all, depth := *c, 0
	for i, t := range all {
		switch {
		case t.is("("):
			depth++
		case t.is(")"):
			depth--
		case depth == 0 && t.is(keywords...) && (i == 0 || !all[i-1].is(".")):
			*c = all[i+1:]
			return all[:i]
		}
	}
	*c = nil
	return all
}
