package cassandra

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// TestEveryFormOfRequestStoresItsRows also checks that each row keeps its own TTL.
func TestEveryFormOfRequestStoresItsRows(t *testing.T) {
	s := sharedStore(t)
	session, now := sessionOf(t, s), time.Now()
	for name, c := range map[string]struct {
		rows, users, listedRows int
		apart, retention        time.Duration
		form                    string
	}{
		"one partition":             {rows: 40, users: 1, listedRows: 40, form: "key IN ?"},
		"one partition and one TTL": {rows: 40, users: 1, listedRows: 40, retention: 9 * day, form: "key IN ?"},
		"several TTLs":              {rows: 8, users: 1, listedRows: 40, apart: day, retention: 9 * day, form: "BEGIN"},
		"several partitions":        {rows: 8, users: 2, listedRows: 40, form: "BEGIN"},
		"past the guardrail":        {rows: 40, users: 1, listedRows: 39},
	} {
		t.Run(name, func(t *testing.T) {
			var list []events.Event
			prefix := testenv.Name()
			for i := range c.rows {
				list = append(list, repotest.Event(fmt.Sprint(prefix, i%c.users), fmt.Sprint(i), 0, `{"n":%d}`, i))
				list[i].Time = now.Add(-time.Duration(i) * c.apart)
			}
			batch := repotest.Batch(list...)
			batch.Retention = c.retention
			p := planned(s, batch, now.Unix())
			r := newRequest(p, p.writes, c.listedRows)
			if !strings.Contains(r.whole, c.form) || (c.form == "") != (r.whole == "") {
				t.Errorf("the request is %q, want %q in it", r.whole, c.form)
			}
			must(t, r.execute(t.Context(), session, session.Query("").GetConsistency(), s.nextTimestamp()))
			for i, entry := range batch.Entries {
				slice, err := s.Read(t.Context(), entry.Partition, driver.Only(entry.Key))
				must(t, err)
				if len(slice.Rows) != 1 || slice.Rows[0] != *entry.Row {
					t.Fatalf("row %d reads as %+v", i, slice.Rows)
				}
				var ttl int32
				must(t, session.Query("SELECT TTL(body) FROM events WHERE partition=? AND key>=? AND key<?", entry.Partition.Value,
					appendKey(nil, entry.Partition, entry.Key), appendKey(nil, entry.Partition, entry.Key.Next())).Scan(&ttl))
				if want := entryTTL(now.Unix(), entry.Key.Time, c.retention); ttl > want || ttl < want-3600 {
					t.Errorf("row %d has a TTL of %d, want %d", i, ttl, want)
				}
			}
		})
	}
	if session.listedRows < 1000 {
		t.Errorf("a stock node is taken to allow only %d values in an IN", session.listedRows)
	}
}

// TestPartitionsWithOneTokenAreNotTakenForOne matters because only a batch on one partition may pass the limit.
func TestPartitionsWithOneTokenAreNotTakenForOne(t *testing.T) {
	p := new(plan)
	for i := range 200 {
		p.add(eventsTable.put, []byte{byte(i % 2)}, 100, nil, nil)
		p.writes[i].token = 7
	}
	for _, b := range p.pack(defaultBatchBytes, func([]byte, int64) uint32 { return 0 }) {
		if b.size > defaultBatchBytes {
			t.Fatalf("a batch on two partitions has %d bytes", b.size)
		}
	}
}
