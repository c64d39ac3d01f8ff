package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
)

// followers is the stored progress of all that follows the old tables. Asking it costs the tables' servers nothing.
type followers struct {
	logs   map[string]feed.Progress
	polled polled
}

func (w *Worker) loadFollowers(ctx context.Context, state phase.State) (f followers, _ error) {
	logs, logsErr := w.LogProgress(ctx)
	polled, err := w.loadPolled(ctx, state)
	return followers{logs, polled}, errors.Join(logsErr, err)
}

// tableRecords is all that is stored about the old tables.
type tableRecords struct {
	followers
	baseline, copied, known feed.Position
}

func (w *Worker) loadRecords(ctx context.Context, state phase.State) (r tableRecords, _ error) {
	var failures [4]error
	r.known, failures[0] = w.loadKnown(ctx) // first, since the poller records a table before it makes it known
	r.followers, failures[1] = w.loadFollowers(ctx, state)
	r.baseline, failures[2] = w.loadMarks(ctx, baselineField(state))
	r.copied, failures[3] = w.loadMarks(ctx, copiedField)
	return r, errors.Join(failures[:]...)
}

// pollerTakesUp reports whether a running poller is about to find a new table.
func (r tableRecords) pollerTakesUp(table driver.ForeignTable) bool {
	name := table.Name()
	return logOf(r.logs, name).leavesToPoller(table) && !r.known.Has(name) && isRecent(r.polled.Listed) &&
		!r.polled.Marks.Has(name) && r.polled.Unlisted[name] == ""
}

// awaitsCopy reports whether a table is new or was rewritten, and no follower brings all of it.
func (r tableRecords) awaitsCopy(table driver.ForeignTable) bool {
	name, log := table.Name(), logOf(r.logs, table.Name())
	switch {
	case log.rewrite() != nil:
		return true
	case log.delivers():
		return false
	case table.Traits().AppendOnly:
		return !r.baseline.Has(name) && !r.polled.Marks.Has(name) && !r.pollerTakesUp(table)
	}
	return !r.copied.Has(name)
}

// tableLog is a follower's progress as it concerns one table.
type tableLog struct {
	feed.Progress
	server, table string
	// off is set if the config turns the server's log off.
	off bool
}

func logOf(logs map[string]feed.Progress, table string) tableLog {
	server := serverOf(table)
	progress, on := logs[server]
	return tableLog{progress, server, table, !on}
}

// isUsable reports whether a follower has begun, and can read the table's changes from where it stands.
func (l tableLog) isUsable() bool {
	return l.Offset != "" && l.Unavailable == nil && l.Unfollowable[l.table] == ""
}

// delivers reports whether Cassandra has every change to the table once the follower has caught up.
func (l tableLog) delivers() bool { return l.isUsable() && l.GapOf(l.table) == nil }

// rewrite returns the open gap that copying the table alone closes, or nil.
func (l tableLog) rewrite() *feed.Gap {
	if i := slices.IndexFunc(l.Gaps, func(gap feed.Gap) bool { return gap.Rewritten && gap.Table == l.table }); i >= 0 {
		return &l.Gaps[i]
	}
	return nil
}

// leavesToPoller is false for a follower that is merely behind: the poller would reread all that it has ever applied.
func (l tableLog) leavesToPoller(table driver.ForeignTable) bool {
	return table.Traits().AppendOnly && !l.delivers() && l.rewrite() == nil
}

const (
	followCommand = "migrator backfill --follow"
	repairCommand = "verifier run --repair"
)

// compareCommand returns what compares the old tables with their copies, where no gap is open.
func compareCommand(state phase.State) string {
	if state.Rung == phase.AllReads && !state.MySQL.Complete() {
		return "`migrator backfill --reverse`, `verifier run`, and then `verifier run --repair`"
	}
	return repairCommand
}

// whyUnfollowable says what keeps both the log and the poller from a table, until somebody changes a setting.
func (f followers) whyUnfollowable(table driver.ForeignTable, state phase.State) (_ TableCoverage, found bool) {
	name, log := table.Name(), logOf(f.logs, table.Name())
	var reason, fix string
	switch {
	case log.off:
		reason, fix = log.server+" has binlog: off", "remove binlog: off"
	case log.Unavailable != nil:
		reason, fix = "the binary log is unavailable: "+log.Unavailable.Reason, log.Unavailable.Fix
	case log.Unfollowable[name] != "":
		reason, fix = "the binary log omits changes: "+log.Unfollowable[name], "remove that cause"
	default:
		return TableCoverage{}, false
	}
	fixes := []string{fix}
	switch unlisted := f.polled.Unlisted[name]; {
	case !table.Traits().AppendOnly:
		fixes = append(fixes, "set append_only: true if rows are never updated or deleted")
	case unlisted != "":
		reason += "; and polling cannot find its new rows: " + unlisted
		fixes = append(fixes, "mend that")
	default:
		return TableCoverage{}, false
	}
	fixes = append(fixes, "stop the application that writes there")
	return TableCoverage{Table: name, State: Uncovered, Reason: reason, Next: strings.Join(fixes, "; or ") + "; then " + compareCommand(state)}, true
}

// whyStale explains a table that has changed, and that is not covered.
func (f followers) whyStale(table driver.ForeignTable, state phase.State) TableCoverage {
	name, log := table.Name(), logOf(f.logs, table.Name())
	stale := func(next, reason string) TableCoverage {
		return TableCoverage{Table: name, State: Uncovered, Reason: reason, Next: next}
	}
	// waits is for a follower that opens the gate by itself, if it runs and does not fail.
	waits := func(failure, reason string) TableCoverage {
		if failure != "" {
			return stale("mend that, and keep a tracker or `"+followCommand+"` running", reason+": "+failure)
		}
		return TableCoverage{Table: name, State: CatchingUp, Reason: reason, Next: followCommand}
	}
	if why, found := f.whyUnfollowable(table, state); found {
		why.Reason = "changed, and " + why.Reason
		return why
	}
	switch gap := log.GapOf(name); {
	case log.leavesToPoller(table) && f.polled.Unlisted[name] == "":
		return waits(f.polled.Failure, "changed, and no follower is keeping up with the new rows")
	case !log.KeepsUp() && log.Failure == "" && isRecent(log.LastChange):
		return TableCoverage{name, CatchingUp, "changed, and the follower of " + log.server + " is working off a backlog", "wait for it; if its lag keeps growing, look for a slow store"}
	case !log.KeepsUp() && log.Failure == "":
		return waits("", "changed, and no follower of "+log.server+" is keeping up ("+log.Trouble()+")")
	case !log.KeepsUp() || gap == nil:
		return waits(cmp.Or(log.Failure, log.Trouble()), "changed, and the follower of "+log.server+" is failing")
	default:
		return stale(repairCommand, "changed, and the follower of "+log.server+" may have missed changes: "+gap.Reason)
	}
}
