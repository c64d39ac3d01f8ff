package oldtable

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	logtypes "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

// jsonStyle is how a release of MySQL departs from the way that the latest ones spell JSON.
type jsonStyle struct {
	BareDoubles      bool `json:"bare_doubles,omitempty"`       // 17 for 17.0
	RawBreaks        bool `json:"raw_breaks,omitempty"`         // the line breaks in base64 are not escaped
	RawUnitSeparator bool `json:"raw_unit_separator,omitempty"` // nor is the last control character, 0x1f
}

func askJSONStyle(ctx context.Context, db querier) (jsonStyle, error) {
	r, err := firstRecord(ctx, db, "SELECT CAST(JSON_ARRAY(17e0) AS CHAR) number,"+
		" CAST(JSON_ARRAY(CAST(SPACE(99) AS BINARY),"+textLiteral("\x1f")+") AS CHAR) bytes")
	return jsonStyle{
		BareDoubles: r["number"] == "[17]", RawBreaks: strings.Contains(r["bytes"], "\n"), RawUnitSeparator: strings.Contains(r["bytes"], "\x1f"),
	}, err
}

// document is a value in MySQL's binary form of JSON.
type document struct {
	tag     byte // the small ones stand for all objects and arrays
	sqlType byte // of an opaque value
	data    []byte
	key     []byte // of an object's member
	members []document
}

var nullDocument = document{tag: replication.JSONB_LITERAL, data: []byte{replication.JSONB_NULL_LITERAL}}

// maxDocumentDepth is far more than an event may have. It only protects the stack.
const maxDocumentDepth = 2000

func parseLogJSON(v logValue) (document, error) {
	d, err := parseDocument(v.data)
	if err == nil {
		err = d.patch(v.patch)
	}
	return d, err
}

func parseDocument(data []byte) (document, error) {
	if len(data) == 0 { // what a NOT NULL column gets for NULL outside strict mode
		return nullDocument, nil
	}
	parser := documentParser{values: len(data)}
	if d := parser.value(data[0], data[1:], 0); !parser.failed {
		return d, nil
	}
	return nullDocument, errDamaged
}

type documentParser struct {
	values int // how many more there can be, unless offsets overlap
	failed bool
}

func (p *documentParser) value(tag byte, data []byte, depth int) document {
	d, in := document{tag: tag}, &input{data: data}
	if p.values--; p.values < 0 || depth > maxDocumentDepth {
		p.failed = true
		return d
	}
	switch tag {
	case replication.JSONB_SMALL_OBJECT, replication.JSONB_SMALL_ARRAY:
		return p.container(tag, data, 2, depth)
	case replication.JSONB_LARGE_OBJECT, replication.JSONB_LARGE_ARRAY:
		return p.container(tag-1, data, 4, depth)
	case replication.JSONB_STRING:
		d.data = in.varying()
	case replication.JSONB_OPAQUE:
		d.sqlType, d.data = byte(in.number(1)), in.varying()
		p.failed = p.failed || d.sqlType == logtypes.MYSQL_TYPE_NEWDECIMAL && !isWholeDecimal(d.data)
	default:
		d.data = in.take(scalarBytes(tag))
	}
	p.failed = p.failed || in.short
	return d
}

// scalarBytes returns -1 unless values of that type have a fixed size.
func scalarBytes(tag byte) int {
	switch tag {
	case replication.JSONB_LITERAL:
		return 1
	case replication.JSONB_INT16, replication.JSONB_UINT16:
		return 2
	case replication.JSONB_INT32, replication.JSONB_UINT32:
		return 4
	case replication.JSONB_INT64, replication.JSONB_UINT64, replication.JSONB_DOUBLE:
		return 8
	}
	return -1
}

// isWholeDecimal takes the digits, the decimals and then the number.
func isWholeDecimal(data []byte) bool {
	return len(data) > 2 && data[0] >= data[1] && len(data) == 2+decimalBytes(int(data[0]-data[1]))+decimalBytes(int(data[1]))
}

// varying reads bytes whose length precedes them, seven bits at a time.
func (in *input) varying() []byte {
	length, size := binary.Uvarint(in.data)
	if size <= 0 {
		return in.take(-1)
	}
	in.take(size)
	return in.take(int(length))
}

// container reads a count, a size, an object's keys as offset and length, and then the values as type and offset.
// A value that fits takes the place of its offset.
func (p *documentParser) container(tag byte, data []byte, offsetBytes, depth int) document {
	in := &input{data: data}
	count := int(in.number(offsetBytes))
	in.take(offsetBytes)
	if count > p.values {
		p.failed = true
		return nullDocument
	}
	from := func(offset uint64) []byte { return data[min(offset, uint64(len(data))):] }
	d := document{tag: tag, members: make([]document, count)}
	keys := &input{}
	if tag == replication.JSONB_SMALL_OBJECT {
		keys.data = in.take(count * (offsetBytes + 2))
	}
	for i := 0; i < count && !p.failed; i++ {
		memberTag, member := byte(in.number(1)), in.take(offsetBytes)
		if size := scalarBytes(memberTag); size < 0 || size > offsetBytes {
			member = from(littleEndian(member))
		}
		d.members[i] = p.value(memberTag, member, depth+1)
		if tag == replication.JSONB_SMALL_OBJECT {
			key := input{data: from(keys.number(offsetBytes))}
			d.members[i].key = key.take(int(keys.number(2)))
			p.failed = p.failed || key.short
		}
	}
	p.failed = p.failed || in.short
	return d
}

