package events

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
)

const (
	click = `{"id":"9f1c22b7a04e6d3c58e1b7aa","user_id":"u5d0c7e21a9b34f68","time":"2026-12-01T00:00:00.004Z","type":"click",` +
		`"click_id":"41be07c9d2f3a8655c10e9d4","campaign_id":17,"device":"mobile","cost":0.35,"keyword":"cheap flights",` +
		`"url":"https://shop.example/p/48213?utm_source=search&utm_medium=cpc","country":"US"}`
	// head and outHead start a record and its output form, for tests about the other members.
	head    = `{"id":"e","user_id":"u","time":1700000000`
	outHead = `{"id":"e","user_id":"u","time":"2023-11-14T22:13:20Z","type":"event","event_version":1,"attributes":`
)

func mustDecode(t testing.TB, fields Fields, record string, origin Origin) Event {
	t.Helper()
	e, err := NewDecoder(fields).Decode([]byte(record), origin)
	if err != nil {
		t.Fatalf("decode %.200q: %v", record, err)
	}
	return e
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || len(err.Error()) > 600 {
			t.Fatalf("got the error %.700v, want a short one with %q", err, part)
		}
	}
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

func TestDecode(t *testing.T) {
	segment := Fields{ID: []string{"messageId"}, UserID: []string{"userId", "context.visitor"}, Time: []string{"sent_at"}}
	for _, c := range []struct {
		name         string
		fields       Fields
		record, want string
	}{
		{"no optional field", Fields{}, head + `}`, outHead + `{}}`},
		{"byte order mark and space", Fields{}, "\uFEFF\n " + head + "}\r\n", outHead + `{}}`},
		{"every field", Fields{},
			`{"z":1,"retracted":true,"event_version":2,"type":"t","time":"2027-01-02 10:00:00.123+01","user_id":"u","id":"e","a":2}`,
			`{"id":"e","user_id":"u","time":"2027-01-02T09:00:00.123Z","type":"t","event_version":2,"retracted":true,"attributes":{"a":2,"z":1}}`},
		{"fields as text", Fields{}, `{"id":"e","user_id":"u","time":"1700000000","event_version":"1","retracted":"FALSE"}`, outHead + `{}}`},
		{"time with an exponent", Fields{}, `{"id":"e","user_id":"u","event-time":1.7e9}`, outHead + `{}}`},
		{"second name left over", Fields{}, head + `,"event-time":5}`, outHead + `{"event-time":5}}`},
		{"null and empty are absent, and kept", Fields{}, head + `,"type":"","event_version":null}`, outHead + `{"event_version":null,"type":""}}`},
		{"schema version", Fields{}, head + `,"event_version":"1-0-2"}`, outHead + `{"event_version":"1-0-2"}}`},
		{"merge", Fields{}, head + `,"b":1,"attributes":{"c":3,"a":2,"id":"x"}}`, outHead + `{"a":2,"b":1,"c":3,"id":"x"}}`},
		{"attributes that is no object", Fields{}, head + `,"attributes":[1]}`, outHead + `{"attributes":[1]}}`},
		{"nested source stays", segment, `{"messageId":"e","userId":null,"context":{"visitor":"u"},"sent_at":1700000000}`,
			outHead + `{"context":{"visitor":"u"},"userId":null}}`},
		{"literal name wins", segment, `{"messageId":"e","context.visitor":"u","context":{"visitor":"v"},"sent_at":1700000000}`,
			outHead + `{"context":{"visitor":"v"}}}`},
		{"unmapped reserved name stays", segment, `{"messageId":"e","userId":"u","user_id":"x","sent_at":1700000000}`, outHead + `{"user_id":"x"}}`},
		{"output form ignores the mapping", segment, outHead + `{"userId":"x"}}`, outHead + `{"userId":"x"}}`},
		{"deepest loose member", Fields{}, head + `,"a":` + nested(MaxDepth-1) + `}`, outHead + `{"a":` + nested(MaxDepth-1) + `}}`},
		{"NUL in a user", Fields{}, `{"id":"e","user_id":"a\u0000b","time":1700000000}`, strings.Replace(outHead, `"u"`, `"a\u0000b"`, 1) + `{}}`},
		{"id past 2^53", Fields{}, `{"id":9007199254740993,"user_id":"u","time":1700000000}`, strings.Replace(outHead, `"e"`, `"9007199254740993"`, 1) + `{}}`},
		{"year 2080, to the microsecond", Fields{}, `{"id":"e","user_id":"u","time":3471292800000001}`,
			strings.Replace(outHead, "2023-11-14T22:13:20Z", "2080-01-01T00:00:00.000001Z", 1) + `{}}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			e := mustDecode(t, c.fields, c.record, Origin{})
			if got := string(e.AppendJSON(nil)); got != c.want {
				t.Fatalf("got  %s\nwant %s", got, c.want)
			}
			checkRoundTrip(t, e)
		})
	}
}

func TestDecodeRefuses(t *testing.T) {
	d := NewDecoder(Fields{})
	for record, want := range map[string]string{
		"":                                 "empty",
		"null":                             "expected a JSON object",
		"[" + click + "]":                  "expected a JSON object",
		"\x00\x01":                         "expected a JSON object",
		head:                               "ends before",
		head + `}{}`:                       "follows the end",
		head + `,}`:                        "invalid JSON",
		head + `,1:2}`:                     "invalid JSON",
		head + `,{}}`:                      "invalid JSON",
		head + `,"a":[1}}`:                 "invalid JSON",
		head + `,"a":NaN}`:                 `in "a"`,
		head + `,"a":"\ud800"}`:            "surrogate",
		head + ",\"a\":\"\xff\"}":          "UTF-8",
		head + `,"\u0069d":"f"}`:           `"id" is given twice`,
		head + `,"a":{"b":1,"b":1}}`:       `"b" is given twice`,
		head + `,"type":{"a":1}}`:          "type: \"{\\\"a\\\":1}\" is neither",
		head + `,"event_version":0}`:       `event_version: "0" is not a whole number`,
		head + `,"event_version":1.5}`:     "events.fields.event_version",
		head + `,"event_version":1e19}`:    "is not a whole number",
		head + `,"retracted":"maybe"}`:     `retracted: "maybe"`,
		head + `,"retracted":true}`:        "2 or more",
		`{"time":1}`:                       "events.fields.user_id",
		`{"user_id":true,"time":1}`:        `user_id: "true"`,
		`{"user_id":"u"}`:                  "no value in time or event-time",
		`{"user_id":"u","event-time":"x"}`: `time (read from event-time): "x" is not a time`,

		`{"user_id":"u","time":"0001-01-01T00:00:00Z"}`:                 "never set",
		`{"user_id":"u","time":1e999999999}`:                            "is not a time",
		`{"user_id":"u","time":1,"event_version":2}`:                    "id is missing",
		`{"user_id":"u","time":"` + strings.Repeat("x", 9999) + `"}`:    `xxx"...`,
		`{"user_id":"` + strings.Repeat("u", 513) + `","time":1}`:       "user_id takes 513 bytes",
		head + `,"a":1,"attributes":{"a":1}}`:                           "inside attributes and beside it",
		head + `,"a":` + nested(MaxDepth) + `}`:                         "nested more than 64",
		head + `,"attributes":` + nested(MaxDepth) + `}`:                "nested more than 64",
		head + `,"a":` + nested(1_000_000) + `}`:                        "nested more than 64",
		head + `,"a":"` + strings.Repeat("x", MaxAttributeBytes) + `"}`: "over the limit of 960000",
		head + `,"a":"` + strings.Repeat("x", MaxRecordBytes) + `"}`:    "the record takes",
		head + `,"` + strings.Repeat("x", 9999) + `":{"a":tru}}`:        "invalid JSON",
		head + `,"type":"` + strings.Repeat("t", MaxTypeBytes+1) + `"}`: "type takes 256 bytes",
	} {
		t.Run(fmt.Sprintf("%.70s", record), func(t *testing.T) {
			_, err := d.Decode([]byte(record), Origin{})
			wantError(t, err, want)
			if e, err := d.Decode([]byte(click), Origin{}); err != nil || e != mustDecode(t, Fields{}, click, Origin{}) {
				t.Fatalf("the next record gave %v, %v", e, err)
			}
		})
	}
}

