package cassandra

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

const day = 24 * time.Hour

// shared is the store of most tests, since DDL is slow.
var shared struct {
	once  sync.Once
	store *Store
	err   error
}

func TestMain(m *testing.M) {
	testenv.Main(m, func() error {
		if shared.store == nil {
			return nil
		}
		return drop(shared.store)
	})
}

func drop(s *Store) error {
	defer s.Close()
	cluster, err := survey(context.Background(), Options{Hosts: s.options.Hosts})
	if err != nil {
		return err
	}
	defer cluster.close()
	return cluster.session.Query("DROP KEYSPACE IF EXISTS " + s.options.Keyspace).Exec()
}

func sharedStore(t testing.TB) *Store {
	t.Helper()
	hosts := testenv.Cassandra(t)
	shared.once.Do(func() {
		shared.store, shared.err = Open(Options{Hosts: hosts, Keyspace: testenv.Name(), Buckets: map[string]time.Duration{"campaign": day}})
		if shared.err == nil {
			shared.err = shared.store.Init(context.Background())
		}
	})
	must(t, shared.err)
	return shared.store
}

func open(t testing.TB, options Options) *Store {
	t.Helper()
	s, err := Open(options)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func sessionOf(t testing.TB, s *Store) *session {
	t.Helper()
	session, err := s.route.Load().session(t.Context())
	must(t, err)
	return session
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, s *Store, p driver.Partition, limit int) driver.Slice {
	t.Helper()
	slice, err := s.Read(t.Context(), p, driver.Everything(limit))
	must(t, err)
	return slice
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestConformance(t *testing.T) {
	repotest.Run(t, func(t *testing.T) driver.Backend { return sharedStore(t) })
}

func TestOpenRefusesBadOptions(t *testing.T) {
	hosts := []string{"unused.invalid"}
	for want, options := range map[string]Options{
		"no hosts":          {Keyspace: "k"},
		"letters, digits":   {Hosts: hosts, Keyspace: `k"; DROP`},
		"must be 1 or more": {Hosts: hosts, Keyspace: "k", Replication: map[string]int{"east": 0}},
		"a second or more":  {Hosts: hosts, Keyspace: "k", Buckets: map[string]time.Duration{"campaign": -day}},
	} {
		_, err := Open(options)
		wantError(t, err, want)
	}
}

func TestDataCentresAreChecked(t *testing.T) {
	base := sharedStore(t).options
	misspelt := base
	misspelt.LocalDC = "datacentre1"
	wantError(t, open(t, misspelt).Init(t.Context()), `local_dc names the data centre "datacentre1", but the cluster has only ["datacenter1"]`)
	wantError(t, open(t, misspelt).Put(t.Context(), repotest.Batch(repotest.Event("u", "e", 0, `{}`))), `"datacentre1"`)

	for want, replication := range map[string]map[string]int{
		`replication names the data centre "east"`: {"datacenter1": 1, "east": 1},
		"asks for 99 copies":                       {"datacenter1": 99},
	} {
		options := base
		options.Replication = replication
		wantError(t, open(t, options).Init(t.Context()), want)
	}
}

func TestLifeOfAKeyspace(t *testing.T) {
	options := Options{Hosts: testenv.Cassandra(t), Keyspace: testenv.Name()}
	tracker, migrator := open(t, options), open(t, options)
	t.Cleanup(func() { must(t, drop(migrator)) })
	batch := repotest.Batch(repotest.Event("u", "e", 0, `{}`))
	expect := func(s *Store, want error) {
		t.Helper()
		if err := s.Put(t.Context(), batch); !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}

	expect(tracker, driver.ErrNotInitialised)
	must(t, migrator.Init(t.Context()))
	expect(tracker, nil)
	must(t, migrator.Init(t.Context()))
	if got := read(t, migrator, driver.History("u"), 10).Rows; len(got) != 1 {
		t.Fatalf("after a second Init the history is %+v", got)
	}

	session := sessionOf(t, migrator)
	must(t, session.Query("ALTER TABLE cells WITH comment = 'crossfade format 2'").Exec())
	expect(open(t, options), driver.ErrNewerFormat)
	must(t, session.Query("ALTER TABLE cells WITH comment = 'ours'").Exec())
	wantError(t, migrator.Init(t.Context()), "the table cells was not made by Crossfade")
	must(t, session.Query("DROP TABLE events").Exec())
	expect(tracker, driver.ErrNotInitialised)

	must(t, tracker.Close())
	expect(tracker, errClosed)
}

func TestDamagedAndNewerBodies(t *testing.T) {
	s, event := sharedStore(t), repotest.Event(testenv.Name(), "e", 0, `{}`)
	batch, history := repotest.Batch(event), driver.History(event.UserID)
	t.Cleanup(func() { must(t, s.Delete(context.Background(), batch.Entries)) })
	plant := func(body string) {
		must(t, sessionOf(t, s).Query(eventsTable.put.text, event.UserID, append(appendKey(nil, history, event.Key()), body...)).
			WithTimestamp(s.nextTimestamp()).Exec())
	}
	for _, body := range []string{"", "\x94\x01\xdb\xff\xff\xff\xff", "\x94\x01\xa1c\xc2\xa2{}x", "\x92\x01\x64"} {
		plant(body)
		if got := read(t, s, history, 1).Rows; len(got) != 1 || got[0] != (driver.Row{Key: event.Key()}) {
			t.Errorf("the body %q reads as %+v", body, got)
		}
	}
	plant("\x91\x02")
	if _, err := s.Read(t.Context(), history, driver.Everything(1)); !errors.Is(err, driver.ErrNewerFormat) {
		t.Errorf("a newer body: %v", err)
	}
}

// TestStoredFormat fails if a change would make data that is already stored unreadable.
func TestStoredFormat(t *testing.T) {
	s := open(t, Options{Hosts: []string{"unused.invalid"}, Keyspace: "k", Buckets: map[string]time.Duration{"c": time.Second}})
	row := &driver.Row{
		Key:  events.Key{Time: 1_000_001, ID: "e", UserID: "u", Version: 1, Digest: 7},
		Type: "t", Attributes: events.StoredAttributes(`{"c":1}`),
	}
	entries := []driver.Entry{{Partition: driver.History("u"), Row: row}, {Partition: driver.Lookup("c", "1"), Row: row}}
	var got []string
	p := planned(s, driver.Batch{Entries: entries}, 0)
	for _, w := range newRequest(p, p.writes[:2], 0).entries {
		got = append(got, fmt.Sprintf("%x %x", *w.Args[0].(*raw), *w.Args[1].(*raw)))
	}
	const want = "75 80000000000f424166000001010000000000000000079401a174c2a77b2263223a317d\n" +
		"0163c0843d317ffffffffff0bdbf 80000000000f42416600760001010000000000000000079401a174c2a77b2263223a317d"
	if strings.Join(got, "\n") != want {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), want)
	}
}
