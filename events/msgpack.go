package events

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// IsMsgpackMap reports whether a record that starts with code is read as msgpack.
func IsMsgpackMap(code byte) bool {
	return msgpcode.IsFixedMap(code) || code == msgpcode.Map16 || code == msgpcode.Map32
}

func isMsgpackInteger(code byte) bool {
	return msgpcode.IsFixedNum(code) || code >= msgpcode.Uint8 && code <= msgpcode.Int64
}

// transcoder rewrites msgpack as JSON. It walks the input itself because the library's Unmarshal allocates
// whatever length the input declares and recurses without limit.
type transcoder struct {
	data   []byte
	reader bytes.Reader
	in     msgpack.Decoder
	out    []byte
}

// toJSON returns text that is valid until the next call.
func (t *transcoder) toJSON(data []byte) ([]byte, error) {
	t.data, t.out = data, t.out[:0]
	t.reader.Reset(data)
	t.in.Reset(&t.reader)
	switch err := t.value(0); {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errors.New("the record ends before its map does")
	case err != nil:
		return nil, fmt.Errorf("near byte %d: %w", t.offset(), err)
	case t.reader.Len() > 0:
		return nil, fmt.Errorf("%d bytes follow the end of the map", t.reader.Len())
	}
	return t.out, nil
}

func (t *transcoder) offset() int { return len(t.data) - t.reader.Len() }

func (t *transcoder) value(depth int) error {
	code, err := t.in.PeekCode()
	switch {
	case err != nil:
		return err
	case depth > MaxDepth+1: // the canonical form applies the exact limit
		return errTooDeep
	case len(t.out) > MaxRecordBytes:
		return fmt.Errorf("as JSON the record is over the limit of %d bytes", MaxRecordBytes)
	case IsMsgpackMap(code):
		return t.object(depth)
	case msgpcode.IsFixedArray(code), code == msgpcode.Array16, code == msgpcode.Array32:
		return t.array(depth)
	case msgpcode.IsString(code), msgpcode.IsBin(code):
		return t.text(code)
	case msgpcode.IsExt(code):
		return t.timestamp()
	}
	return t.scalar(code)
}

func (t *transcoder) object(depth int) error {
	n, err := t.in.DecodeMapLen()
	t.out = append(t.out, '{')
	for i := 0; i < n && err == nil; i++ {
		if i > 0 {
			t.out = append(t.out, ',')
		}
		if err = t.key(); err == nil {
			t.out = append(t.out, ':')
			err = t.value(depth + 1)
		}
	}
	t.out = append(t.out, '}')
	return err
}

func (t *transcoder) array(depth int) error {
	n, err := t.in.DecodeArrayLen()
	t.out = append(t.out, '[')
	for i := 0; i < n && err == nil; i++ {
		if i > 0 {
			t.out = append(t.out, ',')
		}
		err = t.value(depth + 1)
	}
	t.out = append(t.out, ']')
	return err
}

func (t *transcoder) key() error {
	code, err := t.in.PeekCode()
	switch {
	case err != nil:
		return err
	case msgpcode.IsString(code):
		return t.text(code)
	case isMsgpackInteger(code):
		t.out = append(t.out, '"')
		err = t.scalar(code)
		t.out = append(t.out, '"')
		return err
	}
	return fmt.Errorf("a map key has the type 0x%02x, but must be a string or an integer", code)
}

func (t *transcoder) text(code byte) error {
	n, err := t.in.DecodeBytesLen()
	if err != nil {
		return err
	}
	if n < 0 || n > t.reader.Len() {
		return io.ErrUnexpectedEOF
	}
	raw := t.data[t.offset():][:n]
	if msgpcode.IsBin(code) {
		t.out = append(base64.StdEncoding.AppendEncode(append(t.out, '"'), raw), '"')
	} else if t.out, err = jsontext.AppendQuote(t.out, raw); err != nil {
		return fmt.Errorf("the string %s is not valid UTF-8", quoteShort(string(raw)))
	}
	_, err = t.reader.Seek(int64(n), io.SeekCurrent)
	return err
}