func TestLargestEventFitsARecordWhenEscaped(t *testing.T) {
	size := MaxAttributeBytes - len(`{"a":""}`)
	e := mustDecode(t, Fields{}, head+`,"a":"`+strings.Repeat(`\u003c`, size)+`"}`, Origin{})
	if got := len(e.Attributes.JSON()); got != MaxAttributeBytes {
		t.Fatalf("the attributes take %d bytes", got)
	}
}

func TestOriginFillsOnlyWhatIsMissing(t *testing.T) {
	origin := Origin{UserID: "key", Time: time.Unix(5, 1999).In(time.FixedZone("", 3600))}
	if e := mustDecode(t, Fields{}, `{}`, origin); e.UserID != "key" || e.Time != time.UnixMicro(5_000_001).UTC() {
		t.Errorf("got %+v", e)
	}
	if e := mustDecode(t, Fields{}, head+`}`, origin); e.UserID != "u" || e.Time.Unix() != 1700000000 {
		t.Errorf("got %+v", e)
	}
	for record, want := range map[string]error{`{"time":1}`: ErrNoUser, `{"user_id":1}`: ErrNoTime} {
		if _, err := NewDecoder(Fields{}).Decode([]byte(record), Origin{}); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", record, err, want)
		}
	}
	_, err := NewDecoder(Fields{}).Decode([]byte(`{"time":1}`), Origin{UserID: "\xff"})
	wantError(t, err, "user_id is not valid UTF-8")
}

