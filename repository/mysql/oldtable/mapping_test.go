package oldtable

import (
	"reflect"
	"testing"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/google/go-cmp/cmp"

	"github.com/crossfade/crossfade/repository/driver"
)

func TestDefinition(t *testing.T) {
	m := Mapping{Name: "Clicks", UserID: "Visitor", Time: "at", Columns: []string{"b", "A"}, Rename: map[string]string{"b": "Y", "A": "x"}, Where: "a > 0 ", Follow: "id"}
	const want = `"Clicks" user_id="visitor" time="at" type_value="event" timezone="UTC" columns="a","b" rename="` + "`a` as x\",\"`b` as Y" + `" where="a > 0"`
	if got := m.Definition(); got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
	for field := range reflect.TypeFor[Mapping]().Fields() {
		other := m
		switch setting := reflect.ValueOf(&other).Elem().FieldByIndex(field.Index).Addr().Interface().(type) {
		case *string:
			*setting = "other"
		case *[]string:
			*setting = []string{"other"}
		case *map[string]string:
			*setting = nil
		case *time.Duration:
			*setting = time.Hour
		case *bool:
			*setting = true
		}
		if same := other.Definition() == want; same != (field.Name == "Follow" || field.Name == "PurgedAfter" || field.Name == "AppendOnly") {
			t.Errorf("with another %s: %s", field.Name, other.Definition())
		}
	}
}

func TestMappings(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t (K INT PRIMARY KEY, no INT, kind TEXT, `é\"` INT, " + anyRow + "); INSERT INTO t (k,no,kind,`é\"`) VALUES (1,77,'buy',5),(2,NULL,NULL,NULL)")
		const rest = `"user_id":"bob","time":"2025-01-02T10:00:00Z",`
		for _, c := range []struct {
			mapping Mapping
			want    string
		}{
			{Mapping{Where: "k=1"}, `{"id":"east/t/1",` + rest + `"type":"event","event_version":1,"attributes":{"K":1,"kind":"buy","no":77,"é\"":5}}`},
			{Mapping{Where: "k=1", ID: "NO", Type: "kind", Exclude: []string{"k"}}, `{"id":"77",` + rest + `"type":"buy","event_version":1,"attributes":{"é\"":5}}`},
			{Mapping{Where: "k=2", ID: "no", Type: "kind", Exclude: []string{"k"}}, `{"id":"east/t/2",` + rest + `"type":"event","event_version":1,"attributes":{}}`},
			{
				Mapping{Where: "kind<>'?'", TypeValue: "click", Columns: []string{"no", "u"}, Rename: map[string]string{"no": "u", "u": "no"}},
				`{"id":"east/t/1",` + rest + `"type":"click","event_version":1,"attributes":{"no":"bob","u":77}}`,
			},
		} {
			table := f.table(c.mapping)
			scanned := f.scan(table, 1)
			event := scanned.Entries[0].Event()
			if got := string(event.AppendJSON(nil)); got != c.want || len(scanned.Entries) != 1 {
				f.Errorf("%s:\n got %s\nwant %s", table.mapping.Definition(), got, c.want)
			}
			f.agree(table, scanned)
		}
	})
}

func TestMistakesNameTheirSetting(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t (id INT PRIMARY KEY, doc JSON, y YEAR, " + anyRow + "); CREATE TABLE heap (n INT UNIQUE, " + anyRow + "); CREATE VIEW v AS SELECT * FROM t")
		for want, mapping := range map[string]Mapping{
			`old table east/nope: name: the database has no table "nope"`:  {Name: "nope"},
			`user_id: the table has no column "x", only id, doc, y, u, at`: {UserID: "x"},
			"time: the table has no": {Time: "x"}, "type: the table has no": {Type: "x"}, " id: the table has no": {ID: "x"},
			"columns: the table has no": {Columns: []string{"x"}}, "exclude: the table has no": {Exclude: []string{"x"}},
			"rename: the table has no": {Rename: map[string]string{"x": "y"}}, "follow: the table has no": {Follow: "x"},
			"rename: column u is not an attribute":     {Rename: map[string]string{"u": "x"}},
			"rename: columns doc and y would both be":  {Rename: map[string]string{"doc": "y"}},
			"user_id: column doc holds JSON":           {UserID: "doc"},
			"time: column y is a year":                 {Time: "y"},
			"where: Error 1054":                        {Where: "x=1"},
			"where: Error 1064":                        {Where: "id=="},
			"no primary key, and no unique key of NOT": {Name: "heap"},
		} {
			_, err := f.table(mapping).Read(f.Context(), driver.History("bob"), driver.Everything(1))
			f.refuses(err, want)
		}
		_, err := f.table(Mapping{Name: "v"}).Describe(f.Context())
		f.refuses(err, `name: "v" is a view`)

		f.reader = f.open(func(c *mysqldriver.Config) { c.Params["time_zone"] = "'+02:00'" })
		_, err = f.table(Mapping{}).Describe(f.Context())
		f.refuses(err, "time_zone='+00:00'")
	})
}

func TestAnAlteredTableIsSeenAtOnce(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		table := f.table(Mapping{})
		_, err := table.Describe(f.Context())
		f.refuses(err, "no table")
		for _, step := range [][2]string{
			{"CREATE TABLE t (id INT PRIMARY KEY, " + anyRow + ", KEY k (u)); INSERT INTO t (id) VALUES (1)", `{"id":1}`},
			{"ALTER TABLE t ADD n INT DEFAULT 5", `{"id":1,"n":5}`},
			{"ALTER TABLE t MODIFY n CHAR(9); UPDATE t SET n='a'", `{"id":1,"n":"a"}`},
			{"ALTER TABLE t DROP n, DROP KEY k", `{"id":1}`},
		} {
			f.exec(step[0])
			if got := f.read(table, driver.History("bob"), driver.Everything(1))[0].Attributes.JSON(); got != step[1] {
				f.Errorf("after %s: %s", step[0], got)
			}
		}
	})
}

func TestDescribeAndSample(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec(`CREATE TABLE t (id SERIAL, u CHAR(3) COLLATE latin1_bin, at DATE NOT NULL, KEY history (u,at));
			INSERT INTO t (u,at) VALUES ('a',NOW()),('b',NOW()),(NULL,NOW())`)
		want := Description{
			Columns: []Column{{Name: "id", AutoIncrement: true}, {Name: "u", Type: "char(3)", Collation: "latin1_bin", Nullable: true}, {Name: "at", Type: "date"}},
			Indexes: []Index{{"id", []string{"id"}, true}, {"history", []string{"u", "at"}, false}}, Key: []string{"id"}, Follow: "id",
		}
		same := func(got Description, err error) {
			f.check(err)
			want.Columns[0].Type, want.Rows, want.Bytes = got.Columns[0].Type, got.Rows, max(1, got.Bytes)
			if diff := cmp.Diff(want, got); diff != "" {
				f.Error(diff)
			}
		}
		same(Inspect(f.Context(), f.reader, "t"))
		table := f.table(Mapping{Rename: map[string]string{"id": "row"}})
		want.Columns[0].Attribute = "row"
		same(table.Describe(f.Context()))
		if page := must[driver.ScanPage](f)(table.Sample(f.Context(), 2)); len(page.Rejected) != 1 || cmp.Diff(ids(page), []string{"east/t/2"}) != "" {
			f.Errorf("sampled %+v", page)
		}
	})
}
