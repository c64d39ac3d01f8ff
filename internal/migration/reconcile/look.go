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
	// pointReaders bounds the reads of all lanes together, as each takes a connection to every MySQL server.
	pointReaders = 16
	// keysAtOnce is how many keys of one list a reader looks for.
	keysAtOnce = 64
)

// list is a partition in one store.
type list struct {
	side composite.Side
	driver.Partition
}

// look is some rows of the stores, each read once. One that a store lacks is nil.
type look map[list]map[events.Key]*driver.Row

func (l look) want(in list, key events.Key) {
	if l[in] == nil {
		l[in] = map[events.Key]*driver.Row{}
	}
	l[in][key] = nil
}

// reading runs one of the pointReaders in a group.
func (v *verification) reading(group *errgroup.Group, read func() error) {
	v.readers <- struct{}{}
	group.Go(func() error {
		defer func() { <-v.readers }()
		return read()
	})
}

// take reads the rows that a look wants.
func (v *verification) take(ctx context.Context, l look) error {
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	for in, rows := range l {
		for keys := range slices.Chunk(slices.SortedFunc(maps.Keys(rows), events.Key.Compare), keysAtOnce) {
			v.reading(group, func() error {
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
	store := v.Stores[in.side]
	// Most suspects are live events, for which no old table need be searched.
	keys, err := findIn(ctx, driver.Own(store), in.Partition, keys, len(keys), found)
	if err == nil && in.side == composite.Old && len(v.Tables) > 0 {
		_, err = findIn(ctx, store, in.Partition, keys, 1, found) // only a single key can always be found by an index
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
			if keys = keys[:len(keys)-1]; i >= 0 && slice.Rows[i].Key == key {
				found(slice.Rows[i])
			} else {
				lacking = append(lacking, key)
			}
		}
	}
	slices.Reverse(lacking)
	return lacking, nil
}
