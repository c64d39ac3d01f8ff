package vanished

import (
	"context"
	"math"
	"time"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// copiedTable is what is remembered of a table, since neither it nor its mapping may be there to ask later.
type copiedTable struct {
	// From and Before are whole hours, between which every row that was copied is dated.
	From     int64  `json:"from"`
	Before   int64  `json:"before"`
	IDColumn bool   `json:"id_column,omitempty"`
	Type     string `json:"type,omitempty"`
	// Dropped, if not nil, is a time before which every copy is dated whose row went by DROP, TRUNCATE or RENAME.
	Dropped *int64 `json:"dropped,omitempty"`
	// DroppedAsOf is the stamp of the batch with the latest of those. It is zero for a table that had none.
	DroppedAsOf time.Time `json:"dropped_as_of,omitzero"`
	// Narrowed is set once a Survey has lowered Dropped to what that drop took.
	Narrowed bool `json:"narrowed,omitempty"`
}

var copiedAddress = family.CopiedTables.Row("")

func (c copiedTable) droppedBefore() int64 {
	if c.Dropped == nil {
		return math.MinInt64
	}
	return *c.Dropped
}

// NoteCopied must be told of a table's rows before a verification repairs their copies.
func (t *Tables) NoteCopied(ctx context.Context, name string, rows []driver.Entry) error {
	_, err := t.NoteFollowed(ctx, name, rows)
	return err
}

// NoteFollowed is NoteCopied for a follower. It reports whether the rows lie outside the hours of all earlier ones.
func (t *Tables) NoteFollowed(ctx context.Context, name string, rows []driver.Entry) (widened bool, _ error) {
	return t.note(ctx, name, rows, func(*copiedTable) {})
}

// NoteScanned is NoteCopied for a job that copies rows which it has read since asOf. A drop may have taken them meanwhile.
func (t *Tables) NoteScanned(ctx context.Context, name string, rows []driver.Entry, asOf time.Time) error {
	_, err := t.note(ctx, name, rows, func(c *copiedTable) {
		if !asOf.IsZero() && c.DroppedAsOf.After(asOf) && (c.Narrowed || c.droppedBefore() < c.Before) {
			c.Dropped, c.Narrowed = new(c.Before), false
		}
	})
	return err
}

// NoteDropped makes history of all that has been copied of a table that has just lost rows whole, or with a partition.
func (t *Tables) NoteDropped(ctx context.Context, name string, asOf time.Time) error {
	_, err := t.note(ctx, name, nil, func(c *copiedTable) {
		c.Dropped, c.DroppedAsOf, c.Narrowed = new(c.Before), asOf.UTC(), false
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	t.listed, t.records = cachedRule{}, cachedRule{}
	return err
}

func (t *Tables) note(ctx context.Context, name string, rows []driver.Entry, change func(*copiedTable)) (changed bool, _ error) {
	traits, covered := t.mapped(name)
	if !covered {
		return false, nil
	}
	from, before := int64(math.MaxInt64), int64(math.MinInt64)
	for _, row := range rows {
		hour := time.UnixMicro(row.Key.Time).Truncate(time.Hour)
		from, before = min(from, hour.UnixMicro()), max(before, hour.Add(time.Hour).UnixMicro())
	}
	d, err := document.Load[copiedTable](ctx, t.Control, copiedAddress, name)
	if err != nil {
		return false, err
	}
	err = d.Update(ctx, func(stored *copiedTable) error {
		next := copiedTable{From: from, Before: before}
		if d.Exists() {
			next = *stored
			next.From, next.Before = min(from, stored.From), max(before, stored.Before)
		}
		next.IDColumn, next.Type = traits.IDColumn, traits.Type
		change(&next)
		if d.Exists() && next == *stored {
			return document.ErrUnchanged
		}
		*stored, changed = next, true
		return nil
	})
	return changed, err
}
