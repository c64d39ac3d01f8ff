package composite_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestAForeignRowDiffersOnlyOnceItsChangesHaveArrived(t *testing.T) {
	for name, test := range map[string]struct {
		// The follower catches up, and Cassandra gets the row, so long after the read.
		caughtUp, copied     time.Duration
		compared, mismatched int
	}{
		"late":          {caughtUp: 18 * time.Second, copied: 18 * time.Second, compared: 1},
		"far behind":    {caughtUp: time.Hour, copied: time.Hour},
		"changing back": {caughtUp: 0, copied: 13 * time.Second, compared: 1},
		"lost":          {caughtUp: 18 * time.Second, copied: time.Hour, compared: 1, mismatched: 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			r := newRig(t, phase.At(phase.BothWrite), func(options *composite.Options) {
				options.Pending = func(context.Context, time.Time) (func(*driver.Row) bool, error) {
					return func(*driver.Row) bool { return time.Since(start) < test.caughtUp }, nil
				}
			})
			batch := driver.Schema{}.Batch([]driver.Row{driver.NewForeignRow(new(repotest.Event("u", "east/clicks/1", 0, `{}`)))})
			must(t, r.old.Put(t.Context(), batch))
			r.history(t, "u")
			time.Sleep(test.copied)
			must(t, r.next.Put(t.Context(), batch))
			got := r.shadows.results()
			if len(got) != test.compared || (len(got) > 0 && (got[0] != nil) != (test.mismatched > 0)) {
				t.Errorf("%s: %+v", name, got)
			}
		})
	}
}
