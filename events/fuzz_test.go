package events

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
)

// checkRoundTrip asserts that both output forms of a valid event read back under a mapping that matches nothing.
func checkRoundTrip(t *testing.T, e Event) {
	t.Helper()
	none := []string{"none"}
	fields := Fields{none, none, none, none, none, none}
	text := e.AppendJSON(nil)
	if again := mustDecode(t, fields, string(text), Origin{}); again != e || !json.Valid(text) {
		t.Fatalf("%s came back as %s", text, again.AppendJSON(nil))
	}
	if again, err := ParseAttributes([]byte(e.Attributes.JSON())); err != nil || again != e.Attributes {
		t.Fatalf("%s is not canonical: %s, %v", e.Attributes.JSON(), again.JSON(), err)
	}

	packed, err := e.MarshalMsgpack()
	if err != nil {
		wantError(t, err, "cannot hold the number")
		return
	}
	// msgpack keeps a number's value but not its spelling.
	again := mustDecode(t, fields, string(packed), Origin{})
	if got := again.AppendJSON(nil); tokensByValue(got) != tokensByValue(text) {
		t.Fatalf("%s came back from msgpack as %s", text, got)
	}
}

func tokensByValue(text []byte) string {
	var out strings.Builder
	tokens := json.NewDecoder(strings.NewReader(string(text)))
	tokens.UseNumber()
	for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
		switch value := token.(type) {
		case json.Number:
			out.WriteString(numberText(string(value)) + " ")
		case json.Delim:
			out.WriteString(value.String())
		default:
			_ = json.NewEncoder(&out).Encode(value)
		}
	}
	return out.String()
}

func fuzzDecode(f *testing.F) {
	d := NewDecoder(Fields{UserID: []string{"user_id", "a.b"}})
	f.Fuzz(func(t *testing.T, data []byte) {
		e, err := d.Decode(data, Origin{UserID: "key", Time: time.Unix(1, 0)})
		if err != nil {
			return
		}
		if !IsMsgpackMap(data[0]) && !json.Valid([]byte(strings.TrimPrefix(string(data), "\uFEFF"))) {
			t.Fatalf("accepted %q", data)
		}
		checkRoundTrip(t, e)
	})
}

func FuzzDecodeJSON(f *testing.F) {
	f.Add([]byte(click))
	f.Add([]byte(outHead + `{"a":[1.50,-0,1e-7,null,{"\n":"\\\""}]}}`))
	f.Add([]byte(`{"id":1e2,"a":{"b":"\u00e9"},"attributes":{"c":[[],{}]},"event_version":2,"retracted":true}`))
	fuzzDecode(f)
}

func FuzzDecodeMsgpack(f *testing.F) {
	packed, err := mustDecode(f, Fields{}, click, Origin{}).MarshalMsgpack()
	if err != nil {
		f.Fatal(err)
	}
	f.Add(packed)
	f.Add([]byte("\x83\xa4time\xd6\xff\x65\x53\xf1\x00\x01\xc4\x01x\xa1a\x93\xca\x3e\xb3\x33\x33\xc0\xc3"))
	fuzzDecode(f)
}
