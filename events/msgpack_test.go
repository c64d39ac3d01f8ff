package events

import (
	"strings"
	"testing"
)

// packedWith is a msgpack record whose one attribute, "a", has the given bytes as its value.
func packedWith(value string) string {
	return "\x84\xa2id\xa1e\xa7user_id\xa1u\xa4time\xd6\xff\x65\x53\xf1\x00\xa1a" + value
}

func TestMsgpackValues(t *testing.T) {
	for value, want := range map[string]string{
		"\x93\xc0\xc2\xff":                         `[null,false,-1]`,
		"\xcf\xff\xff\xff\xff\xff\xff\xff\xff":     `18446744073709551615`,
		"\xd3\x80\x00\x00\x00\x00\x00\x00\x00":     `-9223372036854775808`,
		"\xca\x3e\xb3\x33\x33":                     `0.35`,
		"\xcb\x40\x31\x00\x00\x00\x00\x00\x00":     `17`,
		"\xc4\x02\x00\xff":                         `"AP8="`,
		"\xd9\x02\"\n":                             `"\"\n"`,
		"\xd7\xff\x00\x00\x00\x04\x00\x00\x00\x01": `"1970-01-01T00:00:01.000000001Z"`,
		"\x83\xa1b\x01\x0a\x02\xfe\x03":            `{"-2":3,"10":2,"b":1}`,

		strings.Repeat("\x91", MaxDepth-2) + "\x90": nested(MaxDepth - 1),
	} {
		e := mustDecode(t, Fields{}, packedWith(value), Origin{})
		if got := string(e.AppendJSON(nil)); got != outHead+`{"a":`+want+`}}` {
			t.Errorf("%x: got %s, want %s", value, got, want)
		}
		checkRoundTrip(t, e)
	}
}

func TestMsgpackRefuses(t *testing.T) {
	for value, want := range map[string]string{
		"":                         "ends before",
		"\xdb\xff\xff\xff\xff":     "ends before",
		"\xc6\xff\xff\xff\xff":     "ends before",
		"\xdd\xff\xff\xff\xff":     "ends before",
		"\xdf\xff\xff\xff\xff":     "ends before",
		"\xc9\xff\xff\xff\xff\xff": "is not a timestamp",
		"\xd4\x05\x00":             "extension type 5",
		"\x01\x02":                 "follow the end",
		"\xc1":                     "not a msgpack type",
		"\xa1\xff":                 "UTF-8",
		"\xca\x7f\xc0\x00\x00":     "NaN",
		"\xca\x7f\x80\x00\x00":     "+Inf",
		"\x81\xc0\x01":             "map key",
		"\x82\x01\x01\xa11\x01":    `"1" is given twice`,

		"\xc7\x0c\xff\x00\x00\x00\x00\x7f\xff\xff\xff\xff\xff\xff\xff": "outside the years",
		strings.Repeat("\x91", MaxDepth-1) + "\x90":                    "nested more than",
		strings.Repeat("\x91", 5<<20):                                  "nested more than",
		"\xdd\x00\x20\x00\x00" + strings.Repeat("\xc0", 2<<20):         "as JSON the record is over",
	} {
		_, err := NewDecoder(Fields{}).Decode([]byte(packedWith(value)), Origin{})
		wantError(t, err, want)
	}
}

func TestMarshalMsgpackNeverRounds(t *testing.T) {
	for _, number := range []string{"18446744073709551616", "0.1234567890123456789", "1e400", "1e-400", "1e999999"} {
		_, err := mustDecode(t, Fields{}, head+`,"a":[`+number+`]}`, Origin{}).MarshalMsgpack()
		wantError(t, err, `"a": msgpack cannot hold the number`)
	}
}
