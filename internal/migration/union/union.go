// Package union joins users' own tables to the store that holds Crossfade's rows on the same servers.
package union

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository/driver"
)

// Store reads and scans users' own tables as part of OwnStore. Everything else goes to that alone.
type Store struct {
	driver.OwnStore
	Tables driver.ForeignTables
}

// Read merges the answers of the store and of every table that exists.
func (u Store) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	var own driver.Slice
	var parts []driver.Slice
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		own, err = u.OwnStore.Read(groupCtx, partition, r)
		return err
	})
	group.Go(func() (err error) {
		parts, err = u.readTables(groupCtx, partition, r)
		return err
	})
	if err := group.Wait(); err != nil {
		return driver.Slice{}, err
	}
	return driver.Merge(r.Limit, append([]driver.Slice{own}, parts...)...), nil
}

// readTables lists the tables again if one turns out to be gone, since it may have got another name that is mapped.
func (u Store) readTables(ctx context.Context, partition driver.Partition, r driver.Range) (parts []driver.Slice, _ error) {
	asked := map[string]bool{}
	for again := true; again; {
		tables, err := u.Tables.Candidates(ctx)
		if err != nil {
			return nil, err
		}
		again = false
		var mu sync.Mutex
		group, groupCtx := errgroup.WithContext(ctx)
		for _, table := range tables {
			if asked[table.Name()] {
				continue
			}
			asked[table.Name()] = true
			group.Go(func() error {
				part, err := table.Read(groupCtx, partition, r)
				mu.Lock()
				defer mu.Unlock()
				if errors.Is(err, driver.ErrTableGone) {
					again = true
					return nil
				}
				parts = append(parts, part)
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
	}
	return parts, nil
}

// Split takes the tables' spans in turn, so that workers which start at the top spread over the servers.
func (u Store) Split(ctx context.Context, parts int) ([]driver.Span, error) {
	own, err := u.OwnStore.Split(ctx, parts)
	if err != nil {
		return nil, err
	}
	tables, err := u.Tables.List(ctx)
	if err != nil {
		return nil, err
	}
	lists := [][]driver.Span{own}
	for _, table := range tables {
		spans, err := table.Split(ctx, parts)
		if err != nil && !errors.Is(err, driver.ErrTableGone) {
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

// Scan scans a span of the store or of a table. The span of a table that is gone ends there.
func (u Store) Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	if !span.Foreign {
		return u.OwnStore.Scan(ctx, span, cursor)
	}
	var page driver.ScanPage
	table, err := TableOf(u.Tables, span)
	if err == nil {
		page, err = table.Scan(ctx, span, cursor)
	}
	if errors.Is(err, driver.ErrTableGone) {
		return driver.ScanPage{}, nil
	}
	return page, err
}

// Count counts the rows of a Foreign span. A table that is gone has none.
func Count(ctx context.Context, tables driver.ForeignTables, span driver.Span) (rows int64, err error) {
	table, err := TableOf(tables, span)
	if err == nil {
		rows, err = table.Count(ctx, span)
	}
	if errors.Is(err, driver.ErrTableGone) {
		return 0, nil
	}
	return rows, err
}

// TableOf returns the table that a Foreign span lies in. One that was ignored after its job began counts as gone.
func TableOf(tables driver.ForeignTables, span driver.Span) (driver.ForeignTable, error) {
	if tables != nil {
		if table, found := tables.Named(span.Name()); found {
			return table, nil
		}
	}
	return nil, fmt.Errorf("%w, or is no longer mapped: %s", driver.ErrTableGone, span.Name())
}
