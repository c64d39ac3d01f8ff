package vanished

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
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
	userShards = 16
	agesField  = "ages"
	// parallelRows bounds the wide rows that are written at once. Scattered copies take one each.
	parallelRows = 64
)

var (
	keptListAddress = family.KeptLists.Row("rows")
	keptAgesAddress = family.KeptLists.Row("ages")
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
	r, err := t.recentRule(ctx)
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

// ages holds, by source, the greatest age at which a kept copy was hidden. It tells whether purged_after covers any.
type ages map[string]time.Duration

// typeSource starts the source of a copy whose id does not name its table. No table's name starts so.
const typeSource = "/type "

// sourceOf returns all that tells which tables a copy may have been made from.
func (r rule) sourceOf(row *driver.Row) string {
	if origins, named := r.originsOf(row); named {
		return origins[0].name
	}
	return typeSource + row.Type
}

// covers returns the least purged_after of a source's tables, if that is below an age.
func (r rule) covers(source string, age time.Duration) (least time.Duration, covered bool) {
	origins := []origin{r.byName[source]}
	if eventType, unnamed := strings.CutPrefix(source, typeSource); unnamed {
		origins = r.withIDsAndType(eventType)
	}
	least = age
	for _, o := range origins {
		if o.PurgedAfter > 0 {
			least = min(least, o.PurgedAfter)
		}
	}
	return least, least < age
}

// dueToShow returns the sources that have kept copies which purged_after now covers, with that setting.
func (t *Tables) dueToShow(ctx context.Context, kept Kept) (r rule, due ages, err error) {
	d, err := document.Load[ages](ctx, kept.Table, keptAgesAddress, agesField)
	if err != nil || len(d.Value) == 0 {
		return r, nil, err
	}
	if r, err = t.loadRule(ctx); err != nil {
		return r, nil, err
	}
	due = ages{}
	for source, age := range d.Value {
		if least, covered := r.covers(source, age); covered {
			due[source] = least
		}
	}
	return r, due, nil
}

// IsDueToShow reports whether ShowAgain has work to do.
func (t *Tables) IsDueToShow(ctx context.Context, kept Kept) (bool, error) {
	_, due, err := t.dueToShow(ctx, kept)
	return len(due) > 0, err
}

// ShowAgain puts back the kept copies that would not have been hidden under the present purged_after, and counts them.
// What counts is a copy's age when it was hidden: a deleted row does not return by growing old.
func (t *Tables) ShowAgain(ctx context.Context, kept Kept, store driver.ReadWriter, schema driver.Schema) (shown int64, err error) {
	r, due, err := t.dueToShow(ctx, kept)
	if err != nil || len(due) == 0 {
		return 0, err
	}
	err = kept.Each(ctx, schema.Cutoff(time.Now()), func(copies []Copy) error {
		copies = slices.DeleteFunc(copies, func(c Copy) bool {
			_, covered := r.covers(r.sourceOf(&c.Row), c.age())
			return c.Replaced || !covered
		})
		rows, err := r.stillVanished(ctx, copies)
		if err != nil || len(rows) == 0 {
			return err
		}
		if err := store.Put(ctx, schema.Batch(rows)); err != nil {
			return err
		}
		shown += int64(len(rows))
		return kept.remove(ctx, slices.DeleteFunc(copies, func(c Copy) bool { return !slices.Contains(rows, c.Row) }))
	})
	if err != nil {
		return shown, err
	}
	return shown, document.Update(ctx, kept.Table, keptAgesAddress, agesField, func(stored *ages) error {
		if *stored == nil {
			return document.ErrUnchanged
		}
		maps.Copy(*stored, due)
		return nil
	})
}

// stillVanished returns the rows of those copies that no table has got back.
func (r rule) stillVanished(ctx context.Context, copies []Copy) (rows []driver.Row, err error) {
	asked := make([]*driver.Row, len(copies))
	for i := range copies {
		asked[i] = &copies[i].Row
	}
	fates, err := r.judge(ctx, asked, time.Now())
	for _, row := range asked {
		if fates[row.Key].Purged {
			rows = append(rows, *row)
		}
	}
	return rows, err
}
