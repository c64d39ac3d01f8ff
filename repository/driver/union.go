package driver

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
)

// OwnStore is what MySQL and the embedded store can do.
type OwnStore interface {
	Store
	TimeScanner
	Purger
}

// Union reads and scans users' own tables as part of a store. Everything else goes to the store alone.
type Union struct {
	OwnStore
	Tables []ForeignTable
}

// Own returns a store without the users' tables that it may include.
func Own(store Store) Store {
	if union, ok := store.(Union); ok {
		return union.OwnStore
	}
	return store
}

// Read merges the answers of the store and of every table.
func (u Union) Read(ctx context.Context, partition Partition, r Range) (Slice, error) {
	parts := make([]Slice, 1+len(u.Tables))
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		parts[0], err = u.OwnStore.Read(groupCtx, partition, r)
		return err
	})
	for i, table := range u.Tables {
		group.Go(func() (err error) {
			parts[1+i], err = table.Read(groupCtx, partition, r)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return Slice{}, err
	}
	return Merge(r.Limit, parts...), nil
}

// Split takes the tables' spans in turn, so that workers which start at the top spread over the servers.
func (u Union) Split(ctx context.Context, parts int) ([]Span, error) {
	own, err := u.OwnStore.Split(ctx, parts)
	if err != nil {
		return nil, err
	}
	lists := [][]Span{own}
	for _, table := range u.Tables {
		spans, err := table.Split(ctx, parts)
		if err != nil {
			return nil, err
		}
		lists = append(lists, spans)
	}
	return Interleave(lists...), nil
}

// Interleave takes one item of each list in turn.
func Interleave[T any](lists ...[]T) (all []T) {
	for i, more := 0, true; more; i++ {
		more = false
		for _, list := range lists {
			if i < len(list) {
				all, more = append(all, list[i]), true
			}
		}
	}
	return all
}

// Scan scans a span of the store or of a table.
func (u Union) Scan(ctx context.Context, span Span, cursor []byte) (ScanPage, error) {
	if !span.Foreign {
		return u.OwnStore.Scan(ctx, span, cursor)
	}
	table, err := TableOf(u.Tables, span)
	if err != nil {
		return ScanPage{}, err
	}
	return table.Scan(ctx, span, cursor)
}

// TableOf returns the table that a Foreign span lies in.
func TableOf(tables []ForeignTable, span Span) (ForeignTable, error) {
	name := span.Name()
	for _, table := range tables {
		if table.Name() == name {
			return table, nil
		}
	}
	return nil, fmt.Errorf("%w: the table %s is not configured", ErrInvalid, name)
}