func TestDerivedID(t *testing.T) {
	id := func(record, place string) string {
		return mustDecode(t, Fields{}, record, Origin{Place: []byte(place)}).ID
	}
	const record, pinned = `{"user_id":"u","time":1700000000,"a":1,"b":2}`, "87d411f04a5a52f6184738ff08854b6b"
	if got := id(record, "p"); got != pinned {
		t.Errorf("got %s: with a changed derivation, records that are read again are stored twice", got)
	}
	if got := id(`{ "b":2, "a":1, "time":"2023-11-14 22:13:20", "user_id":"\u0075" }`, "p"); got != pinned {
		t.Errorf("another spelling gave %s", got)
	}
	for _, other := range []string{
		id(record, "q"),
		id(`{"user_id":"v","time":1700000000,"a":1,"b":2}`, "p"),
		id(`{"user_id":"u","time":1700000000.000001,"a":1,"b":2}`, "p"),
		id(`{"user_id":"u","time":1700000000,"a":1,"b":2,"type":"t"}`, "p"),
		id(`{"user_id":"u","time":1700000000,"a":1,"b":3}`, "p"),
	} {
		if other == pinned {
			t.Error("two events share an id")
		}
	}
}

func TestEventOutlivesTheBuffers(t *testing.T) {
	d, data := NewDecoder(Fields{}), []byte(click)
	first, _ := d.Decode(data, Origin{})
	clear(data)
	_, _ = d.Decode([]byte(strings.ToUpper(click)), Origin{UserID: "u", Time: time.Now()})
	if want := mustDecode(t, Fields{}, click, Origin{}); first != want {
		t.Fatalf("got %+v", first)
	}
}

func BenchmarkDecode(b *testing.B) {
	e := mustDecode(b, Fields{}, click, Origin{})
	packed, err := e.MarshalMsgpack()
	if err != nil {
		b.Fatal(err)
	}
	for name, data := range map[string][]byte{
		"json": []byte(click), "no id": []byte(strings.Replace(click, `"id"`, `"ix"`, 1)), "output form": e.AppendJSON(nil), "msgpack": packed,
	} {
		b.Run(name, func(b *testing.B) {
			d := NewDecoder(Fields{})
			b.ReportAllocs()
			for b.Loop() {
				if _, err := d.Decode(data, Origin{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestOversizedRecordIsRefusedBeforeItsEnd(t *testing.T) {
	// Reading to the end would find it cut off.
	for _, record := range []string{head + strings.Repeat(`,"a":1`, 700_000), head + `,"a":[` + strings.Repeat("1,", 700_000)} {
		if _, err := NewDecoder(Fields{}).Decode([]byte(record), Origin{}); !errors.Is(err, errTooLarge) {
			t.Errorf("got %v", err)
		}
	}
}

func TestTextsStayAsTheyWereCopied(t *testing.T) {
	var texts Texts
	var copies []string
	text := func(n int) []byte { return bytes.Repeat([]byte{byte(n)}, n*7%5000) }
	for n := range 2000 {
		given := text(n)
		moved := texts // as the value that holds it may be
		copies, texts = append(copies, moved.Copy(given)), moved
		clear(given)
	}
	for n, got := range copies {
		if got != string(text(n)) {
			t.Fatalf("text %d has changed", n)
		}
	}
}
