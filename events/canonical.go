package events

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

var (
	errTooDeep  = fmt.Errorf("objects and arrays are nested more than %d deep", MaxDepth)
	errRepeated = errors.New("is given twice")
	errTooLarge = fmt.Errorf("the attributes take more than %d bytes, over the limit of %d, unless a reserved field is far over its own",
		maxCanonicalBytes, MaxAttributeBytes)
)

// maxCanonicalBytes leaves ample room for the reserved fields beside the largest attributes.
const maxCanonicalBytes = 1 << 20

// shape tells a whole record from any other object. A record's "attributes" member does not count towards MaxDepth.
// Only the locations of a record's members are sorted, and not their text, since they are taken one by one.
type shape bool

const (
	bareObject  shape = false
	wholeRecord shape = true
)

// keptBytes is the largest input whose buffers are kept, so that one huge record does not pin its memory.
const keptBytes = 256 << 10

// canonicalizer rewrites JSON in the form that Attributes describes. Digests cover that form, so it must never change.
type canonicalizer struct {
	source    bytes.Buffer
	tokens    jsontext.Decoder
	out       []byte
	scratch   []byte
	names     []byte     // unescaped, of the members in locations
	locations []location // the members of every open object
}

// location says where a member's name is in names, and its whole text in out.
type location struct {
	lead               uint64 // the first bytes of the name, which mostly settle the order
	nameStart, nameEnd int32
	start, value, end  int32
}

var canonicalizers = sync.Pool{New: func() any { return new(canonicalizer) }}

func (c *canonicalizer) canonical(json []byte) (string, error) {
	if len(json) > keptBytes {
		c = new(canonicalizer)
	}
	if err := c.read(json, bareObject); err != nil {
		return "", err
	}
	return string(c.out), nil
}

// members appends those of a whole record, in canonical form and order.
func (c *canonicalizer) members(list []member, record []byte) ([]member, error) {
	if err := c.read(record, wholeRecord); err != nil {
		return list, err
	}
	namesAt := len(c.out)
	c.out = append(c.out, c.names...)
	text := string(c.out)
	for _, s := range c.locations {
		list = append(list, member{name: text[namesAt:][s.nameStart:s.nameEnd], value: text[s.value:s.end], text: text[s.start:s.end]})
	}
	return list, nil
}

func (c *canonicalizer) read(json []byte, shape shape) error {
	c.source = *bytes.NewBuffer(json)
	c.tokens.Reset(&c.source, jsontext.AllowDuplicateNames(true)) // sorting finds duplicates more cheaply
	c.out, c.names, c.locations = c.out[:0], c.names[:0], c.locations[:0]

	if c.tokens.PeekKind() != '{' {
		return fmt.Errorf("expected a JSON object, got %s", quoteShort(string(json[:min(len(json), 2*shownBytes)])))
	}
	if err := c.object(1, shape); err != nil {
		return explainSyntax(err)
	}
	if rest := bytes.TrimLeft(json[c.tokens.InputOffset():], jsonSpace); len(rest) > 0 {
		return fmt.Errorf("invalid JSON: %s follows the end of the object", quoteShort(string(rest)))
	}
	return nil
}

const jsonSpace = " \t\r\n"

func explainSyntax(err error) error {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		return err
	}
	cause := syntax.Err
	if errors.Is(cause, io.ErrUnexpectedEOF) {
		cause = errors.New("the text ends before the object does")
	}
	if syntax.JSONPointer == "" {
		return fmt.Errorf("invalid JSON after byte %d: %w", syntax.ByteOffset, cause)
	}
	return fmt.Errorf("invalid JSON after byte %d, in %s: %w", syntax.ByteOffset, quoteShort(string(syntax.JSONPointer[1:])), cause)
}

func (c *canonicalizer) value(depth int) error {
	kind := c.tokens.PeekKind()
	switch {
	case len(c.out) > maxCanonicalBytes: // at once, since tiny members take many times their size to sort
		return errTooLarge
	case kind != '{' && kind != '[':
		return c.scalar()
	case depth > MaxDepth:
		return errTooDeep
	case kind == '{':
		return c.object(depth, bareObject)
	}
	return c.array(depth)
}

