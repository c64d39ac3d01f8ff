package importer

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/crossfade/crossfade/events"
)

var errTooLarge = fmt.Errorf("the record is over the limit of %d bytes", events.MaxRecordBytes)

// Records splits JSON into records: one object or many (JSON Lines or pretty-printed), the items of an array,
// or those of an {"events":[...]} page. It calls visit with each record's first line and its text, which is valid during the call.
//
// A malformed record is visited like any other, so that decoding it names the fault, and the records after it are still found.
// One that is too large is visited with an error and no text. Records returns visit's error, r's, or one for an array that
// cannot be followed to its end.
func Records(r io.Reader, visit func(line int64, data []byte, err error) error) error {
	return splitter{newWindow(asUTF8(r)), visit}.run()
}

type splitter struct {
	*window
	visit func(line int64, data []byte, err error) error
}

var (
	nextMember = `"next"\s*:\s*(?:"[^"]*"|null)\s*`
	pageStart  = regexp.MustCompile(`^\{\s*(?:` + nextMember + `,\s*)?"events"\s*:\s*\[`)
	pageEnd    = regexp.MustCompile(`^\s*(?:,\s*` + nextMember + `)?\}`)
)

// pageEdgeBytes bounds what comes before or after a page's array: white space and a cursor.
const pageEdgeBytes = 8 << 10

func (s splitter) run() error {
	amongObjects := false // after an object, a line such as "[INFO] started" is one bad record, not an array
	for s.skipSeparators() {
		var err error
		if s.unread[0] == '[' && !amongObjects {
			s.take(1)
			err = s.items()
		} else {
			amongObjects = true
			err = s.object()
		}
		if err != nil {
			return err
		}
	}
	return s.failure()
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

// skipSeparators reports whether anything follows them.
func (s splitter) skipSeparators() bool {
	for s.has(0) && (isSpace(s.unread[0]) || s.unread[0] == ',') {
		s.take(1)
	}
	return s.has(0)
}

func (s splitter) object() error {
	size, whole := s.measure()
	if whole || size > events.MaxRecordBytes {
		if start := pageStart.Find(s.unread[:min(size, pageEdgeBytes)]); start != nil && (!whole || isPage(s.unread[len(start):size])) {
			s.take(len(start))
			return s.page()
		}
	}
	if !whole {
		return s.malformed()
	}
	line := s.line
	return s.visit(line, s.take(size), nil)
}

// measure finds the end of the next object. It stops early at one that is cut off, so that the following lines are not
// taken for the rest of it.
func (s splitter) measure() (size int, whole bool) {
	if s.unread[0] != '{' {
		return 0, false
	}
	var nest nesting
	previous := byte(':')
	multiline := false
	for ; size <= events.MaxRecordBytes && s.has(size); size++ {
		c := s.unread[size]
		if !nest.step(c) {
			if c == '\n' {
				return size, false
			}
			continue
		}
		switch c {
		case ' ', '\t', '\r':
			continue
		case '\n':
			multiline = true
			continue
		case '"':
			size += plainText(s.unread[size+1 : min(len(s.unread), events.MaxRecordBytes+1)])
		case '{', '[':
			// The depth limit bounds how often a line can be scanned again. It leaves room for a page and the attributes object.
			if previous != ':' && previous != '[' && previous != ',' || multiline && nest.depth > events.MaxDepth+3 {
				return size, false
			}
		}
		previous = c
		if nest.depth == 0 {
			size++
			return size, s.endsRecord(size) && (!multiline || isWellFormed(s.unread[:size]))
		}
	}
	return size, false
}

// endsRecord reports whether the line ends at i or goes on with another object.
func (s splitter) endsRecord(i int) bool {
	for i <= events.MaxRecordBytes && s.has(i) && strings.IndexByte(" \t\r,", s.unread[i]) >= 0 {
		i++
	}
	return !s.has(i) || s.unread[i] == '\n' || s.unread[i] == '{'
}

func isWellFormed(json jsontext.Value) bool {
	return json.IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

// isPage tells a page from an event with an attribute named "events", by what follows the array's opening bracket.
func isPage(rest []byte) bool {
	nest := nesting{depth: 1}
	for i, c := range rest {
		nest.step(c)
		if nest.depth == 0 {
			return pageEnd.Match(rest[i+1:])
		}
	}
	return false
}

func (s splitter) page() error {
	if err := s.items(); err != nil {
		return err
	}
	end := pageEnd.Find(s.head(pageEdgeBytes))
	if end == nil {
		return cmp.Or(s.failure(), fmt.Errorf(`line %d: only "next" and a closing brace may follow the events of a page`, s.line))
	}
	s.take(len(end))
	return nil
}

// malformed visits the rest of the line, with the lines below that look like more of a pretty-printed object.
func (s splitter) malformed() error {
	line := s.line
	opened := s.opensBlock()
	lineStart := false
	data, tooLarge := s.takeUntil(func(c byte) bool {
		continues := opened && (isSpace(c) || c == '"' || c == '}' || c == ']')
		ends := lineStart && !continues
		lineStart = c == '\n'
		return ends
	})
	if len(s.unread) == 0 && s.failure() != nil {
		return s.failure()
	}
	return s.visit(line, data, tooLarge)
}

// opensBlock reports whether the line starts an object and the next one does not.
func (s splitter) opensBlock() bool {
	below := false
	for i := 0; s.unread[0] == '{' && i <= events.MaxRecordBytes && s.has(i); i++ {
		c := s.unread[i]
		if below && !isSpace(c) {
			return c != '{'
		}
		below = below || c == '\n'
	}
	return false
}

// items visits the items of an array whose opening bracket has been taken.
func (s splitter) items() error {
	for s.skipSeparators() {
		if s.unread[0] == ']' {
			s.take(1)
			return nil
		}
		line := s.line
		nest := nesting{depth: 1}
		data, tooLarge := s.takeUntil(func(c byte) bool {
			if nest.depth == 1 && !nest.inString && (c == ',' || c == ']' || c == '}') {
				return c != '}' // a stray brace stays in the item
			}
			return !nest.step(c) && c == '\n'
		})
		if len(s.unread) == 0 || nest.inString {
			return cmp.Or(s.failure(), fmt.Errorf("line %d: the array is cut off, or a quote or bracket in this item is never closed", line))
		}
		if err := s.visit(line, data, tooLarge); err != nil {
			return err
		}
	}
	return cmp.Or(s.failure(), fmt.Errorf("line %d: the array is cut off: it has no closing bracket", s.line))
}

// takeUntil consumes the bytes before the first one for which ends is true. It keeps at most a record's limit in memory.
func (s splitter) takeUntil(ends func(byte) bool) (data []byte, tooLarge error) {
	n := 0
	for s.has(n) && !ends(s.unread[n]) {
		n++
		if n > events.MaxRecordBytes {
			s.take(n)
			n, tooLarge = 0, errTooLarge
		}
	}
	data = s.take(n)
	if tooLarge != nil {
		return nil, tooLarge
	}
	return bytes.TrimRight(data, " \t\r\n"), nil
}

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
