package rollup

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

// maxFaults bounds the list of faults. More than that is no longer a matter of single keys.
const maxFaults = 1000

// seriesID names one key of one rollup.
type seriesID struct{ rollup, key string }

// fault is a series that is known not to be right. It takes the place of the series' marks, so that the rounds and
// the freshness of the others go on.
type fault struct {
	Rollup string `json:"rollup"` // the ID
	Key    []byte `json:"key"`
	// Wrong is set if the stored buckets must not be served. Otherwise they count what was stored before Since.
	Wrong  bool      `json:"wrong,omitempty"`
	Since  time.Time `json:"since"`
	Cause  string    `json:"cause"`
	Marked span      `json:"marked"`
	// Serial is new with each change, so that a fault is removed only by work that began after the last.
	Serial uint32 `json:"serial"`
}

func (f *fault) id() seriesID { return seriesID{f.Rollup, string(f.Key)} }

// wrongSeries returns the fault of a series whose buckets must all be computed again. The cause is shown to readers.
func wrongSeries(id seriesID, cause string) fault {
	return fault{Rollup: id.rollup, Key: []byte(id.key), Wrong: true, Since: time.Now().UTC(), Cause: cause, Marked: span{dawn, dusk}}
}

// causeOf keeps a store's own errors, which name servers and may quote events, for the log.
func causeOf(err error) string {
	switch {
	case errors.Is(err, errDamaged):
		return errDamaged.Error()
	case errors.Is(err, driver.ErrNewerFormat):
		return "a newer release has stored it, so upgrade Crossfade"
	}
	return "the store fails for this key, as the tracker's log says"
}

type faults []fault

// of returns nil if the series has no fault.
func (list faults) of(id seriesID) *fault {
	for i := range list {
		if list[i].Rollup == id.rollup && string(list[i].Key) == id.key {
			return &list[i]
		}
	}
	return nil
}

func loadFaults(ctx context.Context, table driver.Table) (faults, error) {
	d, err := document.Load[faults](ctx, table, catalogAddress, "faults")
	return d.Value, err
}

// addFaults records faults, and returns those for which there was no room.
func addFaults(ctx context.Context, table driver.Table, more ...fault) (left faults, err error) {
	if len(more) == 0 {
		return nil, nil
	}
	err = update(ctx, table, "faults", func(list *faults) error {
		left = nil
		for _, f := range more {
			f.Serial = rand.Uint32()
			switch known := list.of(f.id()); {
			case known != nil:
				known.merge(f)
			case len(*list) < maxFaults:
				*list = append(*list, f)
			default:
				left = append(left, f)
			}
		}
		return nil
	})
	return left, err
}

func (f *fault) merge(other fault) {
	if other.Wrong || !f.Wrong {
		f.Cause = other.Cause
	}
	f.Wrong = f.Wrong || other.Wrong
	f.Since = earlier(f.Since, other.Since)
	f.Marked = span{min(f.Marked.From, other.Marked.From), max(f.Marked.To, other.Marked.To)}
	f.Serial = other.Serial
}

// addWrong records series whose buckets are wrong. If there are too many, their rollups are built again as a whole.
func addWrong(ctx context.Context, table driver.Table, wrong ...fault) (fitted bool, err error) {
	left, err := addFaults(ctx, table, wrong...)
	if err != nil || len(left) == 0 {
		return true, err
	}
	return false, updateCatalog(ctx, table, func(c *catalog) error {
		for i, r := range c.Rollups {
			if slices.ContainsFunc(left, func(f fault) bool { return f.Rollup == r.ID }) {
				c.Rollups[i].invalidate("too many of its keys were wrong")
			}
		}
		return nil
	})
}

// removeFaults removes those that have not changed since they were read.
func removeFaults(ctx context.Context, table driver.Table, mended faults) error {
	if len(mended) == 0 {
		return nil
	}
	return update(ctx, table, "faults", func(list *faults) error {
		*list = slices.DeleteFunc(*list, func(f fault) bool {
			done := mended.of(f.id())
			return done != nil && done.Serial == f.Serial
		})
		return nil
	})
}

// isUndecodable reports whether an error is of one stored cell, and not of the table.
func isUndecodable(err error) bool {
	return errors.Is(err, errDamaged) || errors.Is(err, driver.ErrNewerFormat)
}

// earlier returns the earlier of two times, of which a zero one does not count.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
