package vanished

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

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
func (t *Tables) dueToShow(ctx context.Context, kept Kept) (ages, error) {
	d, err := document.Load[ages](ctx, kept.Table, keptAgesAddress, agesField)
	if err != nil || len(d.Value) == 0 {
		return nil, err
	}
	r, err := t.loadRecords(ctx)
	if err != nil {
		return nil, err
	}
	due := ages{}
	for source, age := range d.Value {
		if least, covered := r.covers(source, age); covered {
			due[source] = least
		}
	}
	return due, nil
}

// IsDueToShow reports whether ShowAgain has work to do.
func (t *Tables) IsDueToShow(ctx context.Context, kept Kept) (bool, error) {
	due, err := t.dueToShow(ctx, kept)
	return len(due) > 0, err
}

// ShowAgain puts back the kept copies that would not have been hidden under the present purged_after, and counts them.
// What counts is a copy's age when it was hidden: a deleted row does not return by growing old.
// Stamp returns the AsOf for rows that are read from then on.
func (t *Tables) ShowAgain(ctx context.Context, kept Kept, store driver.ReadWriter, schema driver.Schema, stamp func() (time.Time, error)) (shown int64, err error) {
	due, err := t.dueToShow(ctx, kept)
	if err != nil || len(due) == 0 {
		return 0, err
	}
	r, err := t.loadRule(ctx)
	if err != nil {
		return 0, err
	}
	show := func(copies []Copy) error {
		copies = slices.DeleteFunc(copies, func(c Copy) bool {
			_, covered := r.covers(r.sourceOf(&c.Row), c.age())
			return c.Replaced || !covered
		})
		if len(copies) == 0 {
			return nil
		}
		asOf, err := stamp() // after the copies were read, or the put might lose to the removal that hid them
		if err != nil {
			return err
		}
		rows, err := r.stillVanished(ctx, copies)
		if err != nil || len(rows) == 0 {
			return err
		}
		batch := schema.Batch(rows)
		batch.AsOf = asOf
		if err := store.Put(ctx, batch); err != nil {
			return err
		}
		shown += int64(len(rows))
		return kept.remove(ctx, slices.DeleteFunc(copies, func(c Copy) bool { return !slices.Contains(rows, c.Row) }))
	}
	if err := kept.Each(ctx, schema.Cutoff(time.Now()), show); err != nil {
		return shown, err
	}
	err = document.Update(ctx, kept.Table, keptAgesAddress, agesField, func(stored *ages) error {
		if *stored == nil {
			return document.ErrUnchanged
		}
		maps.Copy(*stored, due)
		return nil
	})
	if err == nil { // a follower with the former config may have kept more meanwhile, under the ages that were just lowered
		err = kept.Each(ctx, schema.Cutoff(time.Now()), show)
	}
	return shown, err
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
