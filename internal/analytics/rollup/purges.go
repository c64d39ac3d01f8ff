package rollup

import (
	"math"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// purges says which rows the old tables may have lost by housekeeping. Those stay counted, and any other was deleted.
// It is stored, since it must outlast the tables and their settings.
type purges struct {
	// Before is in Unix seconds. A row that is dated before it may have gone with its table, or under an earlier setting.
	Before int64 `json:"before"`
	// After is the least purged_after in seconds, or zero if no table has one.
	After int64 `json:"after,omitempty"`
}

// horizon returns the Unix second from which on no row is purged. If nothing is known, any row may be.
func (p *purges) horizon(now int64) int64 {
	switch {
	case p == nil:
		return math.MaxInt64
	case p.After == 0:
		return p.Before
	}
	return max(p.Before, now-p.After)
}

// noteDropped takes in that a table has lost rows of unknown dates.
func (c *catalog) noteDropped(now time.Time) {
	if c.Purges != nil {
		c.Purges.Before = max(c.Purges.Before, now.Unix())
	}
}

// followPurgeSettings reports whether the tables' settings have changed.
func (c *catalog) followPurgeSettings(tables []driver.ForeignTable, now time.Time) bool {
	var least int64
	for _, table := range tables {
		after := int64(table.Traits().PurgedAfter / time.Second)
		if after == 0 && table.Traits().AppendOnly { // whatever it loses was purged
			after = 1
		}
		if after != 0 && (least == 0 || after < least) {
			least = after
		}
	}
	if c.Purges != nil && c.Purges.After == least {
		return false
	}
	c.Purges = &purges{Before: min(c.Purges.horizon(now.Unix()), now.Unix()), After: least}
	return true
}
