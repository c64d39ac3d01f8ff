package events

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"
)

func TestValidate(t *testing.T) {
	largest := Event{
		ID: strings.Repeat("i", MaxIDBytes), UserID: strings.Repeat("u", MaxIDBytes), Type: strings.Repeat("t", MaxTypeBytes),
		Time: MaxTime, Version: 1, Attributes: StoredAttributes(`{"a":"` + strings.Repeat("x", MaxAttributeBytes-8) + `"}`),
	}
	if err := largest.Validate(); err != nil {
		t.Fatal(err)
	}
	for want, change := range map[string]func(*Event){
		"id takes 513":            func(e *Event) { e.ID += "i" },
		"user_id is missing":      func(e *Event) { e.UserID = "" },
		"type is not valid UTF-8": func(e *Event) { e.Type = "\xff" },
		"time is missing":         func(e *Event) { e.Time = time.Time{} },
		"outside the years":       func(e *Event) { e.Time = e.Time.Add(time.Microsecond) },
		"versions start at 1":     func(e *Event) { e.Version = 0 },
		"a retraction needs":      func(e *Event) { e.Retracted = true },
		"attributes take 960001":  func(e *Event) { e.Attributes.text += " " },
	} {
		e := largest
		change(&e)
		wantError(t, e.Validate(), want)
		_, err := e.MarshalMsgpack()
		wantError(t, err, want)
	}
}

func TestMarshalThroughTheLibraries(t *testing.T) {
	e := mustDecode(t, Fields{}, head+`,"a":[-9223372036854775808,18446744073709551615,0.35,1e+21,{},[],null,true,"<\n>"]}`, Origin{})
	for name, codec := range map[string]struct {
		marshal   func(any) ([]byte, error)
		unmarshal func([]byte, any) error
	}{"json": {json.Marshal, json.Unmarshal}, "msgpack": {msgpack.Marshal, msgpack.Unmarshal}} {
		data, err := codec.marshal(map[string]Event{"k": e})
		if err != nil {
			t.Fatal(err)
		}
		var got map[string]Event
		if err := codec.unmarshal(data, &got); err != nil || got["k"] != e {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestParseAttributes(t *testing.T) {
	for input, want := range map[string]string{
		" { } ": `{}`,
		`{"b":15.0,"a":9007199254740993,"c":9999999999999999999.9999999999999999999,"d":-0,"e":1E+2}`: `{"a":9007199254740993,"b":15.0,"c":9999999999999999999.9999999999999999999,"d":-0,"e":1E+2}`,
		`{"z":[ {"b":1, "a":{"y":1,"x":2}}, 2, 1 ], "Z":0}`:                                           `{"Z":0,"z":[{"a":{"x":2,"y":1},"b":1},2,1]}`,
		`{"\u0061":"\/\u00e9\u003c\u2028\u000A\u001F\ud83d\ude00"}`:                                   "{\"a\":\"/é<\u2028\\n\\u001f😀\"}",
		`{"😀":1,"\uffff":2,"a!":3,"a":4,"A":5,"\n":6}`:                                                "{\"\\n\":6,\"A\":5,\"a\":4,\"a!\":3,\"\uffff\":2,\"😀\":1}",
	} {
		if got, err := ParseAttributes([]byte(input)); err != nil || got != StoredAttributes(want) {
			t.Errorf("%s: got %s, %v", input, got.JSON(), err)
		}
	}
	for input, want := range map[string]string{
		`[]`: "expected a JSON object", `{"a":1,"a":1}`: "twice", "{\"\xff\":1}": "UTF-8",
		`{"attributes":{"a":` + nested(MaxDepth-1) + `}}`: "nested more than",
	} {
		_, err := ParseAttributes([]byte(input))
		wantError(t, err, want)
	}
}
