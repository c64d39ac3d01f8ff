// Package union joins users' own tables to the store that holds Crossfade's rows on the same servers.
package union

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository/driver"
)

// Store reads and scans users' own tables as part of OwnStore. Everything else goes to that alone.
type Store struct {
	driver.OwnStore
	Tables []driver.ForeignTable
}

// Read merges the answers of the store and of every table.
func (u Store) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	parts := make([]driver.Slice, 1+len(u.Tables))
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
		return driver.Slice{}, err
	}
	return driver.Merge(r.Limit, parts...), nil
}

// Split takes the tables' spans in turn, so that workers which start at the top spread over the servers.
func (u Store) Split(ctx context.Context, parts int) ([]driver.Span, error) {
	own, err := u.OwnStore.Split(ctx, parts)
	if err != nil {
		return nil, err
	}
	lists := [][]driver.Span{own}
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
func (u Store) Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	if !span.Foreign {
		return u.OwnStore.Scan(ctx, span, cursor)
	}
	table, err := TableOf(u.Tables, span)
	if err != nil {
		return driver.ScanPage{}, err
	}
	return table.Scan(ctx, span, cursor)
}

// TableOf returns the table that a Foreign span lies in.
func TableOf(tables []driver.ForeignTable, span driver.Span) (driver.ForeignTable, error) {
	name := span.Name()
	for _, table := range tables {
		if table.Name() == name {
			return table, nil
		}
	}
	return nil, fmt.Errorf("%w: the table %s is not configured", driver.ErrInvalid, name)
}
