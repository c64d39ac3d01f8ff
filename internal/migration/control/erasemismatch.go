package control

import (
	"cmp"
	"context"
	"math"
	"regexp"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// eventTime finds the time in an event's JSON, which may have been cut. The ids before it cannot hold a bare quote.
var eventTime = regexp.MustCompile(`,"time":"([^"]+)"`)

// key takes a row whose time cannot be read to be as old as can be.
func (r MismatchRow) key() events.Key {
	key := events.Key{UserID: r.UserID, ID: r.ID, Time: math.MinInt64}
	if match := eventTime.FindStringSubmatch(cmp.Or(r.Cassandra, r.MySQL)); match != nil {
		if t, err := time.Parse(time.RFC3339Nano, match[1]); err == nil {
			key.Time = t.UnixMicro()
		}
	}
	return key
}

// dropErased removes the rows that a list covers, and counts them.
func (m *Mismatch) dropErased(list *erasure.List) int {
	before := len(m.Rows)
	m.Rows = slices.DeleteFunc(m.Rows, func(r MismatchRow) bool {
		now, copied := r, r // a changed row may belong to an erased time in one store only
		now.Cassandra, copied.MySQL = "", ""
		return (r.MySQL != "" && list.Covers(now.key())) || (r.Cassandra != "" && list.Covers(copied.key()))
	})
	return before - len(m.Rows)
}

// MismatchHolder returns the holder of the mismatches in a table.
func MismatchHolder(table driver.Table) erasure.Holder {
	contents := func(_ driver.Address, cell driver.Cell) (all []erasure.Held, _ error) {
		m, err := document.Decode[Mismatch](cell.Value)
		for _, row := range m.Rows {
			all = append(all, erasure.NewHeld(row.UserID, row))
		}
		return all, err
	}
	strip := func(ctx context.Context, list *erasure.List, at driver.Address, cell driver.Cell) (int64, error) {
		m, err := document.Decode[Mismatch](cell.Value)
		dropped := int64(m.dropErased(list))
		if err != nil || dropped == 0 {
			return 0, err
		}
		if len(m.Rows) == 0 {
			return dropped, table.Remove(ctx, at, cell.Field)
		}
		if cell.Value, err = document.Encode(m); err != nil {
			return 0, err
		}
		return dropped, table.Set(ctx, at, []driver.Cell{cell}, max(time.Until(m.Time.Add(family.Mismatches.TTL)), time.Second))
	}
	return erasure.Cells{Noun: "mismatches", Table: table, Rows: erasure.FixedRows(mismatchAddress), Contents: contents, Strip: strip}
}