func (c *canonicalizer) scalar() error {
	raw, err := c.tokens.ReadValue()
	if err != nil {
		return err
	}
	if raw[0] != '"' || bytes.IndexByte(raw, '\\') < 0 {
		c.out = append(c.out, raw...)
		return nil
	}
	c.scratch, _ = jsontext.AppendUnquote(c.scratch[:0], raw) // ReadValue has checked it
	c.out, _ = jsontext.AppendQuote(c.out, c.scratch)
	return nil
}

func (c *canonicalizer) delimiter(delimiter byte) error {
	c.out = append(c.out, delimiter)
	_, err := c.tokens.ReadToken()
	return err
}

func (c *canonicalizer) array(depth int) error {
	if err := c.delimiter('['); err != nil {
		return err
	}
	for first := true; c.tokens.PeekKind() != ']'; first = false {
		if !first {
			c.out = append(c.out, ',')
		}
		if err := c.value(depth + 1); err != nil {
			return err
		}
	}
	return c.delimiter(']')
}

func (c *canonicalizer) object(depth int, shape shape) error {
	if err := c.delimiter('{'); err != nil {
		return err
	}
	start, firstMember, firstName := len(c.out), len(c.locations), len(c.names)
	for c.tokens.PeekKind() != '}' {
		if len(c.locations) > firstMember {
			c.out = append(c.out, ',')
		}
		if err := c.member(depth, shape); err != nil {
			return err
		}
	}
	if err := c.sort(c.locations[firstMember:]); err != nil {
		return err
	}
	if shape == bareObject {
		c.rewrite(c.locations[firstMember:], start)
		c.locations, c.names = c.locations[:firstMember], c.names[:firstName]
	}
	return c.delimiter('}')
}

func (c *canonicalizer) member(depth int, shape shape) error {
	if kind := c.tokens.PeekKind(); kind != '"' {
		_, err := c.tokens.ReadToken() // its error says what stands in the name's place
		return err
	}
	s := location{nameStart: int32(len(c.names)), start: int32(len(c.out))}
	if err := c.scalar(); err != nil {
		return err
	}
	if quoted := c.out[s.start:]; bytes.IndexByte(quoted, '\\') < 0 {
		c.names = append(c.names, quoted[1:len(quoted)-1]...)
	} else {
		c.names, _ = jsontext.AppendUnquote(c.names, quoted)
	}
	s.nameEnd = int32(len(c.names))
	var lead [8]byte
	copy(lead[:], c.name(s))
	c.out = append(c.out, ':')
	s.lead = binary.BigEndian.Uint64(lead[:])
	s.value = int32(len(c.out))

	if shape == wholeRecord && string(c.name(s)) == attributesName && c.tokens.PeekKind() == '{' {
		depth--
	}
	if err := c.value(depth + 1); err != nil {
		return err
	}
	s.end = int32(len(c.out))
	c.locations = append(c.locations, s)
	return nil
}

func (c *canonicalizer) name(s location) []byte { return c.names[s.nameStart:s.nameEnd] }

func (c *canonicalizer) sort(members []location) error {
	slices.SortFunc(members, func(a, b location) int {
		if a.lead != b.lead {
			return cmp.Compare(a.lead, b.lead)
		}
		return bytes.Compare(c.name(a), c.name(b))
	})
	for i := 1; i < len(members); i++ {
		if a, b := members[i-1], members[i]; a.lead == b.lead && bytes.Equal(c.name(a), c.name(b)) {
			return fmt.Errorf("member %s %w", quoteShort(string(c.name(b))), errRepeated)
		}
	}
	return nil
}

// rewrite puts the members that fill out from start on into their order.
func (c *canonicalizer) rewrite(members []location, start int) {
	if len(members) < 2 {
		return
	}
	c.scratch = c.scratch[:0]
	for _, s := range members {
		c.scratch = append(append(c.scratch, c.out[s.start:s.end]...), ',')
	}
	copy(c.out[start:], c.scratch) // which leaves out the last comma
}
