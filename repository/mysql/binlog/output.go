package binlog

import (
	"context"
	"errors"
	"slices"

	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// flushBytes is how many bytes of images are converted at once. They can take a hundred times as much as rows.
const flushBytes = 128 << 10

// output is what has committed, and has yet to be handed to the reader. Rows wait in order to be converted together,
// as that can take a query.
type output struct {
	waiting []waitingRows
	bytes   int
	events  []driver.TableEvent // they come after the rows
	moved   bool                // the position has changed

	snapshot snapshot
	tables   []byte // the position's, or nil if that has to be encoded anew
}

type waitingRows struct {
	table  *table
	images oldtable.Images
}

func (o *output) report(e driver.TableEvent) { o.events = appendEvent(o.events, e) }

// appendEvent leaves out a gap that is there already.
func appendEvent(events []driver.TableEvent, e driver.TableEvent) []driver.TableEvent {
	if e.Kind == driver.Gap && slices.Contains(events, e) {
		return events
	}
	return append(events, e)
}

// take adds a step of a transaction that has committed.
func (f *follower) take(ctx context.Context, st step) error {
	if st.table == "" {
		return f.catalog.apply(ctx, st.effects)
	}
	t, err := f.catalog.convertible(ctx, st.table, st.images.Event.Table)
	if t == nil || err != nil {
		return err
	}
	if len(f.events) > 0 || f.bytes >= flushBytes {
		if err := f.flush(ctx); err != nil {
			return err
		}
	}
	f.waiting, f.bytes = append(f.waiting, waitingRows{t, st.images}), f.bytes+st.size()
	return nil
}

// flush hands the output to the reader, with the position after the last whole transaction.
func (f *follower) flush(ctx context.Context) error {
	if !f.moved && len(f.waiting) == 0 && len(f.events) == 0 {
		return nil
	}
	changes, err := f.convert(ctx)
	if err == nil && f.current == nil { // converting may have adopted a definition
		f.renewSnapshot()
	}
	if err == nil && f.tables == nil {
		f.tables, err = encodeState(f.snapshot.tables, f.xa)
	}
	if err != nil {
		return err
	}
	batch := driver.LogBatch{
		Changes: changes, Events: f.events, Unfollowable: f.snapshot.unfollowable, Next: driver.LogPosition{Offset: f.at.text(), Tables: f.tables},
	}
	clear(f.waiting)
	f.waiting, f.bytes, f.events, f.moved = f.waiting[:0], 0, nil, false
	// The reader has not caught up while a table may yet turn out to be new to it.
	at := f.at.place
	if len(f.catalog.expected) > 0 {
		at = place{}
	}
	return f.reader.push(ctx, batch, at)
}

// convert returns the changes of the waiting rows, in their order.
func (f *follower) convert(ctx context.Context) ([]driver.RowChange, error) {
	members := map[*table][]int{}
	for i, rows := range f.waiting {
		members[rows.table] = append(members[rows.table], i)
	}
	changes := make([][]driver.RowChange, len(f.waiting))
	for _, indexes := range members {
		if err := f.convertSome(ctx, indexes, changes); err != nil {
			return nil, err
		}
	}
	return slices.Concat(changes...), nil
}

// convertSome converts the waiting rows at some indexes, which share a converter. It leaves out the events that it cannot.
func (f *follower) convertSome(ctx context.Context, indexes []int, changes [][]driver.RowChange) error {
	first, images := f.waiting[indexes[0]], make([]oldtable.Images, len(indexes))
	for i, index := range indexes {
		images[i] = f.waiting[index].images
	}
	converted, err := first.table.converter.Convert(ctx, images)
	mismatch, isMismatch := errors.AsType[*oldtable.Mismatch](err)
	switch {
	case isMismatch && len(indexes) == 1:
		return f.catalog.skip(ctx, first.table, mismatch)
	case isMismatch:
		half := len(indexes) / 2
		return errors.Join(f.convertSome(ctx, indexes[:half], changes), f.convertSome(ctx, indexes[half:], changes))
	}
	for i := range converted {
		changes[indexes[i]] = converted[i]
	}
	return err
}
