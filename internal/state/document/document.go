// Package document keeps versioned JSON values in a Table, and changes them by compare-and-set.
package document

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/crossfade/crossfade/repository/driver"
)

// firstFormat is the version of every JSON document in the control table that is not Versioned.
const firstFormat = 1

// Versioned is a document that has more than one format.
type Versioned interface {
	// Format returns the oldest format that can hold this value, and the newest that this release reads.
	Format() (needed, newest int)
}

func formatOf(value any) (needed, newest int) {
	if versioned, ok := value.(Versioned); ok {
		return versioned.Format()
	}
	return firstFormat, firstFormat
}

type envelope[T any] struct {
	Format int `json:"format"`
	Value  T   `json:"value"`
}

// Document is a cell of the control table that holds a JSON value and changes by compare-and-set.
type Document[T any] struct {
	Value T
	Field string
	Table driver.Table

	at     driver.Address
	stored []byte
}

// New returns a document that is taken not to exist yet.
func New[T any](table driver.Table, at driver.Address, field string) *Document[T] {
	return &Document[T]{Field: field, Table: table, at: at}
}

// Load reads a document, which may turn out not to exist.
func Load[T any](ctx context.Context, table driver.Table, at driver.Address, field string) (*Document[T], error) {
	d := New[T](table, at, field)
	return d, d.Reload(ctx)
}

// LoadAll reads every document of a wide row.
func LoadAll[T any](ctx context.Context, table driver.Table, at driver.Address) (all []*Document[T], err error) {
	err = driver.EachCell(ctx, table, at, "", func(cell driver.Cell) (err error) {
		d := New[T](table, at, cell.Field)
		d.stored = cell.Value
		d.Value, err = Decode[T](cell.Value)
		all = append(all, d)
		return err
	})
	return all, err
}

// Exists reports whether the cell existed when it was last read or written.
func (d *Document[T]) Exists() bool { return d.stored != nil }

// Reload reads the document again.
func (d *Document[T]) Reload(ctx context.Context) error {
	stored, err := d.Table.Get(ctx, d.at, d.Field)
	if err != nil {
		return err
	}
	var value T
	if stored != nil {
		if value, err = Decode[T](stored); err != nil {
			return fmt.Errorf("%s/%s: %w", d.at.Family, d.Field, err)
		}
	}
	d.Value, d.stored = value, stored
	return nil
}

// Swap stores value unless somebody else has changed the document, and reports whether it did.
func (d *Document[T]) Swap(ctx context.Context, value T) (bool, error) {
	next, err := Encode(value)
	if err != nil {
		return false, err
	}
	swapped, err := d.Table.Swap(ctx, d.at, d.Field, d.stored, next, 0)
	if swapped {
		d.Value, d.stored = value, next
	}
	return swapped, err
}

// Delete removes the document unless somebody else has changed it, and reports whether it did.
func (d *Document[T]) Delete(ctx context.Context) (bool, error) {
	if !d.Exists() {
		return true, nil
	}
	deleted, err := d.Table.Swap(ctx, d.at, d.Field, d.stored, nil, 0)
	if deleted {
		d.stored = nil
	}
	return deleted, err
}

// Encode returns the stored form of a value.
func Encode[T any](value T) ([]byte, error) {
	format, _ := formatOf(value)
	return json.Marshal(envelope[T]{format, value})
}

// Decode is the inverse of Encode.
func Decode[T any](stored []byte) (T, error) {
	var document envelope[T]
	err := json.Unmarshal(stored, &document)
	if _, newest := formatOf(document.Value); document.Format > newest {
		err = fmt.Errorf("%w: the control state has format %d, so upgrade Crossfade", driver.ErrNewerFormat, document.Format)
	}
	return document.Value, err
}
