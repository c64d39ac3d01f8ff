package events

import (
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// AppendJSON adds the output form of e to b. If e is valid, any Decoder reads that form back as the same event.
func (e *Event) AppendJSON(b []byte) []byte {
	b = appendQuoted(append(b, `{"id":`...), e.ID)
	b = appendQuoted(append(b, `,"user_id":`...), e.UserID)
	b = appendTime(append(b, `,"time":"`...), e.Time)
	b = appendQuoted(append(b, `","type":`...), e.Type)
	b = strconv.AppendInt(append(b, `,"event_version":`...), e.Version, 10)
	if e.Retracted {
		b = append(b, `,"retracted":true`...)
	}
	b = append(append(b, `,"attributes":`...), e.Attributes.JSON()...)
	return append(b, '}')
}

func appendQuoted(b []byte, text string) []byte {
	b, _ = jsontext.AppendQuote(b, text) // fails only on bad UTF-8, which Validate refuses
	return b
}

// MarshalJSON returns the output form. It refuses an invalid event, so that a producer learns of it at once.
func (e Event) MarshalJSON() ([]byte, error) {
	if err := e.Validate(); err != nil {
		return nil, err
	}
	return e.AppendJSON(nil), nil
}

// UnmarshalJSON reads a record with the default field names. Use a Decoder for many.
func (e *Event) UnmarshalJSON(data []byte) (err error) {
	if string(data) == "null" {
		return nil
	}
	*e, err = NewDecoder(Fields{}).Decode(data, Origin{})
	return err
}
