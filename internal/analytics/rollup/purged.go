package rollup

import (
	"context"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// sparesPurged reports whether leaves are kept whose rows an application has purged from its old tables.
func (c *computation) sparesPurged() bool { return c.rewrite && c.rollup.mayBePurged }

// wasPurged reports whether a leaf that has lost rows has lost them to a purge. That takes the oldest rows first, so
// it leaves no row of an old table before the leaf. If that would take long to tell, the answer is yes.
func (c *computation) wasPurged(ctx context.Context, start int64) (bool, error) {
	if c.purgedUpTo != nil && start <= *c.purgedUpTo {
		return true, nil
	}
	before := driver.Range{From: events.Key{Time: c.cutoff * 1e6}, Before: events.Key{Time: start * 1e6}, Limit: bridgeRows}
	purged, read := true, 0
	err := driver.EachRow(ctx, c.events, driver.Partition{Index: c.rollup.Index, Value: c.key}, before, func(row *driver.Row) bool {
		read++
		purged = !row.Foreign()
		return purged && read < readRows
	})
	c.rows += read
	if purged {
		c.purgedUpTo = &start
	}
	return purged, err
}

// endRecounts reports whether any rollup has just finished its recount.
func (c *catalog) endRecounts() (ended bool) {
	for i, r := range c.Rollups {
		if r.Recount && c.built(r) {
			c.Rollups[i].Recount, ended = false, true
		}
	}
	return ended
}
