package cassandra

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/gocql/gocql"

	"github.com/crossfade/crossfade/repository/driver"
)

// cellTable is a driver.Table. Its quorums span all data centres, or the local one alone.
type cellTable struct {
	store  *Store
	quorum gocql.Consistency
	serial gocql.SerialConsistency
}

const cellPageRows = 500

// query binds args, which include the address.
func (t cellTable) query(ctx context.Context, s *session, at driver.Address, statement string, args ...any) *gocql.Query {
	return s.query(ctx, cellPartition(at), statement, args...).Consistency(t.quorum)
}

// cellPartition returns a key of several columns, as the server composes it.
func cellPartition(at driver.Address) []byte {
	partition := make([]byte, 0, len(at.Family)+len(at.Key)+6)
	for _, part := range []string{at.Family, at.Key} {
		partition = append(append(binary.BigEndian.AppendUint16(partition, uint16(len(part))), part...), 0)
	}
	return partition
}

func (t cellTable) Get(ctx context.Context, at driver.Address, field string) (value []byte, err error) {
	err = t.store.use(ctx, func(s *session) error {
		if err := t.query(ctx, s, at, getCell, at.Family, at.Key, field).Scan(&value); !errors.Is(err, gocql.ErrNotFound) {
			return err
		}
		return nil
	})
	return value, err
}

func (t cellTable) Slice(ctx context.Context, at driver.Address, after string, limit int) (cells []driver.Cell, err error) {
	if limit < 1 {
		return nil, nil
	}
	err = t.store.use(ctx, func(s *session) error {
		results := t.query(ctx, s, at, sliceCells, at.Family, at.Key, after, min(limit, math.MaxInt32)).PageSize(cellPageRows).Iter()
		for cell := (driver.Cell{}); results.Scan(&cell.Field, &cell.Value); cell.Value = nil {
			cells = append(cells, cell)
		}
		return results.Close()
	})
	return cells, err
}

func (t cellTable) Set(ctx context.Context, at driver.Address, cells []driver.Cell, ttl time.Duration) error {
	p := new(plan)
	expiry := wireInt(cellTTL(ttl))
	for _, cell := range cells {
		p.addCell(at, cell, expiry)
	}
	return t.store.send(ctx, p, t.quorum)
}

func (p *plan) addCell(at driver.Address, cell driver.Cell, expiry []byte) {
	size := len(cell.Field) + cellOverhead + len(cell.Value)
	p.add(batchedSet, nil, size, expiry, cell.Value, []byte(at.Family), []byte(at.Key), []byte(cell.Field))
}

func (t cellTable) Remove(ctx context.Context, at driver.Address, fields ...string) error {
	p := new(plan)
	family, key := []byte(at.Family), []byte(at.Key)
	for _, field := range fields {
		p.add(batchedRemove, nil, len(field), family, key, []byte(field))
	}
	return t.store.send(ctx, p, t.quorum)
}

// Swap is never retried: after a failure that did apply, a second try would report that it had not.
func (t cellTable) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (swapped bool, err error) {
	err = t.store.use(ctx, func(s *session) (err error) {
		// A nil value is sent as null, which as a condition matches no cell and as a value removes it.
		swapped, err = t.query(ctx, s, at, swapCell, cellTTL(ttl), next, at.Family, at.Key, field, old).
			SerialConsistency(t.serial).MapScanCAS(map[string]any{})
		return err
	})
	return swapped, err
}

// LocalTable returns the same cells as Table, with quorums in the local data centre alone. It works while others are
// down. They get its writes a moment later, and a Swap is atomic only among those made in one data centre.
func (s *Store) LocalTable() driver.Table {
	return cellTable{s, gocql.LocalQuorum, gocql.LocalSerial}
}

func (t cellTable) Now(ctx context.Context) (time.Time, error) { return t.store.Now(ctx) }

// SetAt makes both tables a cache.Stamper, since Cassandra cannot mix swaps and plain writes on one cell.
func (t cellTable) SetAt(ctx context.Context, at driver.Address, cell driver.Cell, stamp int64, ttl time.Duration) error {
	return t.store.use(ctx, func(s *session) error {
		return t.query(ctx, s, at, setCell, cellTTL(ttl), cell.Value, at.Family, at.Key, cell.Field).WithTimestamp(stamp).Exec()
	})
}
