package importer

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/crossfade/crossfade/events"
)

type result struct {
	events   []events.Event
	rejected []string // "line: cause"
	err      error
}

func read(input string, options Options) (r result) {
	r.err = Read(iotest.HalfReader(strings.NewReader(input)), "in", options, func(record Record) error {
		if record.Err != nil {
			r.rejected = append(r.rejected, fmt.Sprintf("%d: %v", record.Line, record.Err))
		} else {
			r.events = append(r.events, record.Event)
		}
		return nil
	})
	return r
}

func zip(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

const clean = `user_id,time,type,cost,note
007,2024-01-02T10:00:00Z,click,0.35,"é, ""x"""
u,2024-03-14T11:30:00Z,view,12,
`

func TestEveryFormGivesTheSameEvents(t *testing.T) {
	options := Options{Numbers: []string{"cost"}}
	want := read(clean, options).events
	if len(want) != 2 || want[0].UserID != "007" || want[0].Attributes.JSON() != `{"cost":0.35,"note":"é, \"x\""}` || want[1].Attributes.JSON() != `{"cost":12}` {
		t.Fatalf("got %+v", want)
	}
	const first = `{"user_id":"007","time":1704189600,"type":"click","cost":0.35,"note":"é, \"x\""}`
	const second = `{"user_id":"u","time":"2024-03-14T11:30:00Z","type":"view","cost":12}`
	delimited := func(by string) string { return strings.NewReplacer(", ", ", ", ",", by).Replace(clean) }
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(delimited("\t"))
	for name, input := range map[string]string{
		"JSON Lines":      first + "\n\n" + second,
		"array":           "\n[\n " + first + ",\n " + second + "\n]\n",
		"page":            `{"events":[` + first + "," + second + `],"next":"c"}`,
		"gzip":            zip(clean),
		"joined gzips":    zip(first+"\n") + zip(second),
		"byte order mark": "\uFEFF" + clean,
		"UTF-16 TSV":      utf16,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"semicolons":      delimited(";"),
		"sep line":        "sep=~\n" + delimited("~"),
		"padding":         delimited(", "),
		"header case":     strings.Replace(clean, "user_id,time,type", " User ID,TIME ,Type", 1),
		"title":           "[Clicks, by \"user]\n\nExported,2024-04-01,,,\n" + clean,
		"empty rows":      strings.ReplaceAll(clean, "\n", "\n,,,,\n\n"),
		"empty columns":   strings.ReplaceAll(clean, "\n", ",,\n"),
		"repeated header": strings.Replace(clean, "\nu,", "\n\uFEFFuser_id,time,type,cost,note\nu,", 1),
		"dates":           strings.NewReplacer("2024-01-02T10:00:00Z", "2024/01/02 10:00", "2024-03-14T11:30:00Z", "1710415800000").Replace(clean),
		"unquoted TSV":    strings.Replace(delimited("\t"), `"é, ""x"""`, `é, "x"`, 1),
		"attributes": "user_id,time,type,cost,attributes\n" + `007,1704189600,click,0.35,"{""note"":""é, \""x\""""}"` + "\n" +
			`u,1710415800,view,,"{""cost"": 12}"`,
	} {
		if got := read(input, options); !slices.Equal(got.events, want) || got.rejected != nil || got.err != nil {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestMapping(t *testing.T) {
	fields := events.Fields{ID: []string{"event_id"}, UserID: []string{"domain_userid", "attributes.visitor"}, Time: []string{"collector_tstamp"}}
	got := read(`,Event_ID,user_id,domain_userid,collector_tstamp,event_version,attributes
0,e,login,d ,2021-03-03 21:27:32.696,1-0-0,
1,f,,,2021-03-03,2,"{""visitor"":5}"`, Options{Fields: fields})
	var out []byte
	for _, e := range got.events {
		out = e.AppendJSON(out)
	}
	want := `{"id":"e","user_id":"d ","time":"2021-03-03T21:27:32.696Z","type":"event","event_version":1,"attributes":{"column_1":"0","event_version":"1-0-0","user_id":"login"}}` +
		`{"id":"f","user_id":"5","time":"2021-03-03T00:00:00Z","type":"event","event_version":2,"attributes":{"column_1":"1","visitor":5}}`
	if string(out) != want {
		t.Errorf("got %s and %+v", out, got)
	}
	if again := read(string(out), Options{Fields: fields}); !slices.Equal(again.events, got.events) {
		t.Errorf("the output came back as %+v", again)
	}
}

func TestDerivedIDs(t *testing.T) {
	got := read("user_id,time\nu,1700000000\nu,1700000000\n", Options{}).events
	if len(got) != 2 || got[0].ID != "539a7ce28a031f369830fd01d71910d7" || got[1].ID == got[0].ID {
		t.Fatalf("got %+v", got)
	}
	if damaged := read("user_id,time\nu,?,?\nu,1700000000\n", Options{}).events; !slices.Equal(damaged, got[1:]) {
		t.Errorf("a rejected row changed the next one to %+v", damaged)
	}
}

func TestRejectedRowSparesTheNext(t *testing.T) {
	for row, want := range map[string]string{
		"u,01/02/2024,,":                "the day or the month",
		"u,45293.5,,":                   "spreadsheet's day number",
		"u,1.70419E+12,,":               "spreadsheet has rounded",
		"9.0072E+15,1700000000,,":       "spreadsheet has rounded",
		"u,,,":                          "time is missing",
		",1700000000,,":                 "user_id is missing",
		"u,1700000000,1":                "has 3 cells and the header has 4",
		"u,1700000000,1,a,b":            "has 5 cells and the header has 4",
		`u,1700000000,"1,5",`:           `column cost: "1,5" is not a plain number`,
		`u,1700000000,"1,""a"":2",`:     "not a plain number",
		"u,1700000000,true,":            "not a plain number",
		"u,1700000000,,Z\xfcrich":       "save the file as UTF-8",
		`u,1700000000,,"a"b`:            "stray quote",
		`u,1700000000,,"{},""id"":1"`:   "follows the end",
		`u,1700000000,1,"{""cost"":2}"`: "given twice",
	} {
		got := read("Title\n\nuser_id,time,cost,attributes\n\n"+row+"\nv,1700000000,,\n", Options{Numbers: []string{"cost"}})
		if len(got.rejected) != 1 || !strings.HasPrefix(got.rejected[0], "5: ") || !strings.Contains(got.rejected[0], want) ||
			len(got.events) != 1 || got.err != nil {
			t.Errorf("%q: got %+v, want %q", row, got, want)
		}
	}
	got := read("{\"beat\":1}\n{\"user_id\":1}\n{\"user_id\":1,\"time\":1}\n{\"user_id\n{\"beat\":1}", Options{})
	if len(got.events) != 1 || len(got.rejected) != 4 || !slices.IsSorted(got.rejected) || got.err != nil {
		t.Errorf("got %+v", got)
	}
}

func TestRefusedFiles(t *testing.T) {
	const header = "user_id,time\n"
	for _, c := range []struct {
		input   string
		options Options
		want    string
	}{
		{"visitor,time\nu,1\n", Options{}, "in: found no header row with a column named user_id: list the file's own name for it in events.fields.user_id"},
		{"user_id;at\nu;1\n", Options{}, "events.fields.time"},
		{strings.Repeat("{\"h\":1}\n", 2), Options{}, "events.fields.user_id"},
		{strings.Repeat("{\"user_id\":1}\n", 2*unmappedRecords), Options{}, "none of the first 1000"},
		{clean, Options{Format: "tsv"}, "no header row"},
		{`{"user_id":1,"time":1}`, Options{Format: "csv"}, "no header row"},
		{clean, Options{Format: "xml"}, `"xml" is none of`},
		{clean, Options{Numbers: []string{"price"}}, `no column "price"`},
		{"user_id,time,a,a\n", Options{}, `columns 3 and 4 are both named "a"`},
		{"user_id,time,\xff\n", Options{}, "column 3 is not valid UTF-8"},
		{"a,1700000000\n" + header, Options{}, "line 1 looks like an event"},
		{"PK\x03\x04\x00\x00", Options{}, "binary"},
		{header + "\"u,1\nv,1\n", Options{}, "line 2: a quote is not closed"},
		{header + "\"u,1\n" + strings.Repeat("v,1\n", events.MaxRecordBytes/2), Options{}, "line 2: the record is over the limit"},
	} {
		got := read(c.input, c.options)
		wantError(t, got.err, c.want)
		if got.events != nil || got.rejected != nil {
			t.Errorf("%.40q: got %+v", c.input, got)
		}
	}
}

func TestGzipCutAnywhereIsAnErrorAndInventsNoEvent(t *testing.T) {
	for _, text := range []string{clean, "time,user_id\n1,first\n2,second\n", `{"user_id":1,"time":1}` + "\n" + `{"user_id":2,"time":1}`, `[{"user_id":1,"time":1}]`} {
		whole, zipped := read(text, Options{}).events, zip(text)
		for size := 2; size < len(zipped); size++ {
			got := read(zipped[:size], Options{})
			wantError(t, got.err, "in: the file is cut off")
			if !slices.Equal(got.events, whole[:len(got.events)]) {
				t.Fatalf("%d bytes gave %+v", size, got)
			}
		}
	}
}

func TestVisitErrorStopsReading(t *testing.T) {
	stop := errors.New("stop")
	for _, input := range []string{clean, `{}{"user_id":1,"time":1}`} {
		calls := 0
		if err := Read(strings.NewReader(input), "in", Options{}, func(Record) error { calls++; return stop }); !errors.Is(err, stop) || calls != 1 {
			t.Errorf("got %v after %d calls", err, calls)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(clean)
	f.Add("sep=;\ntitle\nUser ID; time; attributes\n\"a\nb\"; 1; {\"a\":1}\n")
	f.Add("x\n{\"user_id\":1,\"time\":1}")
	f.Fuzz(func(t *testing.T, input string) {
		got := read(input, Options{})
		var exported []byte
		for _, e := range got.events {
			exported = append(e.AppendJSON(exported), '\n')
		}
		if again := read(string(exported), Options{}); !slices.Equal(again.events, got.events) {
			t.Fatalf("%+v came back as %+v", got, again)
		}
	})
}

func BenchmarkRead(b *testing.B) {
	const rows = 10_000
	for name, input := range map[string]string{
		"jsonl": strings.Repeat(`{"id":"9f1c22b7","user_id":"u5d0c7e2","time":"2026-12-01T00:00:00.004Z","url":"https://shop.example/p/48213"}`+"\n", rows),
		"csv":   "id,user_id,time,url\n" + strings.Repeat("9f1c22b7,u5d0c7e2,2026-12-01T00:00:00.004Z,https://shop.example/p/48213\n", rows),
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := Read(strings.NewReader(input), "in", Options{}, func(r Record) error { return r.Err }); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.N)*rows/b.Elapsed().Seconds(), "rows/s")
		})
	}
}
