//go:build linux

package formats

import (
	"testing"
	"time"

	"github.com/crossfade/crossfade/repository/cassandra"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/test/rig"
)

// A batch removes a row by working out its whole clustering key, which must therefore be what each release wrote.
func TestABatchRemovesStoredRows(t *testing.T) {
	eachFolder(t, func(t *testing.T, f folder) {
		config := rig.SharedStores(t).Cassandra
		f.restoreCassandra(t, config, "retired")
		store, err := cassandra.Open(cassandra.Options{
			Hosts: config.Hosts, Keyspace: config.Keyspace, Buckets: map[string]time.Duration{"campaign_id": 24 * time.Hour},
		})
		must(t, err)
		defer store.Close()
		spans, err := store.Split(t.Context(), 1)
		must(t, err)

		var batch driver.Batch
		var short, long, large bool
		for _, span := range spans {
			must(t, driver.EachPage(t.Context(), store, span, func(entries []driver.Entry) error {
				for _, entry := range entries {
					size := len(entry.Attributes.JSON())
					short, long, large = short || size < 400, long || (size > 512 && size < 16_000), large || size > 16<<10
				}
				batch.Remove = append(batch.Remove, entries...)
				return nil
			}))
		}
		if !short || !long || !large {
			t.Fatalf("the fixture lacks a size of body: short %v, long %v, large %v", short, long, large)
		}
		batch.AsOf, err = store.Now(t.Context())
		must(t, err)
		must(t, store.Put(t.Context(), batch))

		session := config.Connect(t)
		for _, table := range []string{"events", "lookups"} {
			var left int
			must(t, session.Query("SELECT COUNT(*) FROM "+config.Keyspace+"."+table).Scan(&left))
			if left != 0 {
				t.Errorf("%s still has %d rows", table, left)
			}
		}
	})
}
