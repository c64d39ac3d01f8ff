package driver

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"time"
)

// Limits of a Table, in bytes.
const (
	MaxFamilyBytes = 64
	MaxKeyBytes    = 512
	MaxFieldBytes  = 1200
	MaxValueBytes  = 4 << 20
)

// Address names one wide row of a Table. Key may be empty and may hold any bytes.
type Address struct{ Family, Key string }

// Cell is one field of a wide row. Both parts may hold any bytes, and neither is empty.
type Cell struct {
	Field string
	Value []byte
}

// Table is a small durable map, family[key][field] = value, for state that is not events.
// Every read sees every write that finished before it began. Its methods are safe for concurrent use.
//
// A ttl of zero keeps a cell for ever; otherwise the cell vanishes within two seconds after that time.
// A cell is changed either by Swap alone or by Set and Remove alone: Cassandra cannot mix the two.
type Table interface {
	// Get returns nil if the cell does not exist.
	Get(ctx context.Context, at Address, field string) ([]byte, error)
	// Slice returns cells whose field is above after, in byte order. It returns fewer than limit only at the end.
	Slice(ctx context.Context, at Address, after string, limit int) ([]Cell, error)
	// Set writes the cells, not necessarily as one.
	Set(ctx context.Context, at Address, cells []Cell, ttl time.Duration) error
	// Remove deletes those of the fields that exist.
	Remove(ctx context.Context, at Address, fields ...string) error
	// Swap replaces the cell's value with next if it is old, where nil stands for no cell, and reports whether it did.
	Swap(ctx context.Context, at Address, field string, old, next []byte, ttl time.Duration) (bool, error)
}

// Backend is a store together with its table.
type Backend interface {
	Store
	Table() Table
}

// EachCell calls visit for every cell above after, in order, until it returns an error.
func EachCell(ctx context.Context, table Table, at Address, after string, visit func(Cell) error) error {
	return EachCellPage(ctx, table, at, after, 500, func(cells []Cell) error {
		for _, cell := range cells {
			if err := visit(cell); err != nil {
				return err
			}
		}
		return nil
	})
}

// EachCellPage is EachCell for 1 to size cells at a time.
func EachCellPage(ctx context.Context, table Table, at Address, after string, size int, visit func([]Cell) error) error {
	for {
		cells, err := table.Slice(ctx, at, after, size)
		if err != nil || len(cells) == 0 {
			return err
		}
		after = cells[len(cells)-1].Field
		if err := visit(cells); err != nil || len(cells) < size {
			return err
		}
	}
}

// NewTimeField returns a unique field that sorts by t, for a wide row that serves as a log or a queue.
func NewTimeField(t time.Time) string { return PositionAt(t) + rand.Text()[:13] }

// PositionAt returns the position that lies after the time fields from before t, and before all others.
func PositionAt(t time.Time) string {
	return string(binary.BigEndian.AppendUint64(nil, uint64(t.UnixMicro())))
}

// TimeOf returns the time of a time field or a position, to the microsecond. That of "" is the Unix epoch.
func TimeOf(field string) time.Time {
	var padded [8]byte
	copy(padded[:], field)
	return time.UnixMicro(int64(binary.BigEndian.Uint64(padded[:])))
}
