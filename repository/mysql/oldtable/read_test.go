package oldtable

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
)

func TestCollationsMergeNothing(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec(`CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, u VARCHAR(9) CHARSET latin1 COLLATE latin1_german1_ci, at DATE DEFAULT '2025-01-02', n INT DEFAULT 17, KEY (u), KEY (n));
			INSERT INTO t (u) VALUES ('Bob'),('bob'),('bob '),('böb'),('b?b'),('a'),('B'),('c')`)
		table := f.table(Mapping{}, "n")
		scanned := f.scan(table, 2)
		f.agree(table, scanned)
		if len(partitions(table, scanned)) != 8+1 {
			f.Errorf("got %v", partitions(table, scanned))
		}
		for _, partition := range []driver.Partition{
			driver.History("BOB"), driver.History("b😀b"), driver.History("b"), {Index: "unknown", Value: "17"},
			driver.Lookup("n", "17abc"), driver.Lookup("n", "017"), driver.Lookup("n", "17.0"), driver.Lookup("n", " 17"),
		} {
			if got := f.read(table, partition, driver.Everything(9)); got != nil {
				f.Errorf("%q gave %v", partition, got)
			}
		}
	})
}

func TestPagingReadEqualsFilteringScan(t *testing.T) {
	const seed = 5
	spring, autumn := time.Date(2025, 3, 30, 1, 0, 0, 0, time.UTC), time.Date(2025, 10, 26, 1, 0, 0, 0, time.UTC)
	onEachServer(t, func(f *fixture) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(choices ...any) any { return choices[random.IntN(len(choices))] }
		long := strings.Repeat("é", 150)
		for i, timeType := range []string{"DATETIME(3)", "DATETIME", "TIMESTAMP(6) NULL", "DATE", "BIGINT", "DECIMAL(20,3)", "VARCHAR(40)"} {
			name := fmt.Sprint("t", i)
			f.exec("CREATE TABLE " + name + " (k INT PRIMARY KEY, u VARCHAR(9), at " + timeType + ", no VARCHAR(9), kind VARCHAR(9), v VARCHAR(200), doc JSON, `doc.a` INT," +
				pick("KEY (u,at), KEY (v,at)", "KEY (u), KEY (no)", "KEY (at)").(string) + ") CHARSET utf8mb4")
			var args []any
			const rows = 80
			for k := range rows {
				at := pick(spring, autumn).(time.Time).Add(time.Duration(random.IntN(12))*15*time.Minute + pick(time.Duration(0), time.Millisecond).(time.Duration))
				stored := pick(at.Format("2006-01-02 15:04:05.000"), at.Format(time.DateTime), at.Format(time.DateTime), "2025-04-00")
				if strings.HasPrefix(timeType, "B") || strings.HasPrefix(timeType, "DEC") {
					stored = pick(at.Unix(), at.UnixMilli(), at.UnixMicro(), -at.Unix(), nil)
				} else if strings.HasPrefix(timeType, "V") {
					stored = pick(stored, at.Format(time.RFC3339), at.Unix())
				}
				args = append(args, k*7, pick("bob", "bob", "Bob", "bob "), stored, pick("1", "1", "a", "A", "", nil), pick("click", "Click", "event", "", nil),
					pick("x", "X", long+"a", long+"b", nil), pick(`{"a":17}`, `{"a":"17"}`, `{"a":1.7e1,"b":{"c":true}}`, `{"\u0061":"\ud83d\ude00"}`,
						`{"b.c":"true","a":[17]}`, `{"a":"`+long+`"}`, `{"a":"a\/b","é":0.10}`, nil), pick(17, 18, nil, nil))
			}
			f.exec("INSERT INTO "+name+" VALUES (?,?,?,?,?,?,?,?)"+strings.Repeat(",(?,?,?,?,?,?,?,?)", rows-1), args...)
			mapping := Mapping{Name: name, Timezone: "Europe/Paris", Type: "kind", Rename: map[string]string{"v": "value"}, Where: "k%5>0"}
			if i%2 == 1 { // rows then share ids, and some are alike in every way
				mapping.ID, mapping.Exclude = "no", []string{"k"}
			}
			table := f.table(mapping, "value", "v", "doc.a", "doc.b.c", "doc.é", "id", "user_id", "type")
			all := partitions(table, f.scan(table, 3))
			if len(all) < 15 {
				f.Fatalf("%s: only %d partitions", timeType, len(all))
			}
			for _, partition := range slices.SortedFunc(maps.Keys(all), func(a, b driver.Partition) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) }) {
				held := all[partition]
				edge := func() events.Key {
					key := held[random.IntN(len(held))].Key
					return pick(key, key.Next(), key.Floor(), events.Key{Time: key.Time}, events.Key{Time: key.Time + 1}).(events.Key)
				}
				everything := driver.Everything(1 + random.IntN(6))
				for _, r := range []driver.Range{everything, {From: edge(), Before: edge(), Limit: 2}, {From: everything.From, Before: edge(), Limit: 9}} {
					want := slices.DeleteFunc(slices.Clone(held), func(row driver.Row) bool { return !r.Contains(row.Key) })
					if got := f.read(table, partition, r); !slices.Equal(got, want) {
						f.Fatalf("seed %d, %s, %q, %+v:\n got %v\nwant %v", seed, timeType, partition, r, got, want)
					}
				}
			}
		}
	})
}