func (t *transcoder) timestamp() error {
	const timestampType = -1
	start := t.offset()
	kind, size, err := t.in.DecodeExtHeader()
	if err != nil {
		return err
	}
	if kind != timestampType || !slices.Contains([]int{4, 8, 12}, size) {
		return fmt.Errorf("extension type %d of %d bytes is not a timestamp, the only extension with a JSON form", kind, size)
	}
	if _, err := t.reader.Seek(int64(start), io.SeekStart); err != nil {
		return err
	}
	stamp, err := t.in.DecodeTime()
	if err != nil {
		return err
	}
	if stamp.Unix() < MinTime.Unix() || stamp.Unix() > MaxTime.Unix() {
		return fmt.Errorf("a timestamp %w", errYearOutOfRange)
	}
	t.out = append(stamp.UTC().AppendFormat(append(t.out, '"'), time.RFC3339Nano), '"')
	return nil
}

func (t *transcoder) scalar(code byte) error {
	switch {
	case code == msgpcode.Nil:
		t.out = append(t.out, "null"...)
		return t.in.DecodeNil()
	case code == msgpcode.True, code == msgpcode.False:
		value, err := t.in.DecodeBool()
		t.out = strconv.AppendBool(t.out, value)
		return err
	case code == msgpcode.Uint64:
		value, err := t.in.DecodeUint64()
		t.out = strconv.AppendUint(t.out, value, 10)
		return err
	case isMsgpackInteger(code):
		value, err := t.in.DecodeInt64()
		t.out = strconv.AppendInt(t.out, value, 10)
		return err
	case code == msgpcode.Float:
		return t.float(32)
	case code == msgpcode.Double:
		return t.float(64)
	}
	return fmt.Errorf("0x%02x is not a msgpack type", code)
}

func (t *transcoder) float(bits int) error {
	value, err := t.in.DecodeFloat64()
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return fmt.Errorf("the float %v has no JSON form", value)
	}
	t.out = jsontext.AppendFloat(t.out, value, bits)
	return err
}

// MarshalMsgpack returns the output form as a msgpack map. It refuses an invalid event,
// and a number that no msgpack integer or float reads back as: send such an event as JSON.
func (e Event) MarshalMsgpack() ([]byte, error) {
	json, err := e.MarshalJSON()
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	if err := writeMsgpack(msgpack.NewEncoder(&out), string(json)); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

// UnmarshalMsgpack reads a record with the default field names. Use a Decoder for many.
func (e *Event) UnmarshalMsgpack(data []byte) (err error) {
	*e, err = NewDecoder(Fields{}).Decode(data, Origin{})
	return err
}

// writeMsgpack encodes a JSON value that has no white space.
func writeMsgpack(out *msgpack.Encoder, value string) error {
	switch {
	case isObject(value):
		return writeMap(out, value)
	case isString(value):
		return out.EncodeString(unquote(value))
	case isNumber(value):
		return writeNumber(out, numberText(value))
	case value == "true", value == "false":
		return out.EncodeBool(value == "true")
	case value == "null":
		return out.EncodeNil()
	}
	return writeArray(out, value)
}

func writeMap(out *msgpack.Encoder, object string) error {
	var members []member
	for m, rest, ok := cutMember(object); ok; m, rest, ok = cutMember(rest) {
		members = append(members, m)
	}
	if err := out.EncodeMapLen(len(members)); err != nil {
		return err
	}
	for _, m := range members {
		if err := out.EncodeString(m.name); err != nil {
			return err
		}
		if err := writeMsgpack(out, m.value); err != nil {
			return fmt.Errorf("%s: %w", quoteShort(m.name), err)
		}
	}
	return nil
}

func writeArray(out *msgpack.Encoder, array string) error {
	var items []string
	for rest := array; len(rest) > len("[]"); {
		end := 1 + valueEnd(rest[1:])
		items = append(items, rest[1:end])
		rest = rest[end:]
	}
	if err := out.EncodeArrayLen(len(items)); err != nil {
		return err
	}
	for _, item := range items {
		if err := writeMsgpack(out, item); err != nil {
			return err
		}
	}
	return nil
}

func writeNumber(out *msgpack.Encoder, decimal string) error {
	if n, err := strconv.ParseInt(decimal, 10, 64); err == nil {
		return out.EncodeInt(n)
	}
	if n, err := strconv.ParseUint(decimal, 10, 64); err == nil {
		return out.EncodeUint(n)
	}
	if f, err := strconv.ParseFloat(decimal, 64); err == nil && strconv.FormatFloat(f, 'f', -1, 64) == decimal {
		return out.EncodeFloat64(f)
	}
	return fmt.Errorf("msgpack cannot hold the number %s exactly: send the event as JSON, or the number as a string", quoteShort(decimal))
}
