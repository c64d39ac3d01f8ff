package rollup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

// unmarked describes the changes to old tables that may not have reached the marks yet.
type unmarked struct {
	// since is a time before which there are none. It is zero if there are none at all.
	since    time.Time
	problems []string
}

func (u *unmarked) hold(since time.Time) { u.since = earlier(u.since, since) }

func (u *unmarked) report(since time.Time, why string) {
	u.hold(since)
	u.problems = append(u.problems, fmt.Sprintf("the rollups may miscount events since %s, because %s", since.Format(time.RFC3339), why))
}

// unmarked reads only the control table. Work moves from what it reads to the marks and the catalog, so read those afterwards.
func (w *Watcher) unmarked(ctx context.Context) (u unmarked, _ error) {
	if w == nil {
		return u, nil
	}
	state, err := w.Control.State(ctx)
	if err != nil || state.Retired {
		return u, err
	}
	d, err := loadPoll(ctx, w.Control.Table())
	if err != nil {
		return u, err
	}
	last := d.Value
	polled := cmp.Or(last.Began, state.Since)
	if last.Began.IsZero() || len(last.Mutable) > 0 || (state.Authority() == composite.New && len(last.Unfollowed) > 0) {
		u.hold(polled)
	}
	if len(last.Uncopied) > 0 && state.Authority() == composite.New {
		u.report(last.UncopiedSince, "Cassandra may lack changes to "+phase.ListTables(last.Uncopied)+": `migrator status` says what to do")
	}
	for _, follower := range w.Followers() {
		progress, err := u.addFollower(ctx, follower, last, polled)
		if err != nil {
			return u, err
		}
		for _, gap := range progress.Gaps { // the next poll asks for a refresh
			u.hold(beginningOf(gap, polled))
		}
	}
	for _, copier := range w.copiersRead(state) {
		progress, err := u.addFollower(ctx, copier, last, polled)
		if err != nil {
			return u, err
		}
		for _, gap := range progress.Gaps {
			switch {
			case gap.First: // Uncopied says whether a table has changed
			case gap.Rewritten: // it closes by itself
				u.hold(beginningOf(gap, polled))
			default:
				u.report(beginningOf(gap, polled), describeGap(copier, gap)+": `verifier run --repair` copies them")
			}
		}
	}
	u.problems = slices.Compact(slices.Sorted(slices.Values(u.problems)))
	return u, nil
}

// addFollower takes in how far a follower is behind, unless polling has taken over from it.
func (u *unmarked) addFollower(ctx context.Context, follower feed.Follower, last poll, polled time.Time) (feed.Progress, error) {
	progress, err := follower.Progress(ctx)
	if err != nil || slices.Contains(last.Unlogged, follower.Server()) {
		return progress, err
	}
	caughtUp := cmp.Or(progress.CaughtUp, polled)
	u.hold(caughtUp)
	if progress.Failure != "" && !progress.KeepsUp() {
		// A server's own errors may name hosts, so they are not for every reader of a rollup.
		u.report(caughtUp, "following the binary log of "+follower.Server()+" fails: `migrator status` says why")
	}
	return progress, nil
}
