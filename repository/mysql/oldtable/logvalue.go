package oldtable

import (
	"bytes"
	"compress/flate"
	"compress/zlib"
	"encoding/hex"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/charmap"

	"github.com/crossfade/crossfade/events"
)

// logValue is a column's value in a row image.
type logValue struct {
	data   []byte
	patch  []byte // changes to the JSON document in data
	format logFormat
	null   bool
}

// logColumn reads one column of row images.
type logColumn struct {
	*column
	format logFormat
	needed bool
	// The cells of the column's selection and of its rank. Each is -1 if the layout has none; rankCell also if they are one.
	valueCell, rankCell int

	onServer   bool // only the server can convert its values
	unsigned   bool
	compressed bool
	huge       bool
	padTo      int // the log leaves out the zero bytes at the end of a value of fixed size
	members    []string
	jsonStyle  jsonStyle
}

func newLogColumn(l *layout, c *column, style jsonStyle) (*logColumn, error) {
	format, known := c.logFormat()
	if !known {
		return nil, mismatchf("column %s has the type %s, which Crossfade cannot read from the binary log", c.Name, c.Type)
	}
	logged := &logColumn{
		column: c, format: format, needed: l.uses(c), valueCell: slices.Index(l.selections, c.selection()), rankCell: -1,
		unsigned: c.isUnsigned(), compressed: c.isCompressed(), huge: c.mayBeHuge(), members: membersOf(c.Type), jsonStyle: style,
	}
	if c.rank() != c.selection() {
		logged.rankCell = slices.Index(l.selections, c.rank())
	}
	if c.dataType == "binary" || c.kind == kindOpaque {
		logged.padTo = int(format.meta & 0xff)
	}
	common := []string{"", "utf8mb4", "utf8mb3", "utf8", "latin1", "ascii"}
	logged.onServer = c.dataType == "inet6" || c.kind != kindChoice && !slices.Contains(common, c.charset)
	if reason := l.whyInexact(c); reason != "" && logged.needed {
		return nil, &Mismatch{Reason: reason}
	}
	return logged, nil
}

