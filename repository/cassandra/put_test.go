package cassandra

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gocql/gocql"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// clicks returns events of about 300 bytes: five to a user, a unique click, and 1,000 campaigns of which a few are busy.
func clicks(seed uint64, count int) driver.Batch {
	random := rand.New(rand.NewPCG(seed, 0))
	campaigns := rand.NewZipf(random, 1.2, 5, 999)
	list := make([]events.Event, count)
	for i := range list {
		list[i] = repotest.Event(fmt.Sprintf("u%016x", seed<<32|random.Uint64N(uint64(count/5+1))), fmt.Sprintf("%024x", random.Uint64()),
			time.Duration(i)*10*time.Millisecond,
			`{"click":"%024x","campaign":%d,"device":"mobile","cost":0.35,"keyword":"cheap flights","country":"US",`+
				`"url":"https://shop.example/p/%d?utm_source=search&utm_medium=cpc"}`, random.Uint64(), campaigns.Uint64(), random.IntN(100_000))
	}
	return repotest.Batch(list...)
}

func planned(s *Store, batch driver.Batch, now int64) *plan {
	return newPutting(s, batch).next(len(batch.Entries), now)
}

func padded(user, id string, size int) events.Event {
	return repotest.Event(user, id, 0, `{"click":%q,"campaign":%[1]q,"fill":%q}`, user, strings.Repeat("x", size))
}

func TestTokenIsTheServers(t *testing.T) {
	session, random := sessionOf(t, sharedStore(t)), rand.NewChaCha8([32]byte{})
	for size := 1; size <= 70; size++ {
		key := make([]byte, size)
		_, _ = random.Read(key)
		must(t, session.Query(listBucket.text, 0, key, 0, 1, 60).Exec())
		var want int64
		must(t, session.Query("SELECT token(partition) FROM buckets WHERE partition=?", key).Scan(&want))
		if got := token(key); got != want {
			t.Errorf("the token of %x is %d, want %d", key, got, want)
		}
	}
}

func TestPackKeepsReplicaSetsApartAndFillsBatches(t *testing.T) {
	s := open(t, Options{Hosts: []string{"unused.invalid"}, Keyspace: "k", Buckets: map[string]time.Duration{"campaign": day}})
	p := planned(s, clicks(1, 5000), 0)
	table := func(w write) string { return p.statements[w.statement].text }
	set := func(_ []byte, token int64) uint32 { return uint32(uint64(token)>>58%3) << 28 }
	packed, underfilled := map[uint32]bool{}, 0
	for _, b := range p.pack(defaultBatchBytes, set) {
		first, mixed := b.writes[0], false
		for i, w := range b.writes {
			if packed[w.start] || table(w) != table(first) || set(nil, w.token) != set(nil, first.token) || (i > 0 && w.token < b.writes[i-1].token) {
				t.Fatalf("a write to %s %x is repeated, misplaced or out of order", table(w), p.partition(&w))
			}
			packed[w.start], mixed = true, mixed || !bytes.Equal(p.partition(&w), p.partition(&first))
		}
		if b.size > partitionBatchBytes || (mixed && b.size > defaultBatchBytes) {
			t.Fatalf("a batch of %d bytes", b.size)
		}
		if mixed && b.size < defaultBatchBytes*9/10 {
			underfilled++
		}
	}
	if len(packed) != len(p.writes) || underfilled > 9 { // the last one of each table and set
		t.Errorf("%d of %d writes were packed, and %d batches are not full", len(packed), len(p.writes), underfilled)
	}
	if one := planned(s, clicks(1, 1), 0).pack(defaultBatchBytes, set); len(one) != 1 {
		t.Errorf("one event takes %d requests", len(one))
	}
}

// sizeWarnings sends the batches of a Put one by one, and counts those that the server finds too big.
func sizeWarnings(t *testing.T, s *Store, put driver.Batch, limit int) (count int) {
	session := sessionOf(t, s)
	p := planned(s, put, time.Now().Unix())
	for _, b := range p.pack(limit, session.router.ring().replicaSet) {
		// Only a query shows its warnings.
		statement, args := "BEGIN UNLOGGED BATCH ", []any{}
		for _, w := range newRequest(p, b.writes, 0).entries {
			statement, args = statement+w.Stmt+"; ", append(args, w.Args...)
		}
		results := session.Query(statement+"APPLY BATCH", args...).Iter()
		if slices.ContainsFunc(results.Warnings(), func(w string) bool { return strings.Contains(w, "exceeding specified threshold") }) {
			count++
		}
		must(t, results.Close())
	}
	return count
}

