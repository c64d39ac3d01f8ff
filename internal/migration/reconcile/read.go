package reconcile

import (
	"context"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// pointReaders bounds the reads of all ranges together, since each takes a connection to every MySQL server.
	pointReaders = 16
	// keysAtOnce is how many keys of one list a reader looks for.
	keysAtOnce = 64
)

// list is a partition in one store.
type list struct {
	side composite.Side
	driver.Partition
}

// rowSet collects the keys of rows to read, and then holds those rows. One that its store lacks is nil.
type rowSet map[list]map[events.Key]*driver.Row

func (l rowSet) want(in list, key events.Key) {
	if l[in] == nil {
		l[in] = map[events.Key]*driver.Row{}
	}
	l[in][key] = nil
}

// goRead starts a read in a group, once fewer than pointReaders are under way.
func (v *verification) goRead(group *errgroup.Group, read func() error) {
	v.readers <- struct{}{}
	group.Go(func() error {
		defer func() { <-v.readers }()
		return read()
	})
}

// readAll reads the rows that a set wants.
func (v *verification) readAll(ctx context.Context, l rowSet) error {
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	for in, rows := range l {
		for keys := range slices.Chunk(slices.SortedFunc(maps.Keys(rows), events.Key.Compare), keysAtOnce) {
			v.goRead(group, func() error {
				return v.find(ctx, in, keys, func(row driver.Row) {
					mu.Lock()
					defer mu.Unlock()
					rows[row.Key] = &row
				})
			})
		}
	}
	return group.Wait()
}

func (v *verification) get(ctx context.Context, in list, key events.Key) (row *driver.Row, err error) {
	err = v.find(ctx, in, []events.Key{key}, func(found driver.Row) { row = &found })
	return row, err
}

// find reports the rows with the given keys, which ascend.
func (v *verification) find(ctx context.Context, in list, keys []events.Key, found func(driver.Row)) error {
	// Most suspects are live events, for which no old table need be searched.
	keys, err := findIn(ctx, v.withoutOldTables(in.side), in.Partition, keys, len(keys), found)
	if err == nil && in.side == composite.Old && v.Tables != nil {
		_, err = findIn(ctx, v.Stores[in.side], in.Partition, keys, 1, found) // only a single key can always be found by an index
	}
	return err
}

// findIn returns the keys that the store lacks, in their order. Damage often takes a run of rows, so it first tries
// one short read for the given number of keys. Those that this does not reach are read one by one.
func findIn(ctx context.Context, store driver.Store, partition driver.Partition, keys []events.Key, together int, found func(driver.Row)) (lacking []events.Key, _ error) {
	for wanted := together; len(keys) > 0; wanted = 1 {
		some := keys[len(keys)-wanted:]
		slice, err := store.Read(ctx, partition, driver.Range{From: some[0], Before: some[wanted-1].Next(), Limit: 2*wanted - 1, Audit: true})
		if err != nil && wanted > 1 { // Cassandra refuses to pass over very many deleted rows
			continue
		} else if err != nil {
			return nil, err
		}
		for _, key := range slices.Backward(some) {
			i := slices.IndexFunc(slice.Rows, func(row driver.Row) bool { return row.Key.Compare(key) <= 0 })
			if i < 0 && slice.More {
				break
			}
			keys = keys[:len(keys)-1]
			if i >= 0 && slice.Rows[i].Key == key {
				found(slice.Rows[i])
			} else {
				lacking = append(lacking, key)
			}
		}
	}
	slices.Reverse(lacking)
	return lacking, nil
}

// entriesBeside returns the intact copies of old rows that a store has in the list of any of the entries, under its user, time and id.
func entriesBeside(ctx context.Context, store driver.Store, entries []driver.Entry) (copies []driver.Entry, _ error) {
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(pointReaders)
	for _, entry := range entries {
		group.Go(func() error {
			same := driver.Range{From: entry.Key.Floor(), Before: entry.Key.Ceiling(), Limit: 100, Audit: true}
			return driver.EachRow(ctx, store, entry.Partition, same, func(found *driver.Row) bool {
				mu.Lock()
				defer mu.Unlock()
				if found.Foreign() {
					copies = append(copies, driver.Entry{Partition: entry.Partition, Row: found})
				}
				return true
			})
		})
	}
	err := group.Wait()
	return copies, err
}