var memberUnescaper = strings.NewReplacer("''", "'", `\\`, `\`, `\n`, "\n", `\r`, "\r", `\0`, "\x00")

// membersOf returns the members of an ENUM or SET.
func membersOf(sqlType string) (members []string) {
	for _, quoted := range memberForm.FindAllString(sqlType, -1) {
		members = append(members, memberUnescaper.Replace(quoted[1:len(quoted)-1]))
	}
	return members
}

// fill sets the column's cells, other than one that the server converts.
func (c *logColumn) fill(cells []cell, v logValue) (err error) {
	if c.rankCell >= 0 {
		rank := &cells[c.rankCell]
		if c.kind == kindChoice {
			rank.value = strconv.AppendUint(rank.value[:0], littleEndian(v.data), 10)
		} else if rank.value, err = c.appendStored(rank.value[:0], v); err != nil {
			return err
		}
	}
	if c.valueCell < 0 || c.onServer {
		return nil
	}
	cell := &cells[c.valueCell]
	if cell.value, cell.null = cell.value[:0], v.null; v.null {
		return nil
	}
	if cell.value, err = c.appendSelected(cell.value, v); c.huge && len(cell.value) > events.MaxRecordBytes {
		cell.value = c.left(cell.value, events.MaxRecordBytes+1)
	}
	return err
}

// left cuts a value as the function LEFT does.
func (c *logColumn) left(value []byte, characters int) []byte {
	if c.kind == kindBinary {
		return value[:min(len(value), characters)]
	}
	for i, b := range value {
		if utf8.RuneStart(b) {
			if characters--; characters < 0 {
				return value[:i]
			}
		}
	}
	return value
}

// appendSelected adds what the column's selection gives for a value that is not NULL.
func (c *logColumn) appendSelected(b []byte, v logValue) ([]byte, error) {
	switch c.kind {
	case kindInteger:
		return c.appendInteger(b, v.data), nil
	case kindDecimal:
		return appendDecimal(b, v.data, c.declared.Digits, c.decimals), nil
	case kindFloat:
		return jsontext.AppendFloat(b, logFloat(v.data), 32), nil
	case kindDouble:
		return jsontext.AppendFloat(b, logFloat(v.data), 64), nil
	case kindDate, kindDateTime, kindTimestamp, kindDuration:
		return appendLogTime(b, v.format.code, v.data, c.decimals), nil
	case kindChoice:
		return c.appendChoice(b, littleEndian(v.data))
	}
	if c.dataType == "json" {
		document, err := parseLogJSON(v)
		return document.appendText(b, c.jsonStyle), err
	}
	start := len(b)
	b, err := c.appendStored(b, v)
	switch stored := b[start:]; {
	case err != nil:
		return b, err
	case c.dataType == "uuid":
		text := hex.EncodeToString(stored)
		return fmt.Appendf(b[:start], "%s-%s-%s-%s-%s", text[:8], text[8:12], text[12:16], text[16:20], text[20:]), nil
	case c.dataType == "inet4":
		return fmt.Appendf(b[:start], "%d.%d.%d.%d", stored[0], stored[1], stored[2], stored[3]), nil
	case c.charset == "latin1" && !isASCII(stored):
		return appendLatin1(b[:start], bytes.Clone(stored)), nil
	case c.charset == "ascii" && !isASCII(stored):
		return append(b[:start], 0xff), nil
	}
	return b, nil
}

// appendStored adds the bytes of a string, in its own character set.
func (c *logColumn) appendStored(b []byte, v logValue) ([]byte, error) {
	if c.compressed && len(v.data) > 0 {
		return appendInflated(b, v.data)
	}
	return append(append(b, v.data...), make([]byte, max(0, c.padTo-len(v.data)))...), nil
}

// maxInflatedBytes bounds the memory for a value, of which the log may hold a thousandth.
const maxInflatedBytes = 16 << 20

// appendInflated reads a value of a compressed column. Its first byte is zero if the rest is plain. Otherwise that
// byte says whether zlib's header is left out, and how many bytes the length takes.
func appendInflated(b, data []byte) (_ []byte, err error) {
	in := input{data: data}
	header := in.number(1)
	if header == 0 {
		return append(b, in.data...), nil
	}
	size := bigEndian(in.take(int(header & 7)))
	if size > maxInflatedBytes {
		return b, mismatchf("a compressed value takes more than %d MiB", maxInflatedBytes>>20)
	}
	var stream io.Reader
	if header&8 != 0 {
		stream = flate.NewReader(bytes.NewReader(in.data))
	} else if stream, err = zlib.NewReader(bytes.NewReader(in.data)); err != nil {
		return b, errDamaged
	}
	out := bytes.NewBuffer(b)
	if _, err := io.CopyN(out, stream, int64(size)); err != nil {
		return b, errDamaged
	}
	return out.Bytes(), nil
}

func isASCII(text []byte) bool {
	return !slices.ContainsFunc(text, func(b byte) bool { return b >= utf8.RuneSelf })
}

// appendLatin1 converts MySQL's latin1, which is Windows-1252 with control characters for its five unassigned bytes.
func appendLatin1(b, text []byte) []byte {
	for _, code := range text {
		r := charmap.Windows1252.DecodeByte(code)
		if r == utf8.RuneError {
			r = rune(code)
		}
		b = utf8.AppendRune(b, r)
	}
	return b
}

func (c *logColumn) appendInteger(b, data []byte) []byte {
	n := littleEndian(data)
	switch {
	case !c.unsigned:
		return strconv.AppendInt(b, signedLittleEndian(data), 10)
	case c.dataType == "bit":
		n = bigEndian(data)
	case c.Type == "year(2)":
		n %= 100
	case c.dataType == "year" && n != 0:
		n += 1900
	}
	return strconv.AppendUint(b, n, 10)
}

func logFloat(data []byte) float64 {
	if len(data) == 4 {
		return float64(math.Float32frombits(uint32(littleEndian(data))))
	}
	return math.Float64frombits(littleEndian(data))
}

// appendChoice takes the place of an ENUM's member, where 0 stands for an invalid value, or the bits of a SET's members.
func (c *logColumn) appendChoice(b []byte, n uint64) ([]byte, error) {
	isEnum := c.dataType == "enum"
	switch {
	case isEnum && n > uint64(len(c.members)), !isEnum && n>>len(c.members) != 0:
		return b, &Mismatch{Reason: "a change was logged while column " + c.Name + " had more members", OtherDefinition: true}
	case n == 0:
		return b, nil
	case isEnum:
		return append(b, c.members[n-1]...), nil
	}
	start := len(b)
	for i, member := range c.members {
		if n>>i&1 != 0 {
			if len(b) > start {
				b = append(b, ',')
			}
			b = append(b, member...)
		}
	}
	return b, nil
}

// A DECIMAL is stored in groups of nine digits, counted from the point, of four bytes each.
const groupDigits = 9

func decimalBytes(digits int) int { return digits/groupDigits*4 + (digits%groupDigits+1)/2 }

// appendDecimal takes data of the right size. Its first bit is inverted, and so are all bits of a negative number.
func appendDecimal(b, data []byte, digits, decimals int) []byte {
	var room [40]byte
	in := input{data: append(room[:0], data...)}
	if in.data[0] ^= 0x80; in.data[0]&0x80 != 0 {
		b = append(b, '-')
		for i := range in.data {
			in.data[i] ^= 0xff
		}
	}
	start := len(b)
	for left := digits - decimals; left > 0; {
		width := (left-1)%groupDigits + 1
		b = appendPadded(b, bigEndian(in.take(decimalBytes(width))), width)
		left -= width
	}
	if b = append(b[:start], bytes.TrimLeft(b[start:], "0")...); len(b) == start {
		b = append(b, '0')
	}
	if decimals > 0 {
		b = append(b, '.')
	}
	for left := decimals; left > 0; left -= groupDigits {
		width := min(left, groupDigits)
		b = appendPadded(b, bigEndian(in.take(decimalBytes(width))), width)
	}
	return b
}

var powersOfTen = [...]uint64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8}

// appendPadded adds a number with at least the given digits, of which there are up to nine.
func appendPadded(b []byte, n uint64, digits int) []byte {
	for ; digits > 1 && n < powersOfTen[digits-1]; digits-- {
		b = append(b, '0')
	}
	return strconv.AppendUint(b, n, 10)
}