func TestBatchesAreMeasuredAsTheServerDoes(t *testing.T) {
	s := sharedStore(t)
	limit := sessionOf(t, s).batchBytes
	for _, retention := range []time.Duration{0, 400 * day} {
		filled := func(size int) driver.Batch {
			put := repotest.Batch(repotest.Event("size-a", "e", 0, `{}`), repotest.Event("size-b", "e", 0, `{"fill":%q}`, strings.Repeat("x", size)))
			put.Retention = retention
			return put
		}
		whole, _ := packWhole(planned(s, filled(1000), time.Now().Unix()).writes, 1<<30)
		full := 1000 + limit - whole.size
		if limit <= maxPagedBytes && (sizeWarnings(t, s, filled(full), limit) != 0 || sizeWarnings(t, s, filled(full+1), limit+1) != 1) {
			t.Errorf("with retention %s, the server does not start to warn one byte above %d", retention, limit)
		}
	}

	put := clicks(2, 300)
	put.Retention = 400 * day
	if count := sizeWarnings(t, s, put, limit); count > 0 {
		t.Errorf("%d batches were too big", count)
	}
}

func TestNoBatchIsTooLarge(t *testing.T) {
	s, name := sharedStore(t), testenv.Name()
	list := []events.Event{padded(name, "big", 500<<10)}
	for i := range maxBytesInFlight/(3*900<<10) + 1 {
		list = append(list, padded(fmt.Sprint(name, "-huge-", i), "e", 900<<10))
	}
	for i := range 60 {
		list = append(list, padded(fmt.Sprint(name, i), "e", 1<<10))
	}
	batch := repotest.Batch(list...)
	must(t, s.Put(t.Context(), batch))
	for _, entry := range batch.Entries {
		if got := read(t, s, entry.Partition, 2).Rows; len(got) != 1 || got[0] != *entry.Row {
			t.Fatalf("%+v holds %d rows, or an altered one", entry.Partition, len(got))
		}
	}
}

func TestAPutTakesAsManyPlansAsItNeeds(t *testing.T) {
	s := open(t, Options{Hosts: []string{"unused.invalid"}, Keyspace: "k"})
	batch := repotest.Batch(padded("u", "e", 1))
	batch.Entries = slices.Repeat(batch.Entries, planWrites/2)
	all, plans, writes := len(batch.Entries), 0, 0
	for w := newPutting(s, batch); !w.done(); plans++ {
		writes += len(w.next(all, 0).writes)
	}
	if plans < 2 || writes != all {
		t.Errorf("%d plans hold %d of %d entries", plans, writes, all)
	}
}

type traceID []byte

func (id *traceID) Trace(b []byte) { *id = b }

func TestPutsLeaveNoTombstones(t *testing.T) {
	s, user := sharedStore(t), testenv.Name()
	session := sessionOf(t, s)
	batch := repotest.Batch(repotest.Event(user, "bare", 0, `{}`), padded(user, "large", 2*maxPagedBytes))
	must(t, s.Put(t.Context(), batch))
	batch.Retention = 3000 * day
	must(t, s.Put(t.Context(), batch))

	var id traceID
	must(t, session.Query("SELECT * FROM events WHERE partition=?", user).Trace(&id).Exec())
	testenv.AwaitNoError(t, func() error {
		var activity string
		steps := session.Query("SELECT activity FROM system_traces.events WHERE session_id=?", []byte(id)).Consistency(gocql.One).Iter()
		for steps.Scan(&activity) {
			if strings.Contains(activity, "tombstone cells") {
				if !strings.Contains(activity, "2 live rows and 0 tombstone cells") {
					t.Error(activity)
				}
				return nil
			}
		}
		return fmt.Errorf("the trace has no count of tombstones (%w)", steps.Close())
	})
}

