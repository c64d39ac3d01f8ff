package rollup

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

// maxFaults bounds the list of faults. If more keys than that are wrong, their rollup is built again.
const maxFaults = 1000

// seriesID names one key of one rollup.
type seriesID struct{ rollup, key string }

// fault is a series that is known not to be right. It replaces the series' marks, so that the rounds can finish
// and the other series stay fresh.
type fault struct {
	Rollup string `json:"rollup"` // the ID
	Key    []byte `json:"key"`
	// Wrong is set if the stored buckets must not be served. Otherwise they count what was stored before Since.
	Wrong  bool      `json:"wrong,omitempty"`
	Since  time.Time `json:"since"`
	Cause  string    `json:"cause"`
	Marked period    `json:"marked"`
	// Serial is new with each change, so that a fault is removed only by work that began after the last.
	Serial uint32 `json:"serial"`
}

func (f *fault) id() seriesID { return seriesID{f.Rollup, string(f.Key)} }

// wrongSeries returns the fault of a series whose buckets must all be computed again. The cause is shown to readers.
func wrongSeries(id seriesID, cause string) fault {
	return fault{Rollup: id.rollup, Key: []byte(id.key), Wrong: true, Since: time.Now().UTC(), Cause: cause, Marked: allTime}
}

// causeOf returns the text that readers are shown. A store's own errors name servers and may quote events, so they go only to the log.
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
	err = document.Update(ctx, table, catalogAddress, "faults", func(list *faults) error {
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
	f.Marked = period{min(f.Marked.From, other.Marked.From), max(f.Marked.To, other.Marked.To)}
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

// removeFaults removes the faults that have not changed since they were read.
func removeFaults(ctx context.Context, table driver.Table, repaired faults) error {
	if len(repaired) == 0 {
		return nil
	}
	return document.Update(ctx, table, catalogAddress, "faults", func(list *faults) error {
		*list = slices.DeleteFunc(*list, func(f fault) bool {
			done := repaired.of(f.id())
			return done != nil && done.Serial == f.Serial
		})
		return nil
	})
}

// isUndecodable reports whether an error concerns one stored cell, and not the whole table.
func isUndecodable(err error) bool {
	return errors.Is(err, errDamaged) || errors.Is(err, driver.ErrNewerFormat)
}

// earlier returns the earlier of two times, ignoring one that is zero.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

const (
	// maxNamed is how many faults are named in a list of problems, and in the metrics.
	maxNamed = 10
	// behindAfter is a lag of new events that is too long to be explained by a backlog or a killed writer.
	behindAfter = 2 * yieldFor
)

// Problems returns what is wrong with the rollups, in sentences. It is empty when all is well.
func (r *Reader) Problems(ctx context.Context) []string {
	v, err := r.view(ctx)
	if err != nil {
		return []string{fmt.Sprintf("the state of the rollups cannot be read: %v", err)}
	}
	var problems []string
	for _, found := range v.active() {
		problems = append(problems, v.problems(found)...)
	}
	if len(v.active()) > 0 {
		problems = append(problems, v.sharedProblems()...)
	}
	if lag := v.at.Sub(v.fresh.RecentUntil); lag > behindAfter {
		problems = append(problems, fmt.Sprintf("the rollups are %s behind, and alerts wait for them: see that a tracker runs, and its log", lag.Round(time.Second)))
	}
	return problems
}

// sharedProblems returns those that concern every rollup.
func (v *view) sharedProblems() []string {
	all := unmarked{problems: slices.Clone(v.unmarked.problems)}
	if since := v.Refresh.since(); !since.IsZero() {
		all.report(since, v.Refresh.Why+": the trackers build them again")
	}
	return all.problems
}

// faultsOf returns the faults of one rollup.
func (v *view) faultsOf(r rollup) faults {
	return slices.DeleteFunc(slices.Clone(v.faults), func(f fault) bool { return f.Rollup != r.ID })
}

func (v *view) problems(r rollup) (problems []string) {
	if r.Invalid != "" && !v.built(r) {
		problems = append(problems, fmt.Sprintf("rollup %s does not answer until the trackers have built it again, because %s", r.Name, r.Invalid))
	}
	list := v.faultsOf(r)
	for _, f := range list[:min(len(list), maxNamed)] {
		problems = append(problems, f.describe(r))
	}
	if len(list) > maxNamed {
		problems = append(problems, fmt.Sprintf("rollup %s has %d more keys that are not right", r.Name, len(list)-maxNamed))
	}
	return problems
}

func (f *fault) describe(r rollup) string {
	what := "lacks the events since " + f.Since.Format(time.RFC3339)
	if f.Wrong {
		what = "does not answer"
	}
	return fmt.Sprintf("key %.64q of rollup %s %s, and raises no alerts, until the trackers have mended it: %s", asText(string(f.Key)), r.Name, what, f.Cause)
}
