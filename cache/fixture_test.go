//go:build linux

package cache

import (
	"context"
	"errors"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/cassandra"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/repository/mysql"
	"github.com/crossfade/crossfade/repository/repotest"
	"github.com/crossfade/crossfade/test/rig"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// generousTiming never takes a slow machine for a hung table.
var generousTiming = timing{headAge: 150 * time.Millisecond, readTimeout: time.Minute, load: time.Minute, missing: time.Hour, round: 200 * time.Millisecond}

var must = testenv.Must

func embeddedTable(t *testing.T) driver.Table {
	store, err := embedded.Open(filepath.Join(t.TempDir(), "db"))
	must(t, err)
	t.Cleanup(func() { store.Close() })
	return store.Table()
}

func mysqlTable(t *testing.T) driver.Table {
	store, err := mysql.Open(mysql.Options{Servers: []mysql.Server{{Name: "east", DSN: testenv.MySQL(t)[0]}}})
	must(t, err)
	t.Cleanup(func() { store.Close() })
	must(t, store.Init(t.Context()))
	return store.Table()
}

func cassandraTable(t *testing.T) driver.Table {
	keyspace := rig.Cassandra{Hosts: testenv.Cassandra(t), Keyspace: testenv.Name()}
	store, err := cassandra.Open(cassandra.Options{Hosts: keyspace.Hosts, Keyspace: keyspace.Keyspace})
	must(t, err)
	t.Cleanup(func() {
		store.Close()
		keyspace.DropKeyspace(t)
	})
	must(t, store.Init(t.Context()))
	for _, table := range []driver.Table{store.Table(), store.LocalTable()} {
		if _, ok := table.(Stamper); !ok {
			t.Errorf("%T would Swap the cells that trackers set", table)
		}
	}
	return store.LocalTable()
}

func TestOnEachStore(t *testing.T) {
	for name, open := range map[string]func(*testing.T) driver.Table{"embedded": embeddedTable, "mysql": mysqlTable, "cassandra": cassandraTable} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			table := open(t)
			for name, test := range map[string]func(*testing.T, driver.Table){
				"values": testValues, "ttl": testTTL, "clear": testClear, "herd": testHerd, "races": testRaces, "missing": testMissing,
				"eviction": testEviction, "late eviction": testLateEviction, "newer format": testNewerFormat,
				"clears overlap": testClearsOverlap, "late evictor": testLateEvictor,
			} {
				t.Run(name, func(t *testing.T) { test(t, table) })
			}
		})
	}
}

// pair opens one cache twice, as two trackers would.
func pair(t *testing.T, table driver.Table, options Options) (a, b *Cache) {
	options.Name, options.TTL = testenv.Name(), time.Hour
	return openWith(t, table, options, generousTiming), openWith(t, table, options, generousTiming)
}

func openWith(t *testing.T, table driver.Table, options Options, timing timing) *Cache {
	c := openIdle(t, table, options, timing)
	c.start()
	return c
}

func openIdle(t *testing.T, table driver.Table, options Options, timing timing) *Cache {
	c, err := newIdle(table, options, timing)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

const none = "(none)"

func value(t *testing.T, c *Cache, key string) string {
	t.Helper()
	result, err := c.Get(t.Context(), key)
	if err != nil {
		t.Error(err)
	}
	if !result.Found {
		return none
	}
	return string(result.Value)
}

func expect(t *testing.T, c *Cache, key, want string) {
	t.Helper()
	if got := value(t, c, key); got != want {
		t.Errorf("key %.20q is %.20q, want %.20q", key, got, want)
	}
}

func put(t *testing.T, c *Cache, key, value string, ttl time.Duration) {
	t.Helper()
	must(t, c.Put(t.Context(), key, []byte(value), ttl))
}

// faultyTable fails or hangs on request.
type faultyTable struct {
	driver.Table
	fault atomic.Int32
}

func (f *faultyTable) outage(ctx context.Context) error {
	switch repotest.Fault(f.fault.Load()) {
	case repotest.Down:
		return repotest.ErrInjected
	case repotest.Hung:
		<-ctx.Done()
		return errors.Join(repotest.ErrInjected, ctx.Err())
	default:
		return nil
	}
}

func (f *faultyTable) Get(ctx context.Context, at driver.Address, field string) ([]byte, error) {
	if err := f.outage(ctx); err != nil {
		return nil, err
	}
	return f.Table.Get(ctx, at, field)
}

func (f *faultyTable) Slice(ctx context.Context, at driver.Address, after string, limit int) ([]driver.Cell, error) {
	if err := f.outage(ctx); err != nil {
		return nil, err
	}
	return f.Table.Slice(ctx, at, after, limit)
}

func (f *faultyTable) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (bool, error) {
	if err := f.outage(ctx); err != nil {
		return false, err
	}
	return f.Table.Swap(ctx, at, field, old, next, ttl)
}