func TestTTLs(t *testing.T) {
	s, now := sharedStore(t), time.Now()
	session := sessionOf(t, s)
	for name, c := range map[string]struct {
		time            time.Time
		retention, want time.Duration
	}{
		"no retention":   {now, 0, 0},
		"a new event":    {now, 30 * day, 30*day + time.Hour},
		"an older event": {now.Add(-10 * day), 30 * day, 20*day + time.Hour},
		"just expiring":  {now.Add(-30*day - time.Hour), 30 * day, time.Hour},
		"long expired":   {events.MinTime, day, time.Hour},
		"in 2080":        {time.Date(2080, 1, 1, 0, 0, 0, 0, time.UTC), day, 0},
		"for 30 years":   {now, 30 * 365 * day, 0},
	} {
		event := padded(testenv.Name(), "e", 1)
		event.Time = c.time
		batch := repotest.Batch(event)
		batch.Retention = c.retention
		must(t, s.Put(t.Context(), batch))
		for _, entry := range batch.Entries {
			var seconds int
			must(t, session.Query("SELECT TTL(body) FROM "+tableOf(entry.Partition).name+" WHERE partition=?",
				appendPlace(nil, entry, s.widthOf(entry.Partition))).Scan(&seconds))
			got := time.Duration(seconds) * time.Second
			if (got == 0) != (c.want == 0) || got > c.want+time.Second || got < c.want-time.Since(now)-2*time.Second {
				t.Errorf("%s: %+v has a TTL of %s, want %s", name, entry.Partition, got, c.want)
			}
			if len(read(t, s, entry.Partition, 2).Rows) != 1 {
				t.Errorf("%s: %+v does not hold the row", name, entry.Partition)
			}
		}
	}
}

func TestRepairOutranksEveryDamagedDuplicate(t *testing.T) {
	s, user := sharedStore(t), testenv.Name()
	older, right := repotest.Event(user, "a", 0, `{}`), repotest.Batch(repotest.Event(user, "b", 0, `{"n":5}`))
	must(t, s.Put(t.Context(), repotest.Batch(older)))
	for _, text := range []string{`{"n":1}`, `{"n":7}`, `{"n":8}`, `{"n":9}`, strings.Repeat("x", maxShortBytes), strings.Repeat("x", maxPagedBytes), `{"n":5}`} {
		row := *right.Entries[0].Row
		row.Attributes = events.StoredAttributes(text)
		must(t, s.Put(t.Context(), driver.Batch{Entries: []driver.Entry{{Partition: driver.History(user), Row: &row}}}))
	}
	if got := read(t, s, driver.History(user), 1); len(got.Rows) != 1 || got.Rows[0] != *right.Entries[0].Row || !got.More {
		t.Errorf("the newest row reads as %+v", got)
	}
	// A scan of just this user's token, in pages of one row.
	at, session := token([]byte(user)), sessionOf(t, s)
	for state := []byte(nil); ; {
		scan, results := scanning{rowReader: rowReader{session: session, table: eventsTable}, store: s}, session.scanPage(t.Context(), eventsTable, region{After: at - 1, Through: at, Keys: allKeys, State: state}, 1)
		must(t, scan.take(results))
		entries, err := scan.entries(t.Context())
		must(t, err)
		if len(entries) > 0 && !entries[0].Intact() {
			t.Errorf("a scan meets %+v", *entries[0].Row)
		}
		state = results.PageState()
		if len(state) == 0 {
			break
		}
	}
	must(t, s.Delete(t.Context(), right.Entries))
	if got := read(t, s, driver.History(user), 9).Rows; len(got) != 1 || got[0].Key.ID != "a" {
		t.Errorf("deleting the key leaves %+v", got)
	}
}

func TestAListingOutlivesItsEntries(t *testing.T) {
	random, width := rand.New(rand.NewPCG(1, 1)), bucketWidth(day.Microseconds())
	for range 100_000 {
		now := lastExpiry - random.Int64N(40*86400)
		eventTime, retention := (now+random.Int64N(40*86400)-20*86400)*1e6, time.Duration(random.Int64N(int64(20*day)))
		entry, listing := entryTTL(now, eventTime, retention), listingTTL(now, width.start(eventTime)+int64(width), retention)
		if entry < 0 || (listing != 0 && (entry == 0 || listing <= entry)) {
			t.Fatalf("at %d, an entry of %d with retention %s has TTL %d and its listing %d", now, eventTime, retention, entry, listing)
		}
	}
}

func BenchmarkPut(b *testing.B) {
	for _, size := range []int{1, 1000, 20_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			s := sharedStore(b)
			b.ReportAllocs()
			for seed := uint64(size) << 16; b.Loop(); seed++ {
				b.StopTimer()
				batch := clicks(seed, size)
				b.StartTimer()
				must(b, s.Put(b.Context(), batch))
			}
			b.ReportMetric(float64(b.N*size)/b.Elapsed().Seconds(), "events/s")
		})
	}
}
