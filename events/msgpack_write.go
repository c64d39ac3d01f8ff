package events

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/vmihailenco/msgpack/v5"
)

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
		items, rest = append(items, rest[1:end]), rest[end:]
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
