package debt

import (
	"context"

	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

// Holder returns the holder of the keys that Cassandra is owed. An erased row is owed no longer.
func Holder(table driver.Table) erasure.Holder {
	strip := func(ctx context.Context, list *erasure.List, at driver.Address, cell driver.Cell) (dropped int64, _ error) {
		keys, err := keysIn(at, cell)
		if err != nil {
			return 0, err
		}
		if keys, dropped, err = keys.without(list); err != nil || dropped == 0 {
			return 0, err
		}
		if at == debtAddress { // its ledger or payer notices the change, as it does one by another payer
			return dropped, document.Update(ctx, table, at, cell.Field, func(d *debt) (err error) {
				if d.Keys, dropped, err = d.Keys.without(list); err == nil && dropped == 0 {
					return document.ErrUnchanged
				}
				return err
			})
		}
		if len(keys) == 0 {
			return dropped, table.Remove(ctx, at, cell.Field)
		}
		if cell.Value, err = document.Encode(keys); err != nil {
			return 0, err
		}
		return dropped, table.Set(ctx, at, []driver.Cell{cell}, 0)
	}
	return erasure.Cells{Noun: "keys of owed events", Table: table, Rows: erasure.FixedRows(debtAddress, chunksAddress), Contents: contents, Strip: strip}
}

func keysIn(at driver.Address, cell driver.Cell) (keyList, error) {
	if at == chunksAddress {
		return document.Decode[keyList](cell.Value)
	}
	d, err := document.Decode[debt](cell.Value)
	return d.Keys, err
}

func contents(at driver.Address, cell driver.Cell) (all []erasure.Held, _ error) {
	list, err := keysIn(at, cell)
	if err != nil {
		return nil, err
	}
	keys, err := list.parse()
	for _, key := range keys {
		all = append(all, erasure.NewHeld(key.UserID, map[string]string{"id": key.ID}))
	}
	return all, err
}

func (l keyList) without(erased *erasure.List) (rest keyList, dropped int64, _ error) {
	keys, err := l.parse()
	for _, key := range keys {
		if erased.Covers(key) {
			dropped++
		} else {
			rest = key.Append(rest)
		}
	}
	return rest, dropped, err
}
