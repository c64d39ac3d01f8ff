package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
)

// logStart is one server's log when a verification began.
type logStart struct {
	// GapCount is that of its follower. A clean verdict closes the gaps up to it.
	GapCount int64 `json:"gap_count,omitempty"`
	// Offset and Tables are a position from before any scan. They are empty if the log was unavailable.
	Offset driver.LogOffset `json:"offset,omitempty"`
	Tables []byte           `json:"tables,omitempty"`
	// Applied is its follower's feed.Progress.AsOf, if the log was unavailable.
	Applied time.Time `json:"applied,omitzero"`
}

func (s logStart) position() driver.LogPosition {
	return driver.LogPosition{Offset: s.Offset, Tables: s.Tables}
}

// laterGap returns a table's open gap that was found after the start, or nil.
func (s logStart) laterGap(progress feed.Progress, table string) *feed.Gap {
	progress.Gaps = slices.DeleteFunc(slices.Clone(progress.Gaps), func(gap feed.Gap) bool { return gap.Number <= s.GapCount })
	return progress.GapOf(table)
}

// logStarts holds them by server.
type logStarts map[string]logStart

func isUnavailable(err error) bool {
	_, unavailable := errors.AsType[*driver.LogUnavailable](err)
	return unavailable
}

func serverOf(table string) string {
	server, _, _ := strings.Cut(table, "/")
	return server
}

// startLogs notes where the logs are, and returns once Cassandra has all that lies before that.
func (w *Worker) startLogs(ctx context.Context) (logStarts, error) {
	if wanted, err := w.wantsChanges(ctx); !wanted || err != nil || len(w.Logs) == 0 {
		return nil, err
	}
	starts := logStarts{}
	for _, source := range w.Logs {
		position, err := source.Start(ctx)
		if err != nil && !isUnavailable(err) {
			return nil, err
		}
		starts[source.Server()] = logStart{Offset: position.Offset, Tables: position.Tables}
	}
	if err := w.site().AwaitFollowers(ctx); err != nil {
		return nil, err
	}
	all, err := w.LogProgress(ctx)
	for server, start := range starts {
		start.GapCount = all[server].GapCount
		if start.Offset == "" {
			start.Applied = all[server].AsOf
		}
		starts[server] = start
	}
	return starts, err
}

// Unproven is an old table that may have changed since a verification began, without Cassandra getting that.
type Unproven struct {
	Table  string `json:"table"`
	Reason string `json:"reason"`
	// gap is set if the log is followed, but has missed something.
	gap bool
}

func (u Unproven) String() string {
	return fmt.Sprintf("the verdict does not cover what has changed in %s since the run began: %s", u.Table, u.Reason)
}

// unproven returns the tables that have had a gap since the logs started, or have changed since the marks without their
// log being followed. A table that the marks lack has changed if it has rows.
func (w *Worker) unproven(ctx context.Context, starts logStarts, marks feed.Position) (found []Unproven, _ error) {
	tables, err := w.listTables(ctx)
	if err != nil {
		return nil, err
	}
	followed, err := w.followedLogs(ctx)
	if err != nil {
		return nil, err
	}
	var unfollowed []driver.ForeignTable
	for _, table := range tables {
		name := table.Name()
		progress, isFollowed := followed[serverOf(name)]
		if gap := starts[serverOf(name)].laterGap(progress, name); gap != nil {
			found = append(found, Unproven{name, "its binary log has a gap, as " + gap.Reason, true})
		} else if !isFollowed || starts[serverOf(name)].Offset == "" || progress.Unfollowable[name] != "" {
			unfollowed = append(unfollowed, table)
		}
	}
	changed, err := marks.Changed(ctx, unfollowed)
	if err != nil {
		return nil, err
	}
	sizes, err := marks.Sizes(ctx, unfollowed)
	for _, name := range append(changed, withRows(sizes)...) {
		reason := "its binary log is not followed"
		if omits := followed[serverOf(name)].Unfollowable[name]; omits != "" {
			reason = omits
		}
		found = append(found, Unproven{Table: name, Reason: reason})
	}
	return found, err
}

// followedLogs awaits the followers, and returns the progress of those whose log is available, by server.
func (w *Worker) followedLogs(ctx context.Context) (map[string]feed.Progress, error) {
	if err := w.site().AwaitFollowers(ctx); err != nil {
		return nil, err
	}
	all, err := w.LogProgress(ctx)
	if err != nil {
		return nil, err
	}
	for _, source := range w.Logs {
		if _, err := source.End(ctx); isUnavailable(err) || all[source.Server()].Offset == "" {
			delete(all, source.Server())
		} else if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// leftUnproven returns the tables of which a verdict must say that it does not cover their changes.
func (j *jobRun) leftUnproven(ctx context.Context) ([]Unproven, error) {
	found, err := j.unproven(ctx, j.LogStarts, j.Marks)
	if err != nil {
		return nil, err
	}
	polled, err := j.polledTables(ctx)
	return slices.DeleteFunc(found, func(u Unproven) bool { return !u.gap && slices.Contains(polled, u.Table) }), err
}

// recordCopiesRight acts if the latest runs have found the copies right in every pod that serves. It closes the gaps that were
// open when they began, and has the next verification of changes start there.
func (w *Worker) recordCopiesRight(ctx context.Context, total *tally) error {
	clean := total.clean
	if total.clean = nil; len(clean) == 0 {
		return nil
	}
	state, err := w.Control.State(ctx)
	if err != nil {
		return err
	}
	for _, pod := range state.PodsIn(phase.Serving) {
		if !slices.ContainsFunc(clean, func(j *jobRun) bool { return j.FencingToken.Pod == pod || j.FencingToken.Pod == "" }) {
			return nil
		}
	}
	for _, follower := range w.Followers() {
		count := clean[0].LogStarts[follower.Server()].GapCount
		for _, j := range clean {
			count = min(count, j.LogStarts[follower.Server()].GapCount)
		}
		if err := follower.CloseGaps(ctx, count, func(feed.Gap) bool { return true }); err != nil {
			return err
		}
	}
	return w.saveBaseline(ctx, slices.MinFunc(clean, func(a, b *jobRun) int { return a.Started.Compare(b.Started) }))
}

// polledTables names those that the poller keeps up with. It sees all of their changes, as they are append-only.
func (w *Worker) polledTables(ctx context.Context) ([]string, error) {
	state, err := w.Control.State(ctx)
	if err != nil {
		return nil, err
	}
	p, err := w.loadPolled(ctx, state)
	return slices.DeleteFunc(slices.Collect(maps.Keys(p.CaughtUp)), func(name string) bool { return !p.keepsUpWith(name) }), err
}