// appendText spells the document as the server does, to the byte: sizes and offsets show in the causes of rejections.
func (d *document) appendText(b []byte, style jsonStyle) []byte {
	switch d.tag {
	case replication.JSONB_SMALL_OBJECT:
		return append(d.appendMembers(append(b, '{'), style), '}')
	case replication.JSONB_SMALL_ARRAY:
		return append(d.appendMembers(append(b, '['), style), ']')
	case replication.JSONB_LITERAL:
		return append(b, [...]string{"null", "true", "false"}[d.data[0]%3]...)
	case replication.JSONB_INT16, replication.JSONB_INT32, replication.JSONB_INT64:
		return strconv.AppendInt(b, signedLittleEndian(d.data), 10)
	case replication.JSONB_DOUBLE:
		return appendJSONDouble(b, logFloat(d.data), style)
	case replication.JSONB_STRING:
		return appendJSONString(b, d.data, style)
	case replication.JSONB_OPAQUE:
		return d.appendOpaque(b, style)
	}
	return strconv.AppendUint(b, littleEndian(d.data), 10)
}

func (d *document) appendMembers(b []byte, style jsonStyle) []byte {
	for i := range d.members {
		if i > 0 {
			b = append(b, ", "...)
		}
		if d.tag == replication.JSONB_SMALL_OBJECT {
			b = append(appendJSONString(b, d.members[i].key, style), ": "...)
		}
		b = d.members[i].appendText(b, style)
	}
	return b
}

func (d *document) appendOpaque(b []byte, style jsonStyle) []byte {
	packed := int64(littleEndian(d.data[:min(len(d.data), 8)]))
	switch d.sqlType {
	case logtypes.MYSQL_TYPE_NEWDECIMAL:
		return appendDecimal(b, d.data[2:], int(d.data[0]), int(d.data[1]))
	case logtypes.MYSQL_TYPE_DATE:
		b = unpackDateTime(packed).appendDate(append(b, '"'))
	case logtypes.MYSQL_TYPE_DATETIME, logtypes.MYSQL_TYPE_TIMESTAMP:
		b = unpackDateTime(packed).appendDateTime(append(b, '"'), 6)
	case logtypes.MYSQL_TYPE_TIME:
		b = unpackTime(packed).appendTime(append(b, '"'), 6)
	default:
		const lineBytes = 76 / 4 * 3
		b = fmt.Appendf(b, `"base64:type%d:`, d.sqlType)
		for start := 0; start < len(d.data); start += lineBytes {
			if start > 0 && style.RawBreaks {
				b = append(b, '\n')
			} else if start > 0 {
				b = append(b, `\n`...)
			}
			b = base64.StdEncoding.AppendEncode(b, d.data[start:min(start+lineBytes, len(d.data))])
		}
	}
	return append(b, '"')
}

func appendJSONString(b, text []byte, style jsonStyle) []byte {
	const special, letters = "\"\\\b\f\n\r\t", `"\bfnrt`
	b = append(b, '"')
	for i, char := range text {
		if char >= ' ' && char != '"' && char != '\\' || char == 0x1f && style.RawUnitSeparator {
			b = append(b, char)
		} else if at := strings.IndexByte(special, char); at >= 0 {
			b = append(b, '\\', letters[at])
		} else {
			b = hex.AppendEncode(append(b, `\u00`...), text[i:i+1])
		}
	}
	return append(b, '"')
}

// appendJSONDouble adds the shortest digits. They get an exponent if the number is below 1e-15, or whole and from 1e15 on.
func appendJSONDouble(b []byte, n float64, style jsonStyle) []byte {
	var room [32]byte
	mantissa, exponentText, _ := bytes.Cut(strconv.AppendFloat(room[:0], n, 'e', -1, 64), []byte("e"))
	exponent, _ := strconv.Atoi(string(exponentText))
	_, decimals, _ := bytes.Cut(mantissa, []byte("."))
	isWhole := len(decimals) <= exponent
	if exponent < -15 || exponent >= 15 && isWhole {
		return strconv.AppendInt(append(append(b, mantissa...), 'e'), int64(exponent), 10)
	}
	if b = strconv.AppendFloat(b, n, 'f', -1, 64); isWhole && !style.BareDoubles {
		b = append(b, ".0"...)
	}
	return b
}
