package erasure

import (
	"context"
	"slices"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// Filter keeps erased rows out of all that is read from a store or written to it.
// The function returns a list that has every erasure which was answered before the call.
type Filter func(context.Context) (*List, error)

// Store returns a store through which no erased row passes.
func (f Filter) Store(store driver.Store) driver.Store { return filteredStore{store, f} }

// OwnStore is Store for a store with more abilities.
func (f Filter) OwnStore(store driver.OwnStore) driver.OwnStore {
	return struct {
		driver.Store
		driver.TimeScanner
		driver.Purger
	}{f.Store(store), store, store}
}

type filteredStore struct {
	driver.Store
	filter Filter
}

func (s filteredStore) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	return s.filter.read(ctx, s.Store, partition, r)
}

func (s filteredStore) Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	return s.filter.scan(ctx, s.Store, span, cursor)
}

// Put leaves out removals too, since Cassandra's tombstone for a whole key would hold the body.
func (s filteredStore) Put(ctx context.Context, batch driver.Batch) error {
	before, err := s.filter(ctx)
	if err != nil {
		return err
	}
	if !before.IsEmpty() && ctx.Value(screenedKey{}) != before {
		batch.Entries, _ = before.split(batch.Entries)
		batch.Remove, _ = before.split(batch.Remove)
		if len(batch.Entries)+len(batch.Remove) == 0 {
			return nil
		}
	}
	if err := s.Store.Put(ctx, batch); err != nil {
		return err
	}
	return s.takeBack(ctx, before, batch)
}

// Delete leaves out erased entries for the same reason. Only Erase removes those.
func (s filteredStore) Delete(ctx context.Context, entries []driver.Entry) error {
	before, err := s.filter(ctx)
	if err != nil {
		return err
	}
	if entries, _ = before.split(entries); len(entries) == 0 {
		return nil
	}
	if err := s.Store.Delete(ctx, entries); err != nil {
		return err
	}
	return s.takeBack(ctx, before, driver.Batch{Remove: entries})
}

// takeBack erases what an erasure has covered during a write. Nobody waits for a job's write, so the eraser may have come and gone.
func (s filteredStore) takeBack(ctx context.Context, before *List, batch driver.Batch) error {
	after, err := s.filter(ctx)
	if err != nil || after.Len() == before.Len() {
		return err
	}
	if _, late := after.split(batch.Changed()); len(late) > 0 {
		return s.Erase(ctx, Extents(after, late))
	}
	return nil
}

type reader interface {
	Read(context.Context, driver.Partition, driver.Range) (driver.Slice, error)
}

// read goes on past erased rows, so that the answer is the same before and after they are removed.
func (f Filter) read(ctx context.Context, store reader, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	const longestRead = 4096
	list, err := f(ctx)
	if err != nil {
		return driver.Slice{}, err
	}
	if list.IsEmpty() {
		return store.Read(ctx, partition, r)
	}
	judge := judge{list: list}
	budget := driver.BudgetOf(ctx)
	limit := r.Limit
	var kept []driver.Row
	for {
		slice, err := store.Read(ctx, partition, r)
		if err != nil || (kept == nil && !slices.ContainsFunc(slice.Rows, func(row driver.Row) bool { return judge.covers(row.Key) })) && r.Limit == limit {
			return slice, err
		}
		hadErased := false
		for i := range slice.Rows {
			row := &slice.Rows[i]
			r.Before = row.Key
			switch {
			case judge.covers(row.Key):
				hadErased = true
			case len(kept) < limit:
				kept = append(kept, *row)
				continue
			default:
				slice.More = true
			}
			budget.Release(row.Size())
		}
		if partition.IsHistory() && len(kept) < limit && judge.erased && r.Before.Time <= judge.through {
			slice.More = false // all older rows are erased too
		}
		if !slice.More || !hadErased || len(kept) == limit {
			slice.Rows = kept
			return slice, nil
		}
		r.Limit = max(limit, min(2*r.Limit, longestRead))
	}
}

type scanner interface {
	Scan(context.Context, driver.Span, []byte) (driver.ScanPage, error)
}

func (f Filter) scan(ctx context.Context, store scanner, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	list, err := f(ctx)
	if err != nil {
		return driver.ScanPage{}, err
	}
	page, err := store.Scan(ctx, span, cursor)
	page.Entries, page.Erased = list.split(page.Entries)
	_, unreachable := list.split(page.Unreachable)
	page.Erased, page.Unreachable = append(page.Erased, unreachable...), nil
	return page, err
}

// split copies nothing unless an entry is erased.
func (l *List) split(entries []driver.Entry) (kept, erased []driver.Entry) {
	if l.IsEmpty() {
		return entries, nil
	}
	judge := judge{list: l}
	for i, entry := range entries {
		switch {
		case judge.covers(entry.Key):
			if erased == nil {
				kept = slices.Clone(entries[:i])
			}
			erased = append(erased, entry)
		case erased != nil:
			kept = append(kept, entry)
		}
	}
	if erased == nil {
		return entries, nil
	}
	return kept, erased
}

// judge is Covers for a series of keys, which hashes a user once for as long as the user stays the same.
type judge struct {
	list    *List
	userID  string
	through int64
	erased  bool
}

func (j *judge) covers(key events.Key) bool {
	if key.UserID != j.userID {
		j.userID = key.UserID
		j.through, j.erased = j.list.Through(key.UserID)
	}
	return j.erased && (key.Time <= j.through || j.list.Covers(key))
}

type screenedKey struct{}

// Screen returns the events that are not erased. It also returns a context for writing those and no others,
// which spares each store's filter from hashing them again.
func (l *List) Screen(ctx context.Context, batch []events.Event) (context.Context, []events.Event) {
	if l.IsEmpty() {
		return ctx, batch
	}
	judge := judge{list: l}
	isErased := func(e events.Event) bool {
		return judge.covers(events.Key{UserID: e.UserID, Time: e.Time.UnixMicro(), ID: e.ID})
	}
	if slices.ContainsFunc(batch, isErased) {
		batch = slices.DeleteFunc(slices.Clone(batch), isErased)
	}
	return context.WithValue(ctx, screenedKey{}, l), batch
}
