package vanished

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// Kept holds the copies that are hidden, in Cassandra's table.
//
// A wide row holds one hour of event time for a sixteenth of the users, and one more row lists those rows. A cell's name
// starts with a hash of its user, so one user's copies can be found without reading any other's.
type Kept struct{ Table driver.Table }

const (
	userShards  = 16
	agesField   = "ages"
	prunedField = "at"
	// parallelRows bounds the wide rows that are written at once. Scattered copies take one each.
	parallelRows = 64
)

var (
	keptListAddress = family.KeptLists.Row("rows")
	keptAgesAddress = family.KeptLists.Row("ages")
	prunedAddress   = family.KeptLists.Row("pruned")
)

// Copy is a copy that is hidden.
type Copy struct {
	driver.Row
	// Hidden is when its row was found to have vanished.
	Hidden time.Time
	// Replaced is set if the row's key was still in use then. Such a copy is never shown again.
	Replaced bool
}

// storedCopy has bytes for its texts, which JSON could otherwise make six times as long.
type storedCopy struct {
	Key        []byte    `json:"key"`
	Type       []byte    `json:"type"`
	Attributes []byte    `json:"attributes"`
	Hidden     time.Time `json:"hidden"`
	Replaced   bool      `json:"replaced,omitempty"`
}

func (c Copy) age() time.Duration { return c.Hidden.Sub(time.UnixMicro(c.Key.Time)) }

func placeOf(key events.Key) (at driver.Address, field string) {
	user := xxhash.Sum64String(key.UserID)
	hour := time.UnixMicro(key.Time).UTC().Format("2006-01-02T15")
	return family.Kept.Row(fmt.Sprintf("%s %x", hour, user%userShards)), fmt.Sprintf("%016x%x", user, sha256.Sum224(key.Append(nil)))
}

// Keep stores copies durably, so that their entries may be deleted afterwards. It may be repeated.
func (t *Tables) Keep(ctx context.Context, kept Kept, copies []Copy, retention time.Duration) error {
	if len(copies) == 0 {
		return nil
	}
	r, err := t.recent(ctx, &t.records, t.loadRecords)
	if err != nil {
		return err
	}
	oldest := ages{}
	for _, c := range copies {
		if source := r.sourceOf(&c.Row); !c.Replaced {
			oldest[source] = max(oldest[source], c.age())
		}
	}
	if err := kept.add(ctx, copies, retention); err != nil {
		return err
	}
	return document.Update(ctx, kept.Table, keptAgesAddress, agesField, func(stored *ages) error {
		maps.DeleteFunc(oldest, func(source string, age time.Duration) bool { return age <= (*stored)[source] })
		if len(oldest) == 0 {
			return document.ErrUnchanged
		}
		if *stored == nil {
			*stored = ages{}
		}
		maps.Copy(*stored, oldest)
		return nil
	})
}

func (k Kept) add(ctx context.Context, copies []Copy, retention time.Duration) error {
	cells := map[driver.Address][]driver.Cell{}
	ttls := map[driver.Address]time.Duration{}
	for _, c := range copies {
		value, err := document.Encode(storedCopy{c.Key.Append(nil), []byte(c.Type), []byte(c.Attributes.JSON()), c.Hidden, c.Replaced})
		if err != nil {
			return err
		}
		at, field := placeOf(c.Key)
		cells[at] = append(cells[at], driver.Cell{Field: field, Value: value})
		if retention != 0 {
			ttls[at] = max(ttls[at], time.Second, time.Until(time.UnixMicro(c.Key.Time).Add(retention)))
		}
	}
	var listed []driver.Cell
	for at := range cells {
		listed = append(listed, driver.Cell{Field: at.Key, Value: []byte{1}})
	}
	if err := k.Table.Set(ctx, keptListAddress, listed, 0); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRows)
	for at, some := range cells {
		group.Go(func() error { return k.Table.Set(ctx, at, some, ttls[at]) })
	}
	return group.Wait()
}

// Has reports whether the copy with a key is kept.
func (k Kept) Has(ctx context.Context, key events.Key) (bool, error) {
	at, field := placeOf(key)
	value, err := k.Table.Get(ctx, at, field)
	return value != nil, err
}

// Each visits the copies that are dated from cutoff on, some at a time, and the oldest hours first.
func (k Kept) Each(ctx context.Context, cutoff int64, visit func([]Copy) error) error {
	const pageSize = 200
	return driver.EachCell(ctx, k.Table, keptListAddress, "", func(listed driver.Cell) error {
		return driver.EachCellPage(ctx, k.Table, family.Kept.Row(listed.Field), "", pageSize, func(cells []driver.Cell) error {
			var copies []Copy
			for _, cell := range cells {
				c, err := decodeCopy(cell.Value)
				if err != nil {
					return fmt.Errorf("%s/%s: %w", family.Kept.Name, listed.Field, err)
				}
				if c.Key.Time >= cutoff {
					copies = append(copies, c)
				}
			}
			return visit(copies)
		})
	})
}

func decodeCopy(value []byte) (Copy, error) {
	stored, err := document.Decode[storedCopy](value)
	if err != nil {
		return Copy{}, err
	}
	key, err := events.ParseKey(stored.Key)
	row := driver.Row{Key: key, Type: string(stored.Type), Attributes: events.StoredAttributes(string(stored.Attributes))}
	return Copy{row, stored.Hidden, stored.Replaced}, err
}

// Prune destroys every copy, and counts them.
func (k Kept) Prune(ctx context.Context) (count int, err error) {
	now, err := document.Encode(time.Now().UTC())
	if err != nil {
		return 0, err
	}
	if err := k.Table.Set(ctx, prunedAddress, []driver.Cell{{Field: prunedField, Value: now}}, 0); err != nil {
		return 0, err
	}
	err = k.Each(ctx, math.MinInt64, func(copies []Copy) error {
		count += len(copies)
		return k.remove(ctx, copies)
	})
	return count, err
}

func (k Kept) remove(ctx context.Context, copies []Copy) error {
	fields := map[driver.Address][]string{}
	for _, c := range copies {
		at, field := placeOf(c.Key)
		fields[at] = append(fields[at], field)
	}
	for at, some := range fields {
		if err := k.Table.Remove(ctx, at, some...); err != nil {
			return err
		}
	}
	return nil
}

// Exchange gives a pod that was away and one that serves each other's kept copies, but for those that were pruned meanwhile.
func (t *Tables) Exchange(ctx context.Context, returning, serving Kept, schema driver.Schema) error {
	pruned, err := document.Load[time.Time](ctx, serving.Table, prunedAddress, prunedField)
	if err != nil {
		return err
	}
	cutoff := schema.Cutoff(time.Now())
	err = returning.Each(ctx, cutoff, func(copies []Copy) error {
		var lacking, destroyed []Copy
		for _, c := range copies {
			switch has, err := serving.Has(ctx, c.Key); {
			case err != nil:
				return err
			case has:
			case c.Hidden.Before(pruned.Value):
				destroyed = append(destroyed, c)
			default:
				lacking = append(lacking, c)
			}
		}
		return errors.Join(t.Keep(ctx, serving, lacking, schema.Retention), returning.remove(ctx, destroyed))
	})
	if err != nil {
		return err
	}
	return serving.Each(ctx, cutoff, func(copies []Copy) error { return t.Keep(ctx, returning, copies, schema.Retention) })
}