func TestManyRowsAtOneTime(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t (id INT PRIMARY KEY, " + anyRow + ", KEY (u,at)); INSERT INTO t (id) SELECT i FROM " + numbers(3000))
		table := f.table(Mapping{})
		bob := driver.History("bob")
		if got := f.read(table, bob, driver.Everything(700)); len(got) != 3000 || !slices.Equal(got, partitions(table, f.scan(table, 1))[bob]) {
			f.Errorf("%d rows, or in another order", len(got))
		}
	})
}

const busyUser = `CREATE TABLE t (id INT PRIMARY KEY, u VARCHAR(9) CHARSET latin1, at DATETIME, unix BIGINT, n INT, KEY (at), KEY (u), KEY (u,at), KEY (u,unix), KEY (n,at));
	INSERT INTO t SELECT i, IF(i=7,'rare','bob'), FROM_UNIXTIME(1700000000+i), 1700000000000+i*1000, i%2 FROM `

func TestReadsFollowIndexes(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec(busyUser + numbers(20_000))
		for _, mapping := range []Mapping{{Timezone: "Asia/Tokyo"}, {Time: "unix"}} {
			table := f.table(mapping, "n", "id")
			bob := driver.History("bob")
			middle := f.read(table, driver.Lookup("id", "10000"), driver.Everything(1))[0].Key
			late := driver.Range{From: driver.Everything(0).From, Before: middle, Limit: 20}
			reads := map[driver.Partition][]driver.Range{
				bob: {driver.Everything(20), late, driver.Only(middle)}, driver.History("rare"): {driver.Everything(20)},
				driver.Lookup("id", "10000"): {driver.Everything(20)},
			}
			if mapping.Time == "" {
				reads[driver.Lookup("n", "1")] = []driver.Range{late}
			}
			for partition, ranges := range reads {
				for _, r := range ranges {
					var slice driver.Slice
					examined := f.rowsExamined(func() { slice = must[driver.Slice](f)(table.Read(f.Context(), partition, r)) })
					if examined > 400 || len(slice.Rows) == 0 {
						f.Errorf("%v, %q, %+v: examined %d rows to return %d", mapping, partition, r, examined, len(slice.Rows))
					}
				}
			}
		}

		f.exec("CREATE TABLE bare (id INT PRIMARY KEY, " + anyRow + "); INSERT INTO bare (id) SELECT i FROM " + numbers(2000))
		table := f.table(Mapping{Name: "bare"})
		entry := f.scan(table, 1).Entries[1000]
		if examined := f.rowsExamined(func() { f.read(table, entry.Partition, driver.Only(entry.Key)) }); examined > 100 {
			f.Errorf("reading one key examined %d rows", examined)
		}
	})
}

func TestHolds(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t (k INT PRIMARY KEY, once CHAR(1) UNIQUE, again CHAR(1), n INT, " + anyRow + ")")
		for change, want := range map[string][3]bool{
			"UPDATE t SET n=2":                 {true, true, true},
			"UPDATE t SET at=NULL":             {true, true, false},
			"UPDATE t SET u='Bob'":             {true, false, false},
			"UPDATE t SET once='A', again='A'": {true, false, false},
			"DELETE FROM t":                    {false, false, false},
		} {
			for i, id := range []string{"", "once", "again"} {
				f.exec("REPLACE INTO t (k,once,again,n) VALUES (1,'a','a',1)")
				table := f.table(Mapping{ID: id, Where: "n=1"})
				copied := f.scan(table, 1).Entries[0].Key
				f.exec(change)
				if f.holds(table, copied) != want[i] {
					f.Errorf("id %q, after %s: want %v", id, change, want[i])
				}
			}
		}
	})
}

func BenchmarkReadBusyUser(b *testing.B) {
	f := newFixture(b, testenv.MySQL(b)[0])
	f.exec(strings.Replace(busyUser, "KEY (at), KEY (u), KEY (u,at), KEY (u,unix), KEY (n,at)", "KEY (u,at)", 1) + numbers(1_000_000))
	table, r := f.table(Mapping{}), driver.Everything(100)
	r.Before.Time = 1_700_500_000e6
	for b.Loop() {
		must[driver.Slice](f)(table.Read(b.Context(), driver.History("bob"), r))
	}
}

func TestHoldsAnswersForManyCopiesAtOnce(t *testing.T) {
	onEachServer(t, func(f *fixture) {
		f.exec("CREATE TABLE t (k INT PRIMARY KEY, name VARCHAR(8) UNIQUE, n INT, " + anyRow + ")")
		for _, id := range []string{"", "name"} {
			f.exec("REPLACE INTO t (k,name,n) SELECT n, CONCAT('r', n), n % 3 FROM " + testenv.Numbers(3*keysPerQuery))
			table := f.table(Mapping{ID: id, Where: "n < 9"})
			var copies []events.Key
			for _, entry := range f.scan(table, 1).Entries {
				copies = append(copies, entry.Key)
			}
			f.exec("DELETE FROM t WHERE n = 0")
			f.exec("UPDATE t SET n = 9 WHERE n = 1")
			unchanged, leftOut := 0, 0
			for key, row := range must[map[events.Key]*driver.Row](f)(table.Holds(f.Context(), copies)) {
				if row == nil {
					leftOut++
				} else if row.Key == key {
					unchanged++
				}
			}
			if unchanged != keysPerQuery || leftOut != keysPerQuery {
				f.Errorf("id %q: %d rows are unchanged, and %d left out", id, unchanged, leftOut)
			}
		}
	})
}
