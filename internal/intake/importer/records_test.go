package importer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/crossfade/crossfade/events"
)

// split returns each record as "line:text".
func split(r io.Reader) (records []string, err error) {
	err = Records(r, func(line int64, data []byte, err error) error {
		if err != nil {
			data = []byte("too large")
		}
		records = append(records, fmt.Sprintf("%d:%.40s", line, data))
		return nil
	})
	return records, err
}

func TestRecords(t *testing.T) {
	huge := `{"a":"` + strings.Repeat("x", events.MaxRecordBytes) + `"}`
	half := `{"a":"` + strings.Repeat("x", events.MaxRecordBytes/2) + `"}`
	for _, c := range []struct {
		name, input string
		want        []string
		wantErr     string
	}{
		{"nothing", " \n", nil, ""},
		{"lines", "\uFEFF{\"a\":1}\r\n\r\n{\"b\":\"}\\\"\"}", []string{`1:{"a":1}`, `3:{"b":"}\""}`}, ""},
		{"UTF-16", "\xff\xfe{\x00}\x00", []string{`1:{}`}, ""},
		{"one line", `{"a":1}{"b":2}, {}`, []string{`1:{"a":1}`, `1:{"b":2}`, `1:{}`}, ""},
		{"pretty", "{\n\"a\":[\n{}\n]\n}\n{\n}", []string{"1:{\n\"a\":[\n{}\n]\n}", "6:{\n}"}, ""},
		{"array", "[\n {\"a\":[1,2]},\n 7, \"],\",\n]\n[{}]", []string{`2:{"a":[1,2]}`, `3:7`, `3:"],"`, `5:{}`}, ""},
		{"pages", `{"events":[{"a":1},{}],"next":"x"}` + "\n" + `{ "next":null, "events": [{}] }{"events":[]}`, []string{`1:{"a":1}`, `1:{}`, `2:{}`}, ""},
		{"an attribute named events", `{"events":[{}],"user_id":"u"}`, []string{`1:{"events":[{}],"user_id":"u"}`}, ""},
		{"cut after a comma", "{\"a\":1,\n{}\n{}", []string{`1:{"a":1,`, `2:{}`, `3:{}`}, ""},
		{"cut after a colon", "{\"a\":\n {}\n {}", []string{`1:{"a":`, `2:{}`, `3:{}`}, ""},
		{"cut in a string", "{\"a\":\"x\n{}", []string{`1:{"a":"x`, `2:{}`}, ""},
		{"cut and closed by junk", "{\"a\":1,\n{}\nx}", []string{`1:{"a":1,`, `2:{}`, `3:x}`}, ""},
		{"junk lines", "x\n\"y\"\n[INFO z\n{}", []string{`1:x`, `2:"y"`, `3:[INFO z`, `4:{}`}, ""},
		{"a brace too many", `{"a":{}},"b":1}` + "\n{}", []string{`1:{"a":{}},"b":1}`, `2:{}`}, ""},
		{"bad pretty object", "{\n \"a\": [\n  {}\n  {}\n ]\n}\n{}", []string{"1:{\n \"a\": [\n  {}\n  {}\n ]\n}", `7:{}`}, ""},
		{"huge line", huge + "\n{}", []string{"1:too large", "2:{}"}, ""},
		{"huge item", "[" + huge + ",{}]", []string{"1:too large", "1:{}"}, ""},
		{"huge page", `{"events":[` + half + "," + half + `],"next":""}`, []string{"1:" + half[:40], "1:" + half[:40]}, ""},
		{"array cut in an item", "[{},\n{\"a\"", []string{"1:{}"}, "line 2: the array is cut off"},
		{"array cut between items", "[{},", []string{"1:{}"}, "no closing bracket"},
		{"open string in an array", "[{\"a\n\"},{}]", nil, "never closed"},
	} {
		t.Run(c.name, func(t *testing.T) {
			got, err := split(iotest.HalfReader(strings.NewReader(c.input)))
			if !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
			wantError(t, err, c.wantErr)
		})
	}
}

// wantError expects no error if part is empty.
func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if (err == nil) != (part == "") || err != nil && !strings.Contains(err.Error(), part) {
		t.Fatalf("got the error %v, want %q", err, part)
	}
}

func TestRecordsPassesErrorsOn(t *testing.T) {
	broken := errors.New("broken")
	for _, input := range []string{"{}\n", "{}\n{\"a\"", "[{},", "[{},{"} {
		got, err := split(io.MultiReader(strings.NewReader(input), iotest.ErrReader(broken)))
		if !errors.Is(err, broken) || len(got) != 1 {
			t.Errorf("reading %q gave %q, %v", input, got, err)
		}
		if err := Records(strings.NewReader(input), func(int64, []byte, error) error { return broken }); !errors.Is(err, broken) {
			t.Errorf("visiting %q gave %v", input, err)
		}
	}
}

func TestCuttingOneLineAnywhereSparesTheOthers(t *testing.T) {
	const record = `{"a":[{"b":"x\"y"},[1]],"c":{"d":null}}`
	for size := 1; size < len(record); size++ {
		got, err := split(strings.NewReader(record[:size] + "\n" + record + "\n" + record))
		if want := []string{"1:" + record[:size], "2:" + record, "3:" + record}; err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q, %v", got, err)
		}
	}
}

func FuzzRecords(f *testing.F) {
	f.Add("[{\"a\":[1,\"]\"]},\n2]")
	f.Add("{\"events\":[{}],\"next\":\"x\"}\n{\"a\":\n{}")
	f.Fuzz(func(t *testing.T, input string) {
		got, err := split(strings.NewReader(input))
		var items []json.RawMessage
		if json.Unmarshal([]byte(input), &items) == nil && items != nil && (err != nil || len(got) != len(items)) {
			t.Fatalf("an array of %d gave %q, %v", len(items), got, err)
		}
	})
}
