package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

// Coverage says for each old table whether Cassandra has its changes. The gate tables, the trackers' way back and the
// status all go by it.
type Coverage []TableCoverage

// TableCoverage is one table's part of Coverage.
type TableCoverage struct {
	// Table is server/table.
	Table string     `json:"table"`
	State TableState `json:"state"`
	// Reason and Next are set if the state shuts the gate. Reason goes on from the table's name.
	Reason string `json:"reason,omitempty"`
	Next   string `json:"next,omitempty"`
}

// TableState says why Cassandra has a table's changes, or that it may not.
type TableState string

// The states of a table. The last two shut the gate tables.
const (
	Covered    TableState = "covered"     // its server's follower keeps up, and has no gap
	Polled     TableState = "polled"      // it is append-only, and the poller keeps up
	Unchanged  TableState = "unchanged"   // since the last clean verification began
	CatchingUp TableState = "catching_up" // a tracker or `backfill --follow` ends this by itself
	Uncovered  TableState = "uncovered"   // somebody must act
)

// Has reports whether any table is in a state.
func (c Coverage) Has(state TableState) bool {
	return slices.ContainsFunc(c, func(table TableCoverage) bool { return table.State == state })
}

// NeedsRepair reports whether a verification with repairs is all that some table lacks.
func (c Coverage) NeedsRepair() bool {
	return slices.ContainsFunc(c, func(table TableCoverage) bool { return table.Next == repairCommand })
}

// Blockers returns one for each cause, with all the tables that it holds up.
func (c Coverage) Blockers() (blockers []phase.Blocker) {
	var causes []phase.Blocker
	tables := map[phase.Blocker][]string{}
	for _, table := range c {
		if table.Reason == "" {
			continue
		}
		cause := phase.Blocker{Gate: phase.GateTables, Reason: table.Reason, Next: table.Next}
		if tables[cause] == nil {
			causes = append(causes, cause)
		}
		tables[cause] = append(tables[cause], table.Table)
	}
	for _, cause := range causes {
		cause.Reason = phase.ListTables(tables[cause]) + " " + cause.Reason
		blockers = append(blockers, cause)
	}
	return blockers
}

// StaleTables returns the Blockers of the Coverage.
func (w *Worker) StaleTables(ctx context.Context, state phase.State) ([]phase.Blocker, error) {
	coverage, err := w.Coverage(ctx, state)
	return coverage.Blockers(), err
}

// Coverage takes no marks, and asks nothing of a table that is covered. It is empty until the backfill is done, since the
// gate backfill speaks for the tables until then.
func (w *Worker) Coverage(ctx context.Context, state phase.State) (Coverage, error) {
	if w.Tables == nil || state.Retired || (!state.Cassandra.IsBackfilled() && state.Rung < phase.AllReads) {
		return nil, nil
	}
	tables, err := w.listTables(ctx)
	if err != nil {
		return nil, err
	}
	e, err := w.gatherEvidence(ctx, state, tables)
	if err != nil {
		return nil, err
	}
	coverage := make(Coverage, len(tables))
	for i, table := range tables {
		coverage[i] = e.judge(table)
	}
	slices.SortFunc(coverage, func(a, b TableCoverage) int { return cmp.Compare(a.Table, b.Table) })
	return coverage, nil
}

// tableEvidence is what Coverage is judged on.
type tableEvidence struct {
	tableRecords
	state phase.State
	// sizes holds the tables that are not known, or that are neither followed nor in the baseline.
	sizes   map[string]feed.Size
	renamed map[string]string
	// changed names the tables that are not followed, and differ from their baseline.
	changed []string
	// unseen names the tables that have rows, of which their follower has met none.
	unseen []string
}

func (w *Worker) gatherEvidence(ctx context.Context, state phase.State, tables []driver.ForeignTable) (e tableEvidence, err error) {
	e.state = state
	if e.tableRecords, err = w.loadRecords(ctx, state); err != nil {
		return e, err
	}
	if baselineField(state) == copiedField { // the verification that is still to come closes these
		for server, progress := range e.logs {
			progress.Gaps = slices.DeleteFunc(progress.Gaps, func(gap feed.Gap) bool { return gap.First })
			e.logs[server] = progress
		}
	}
	asked := slices.DeleteFunc(slices.Clone(tables), func(table driver.ForeignTable) bool {
		return e.followedAs(table) != "" && e.known.Has(table.Name())
	})
	if e.sizes, err = e.baseline.Sizes(ctx, asked); err != nil {
		return e, err
	}
	if e.renamed, err = w.findRenamed(ctx, withRows(e.sizes)); err != nil {
		return e, err
	}
	unmet := slices.DeleteFunc(withRows(e.sizes), func(name string) bool {
		return e.known.Has(name) || e.renamed[name] != "" || !logOf(e.logs, name).Covers(name)
	})
	if e.unseen, err = w.findUnseen(ctx, unmet); err != nil {
		return e, err
	}
	verified, err := document.Load[unlogged](ctx, w.Control.Table(), marksAddress, unloggedField)
	if err != nil {
		return e, err
	}
	marks := feed.Position{}
	for _, name := range namesOf(asked) {
		size, isNew := e.sizes[name]
		switch {
		case baselineField(state) == verifiedField && verified.Value.mayBeReplayed(logOf(e.logs, name)):
			e.changed = append(e.changed, name)
		case !isNew:
			marks[name] = e.baseline[name]
		case size == feed.Empty && (e.known[name] != nil || !e.known.Has(name)):
			marks[name] = e.known[name] // it may have had rows since it was copied
		default:
			e.changed = append(e.changed, name)
		}
	}
	changed, err := marks.Changed(ctx, asked)
	e.changed = append(e.changed, changed...)
	return e, err
}

// findUnseen is given tables that have just been found to have rows. It returns those that are still not known once their
// follower has passed that moment, as when that runs with another mysql.ignore. It does not wait for a follower that lags.
func (w *Worker) findUnseen(ctx context.Context, names []string) (unseen []string, _ error) {
	const patience = 1500 * time.Millisecond
	for found := time.Now(); len(names) > 0 && time.Since(found) < patience; {
		logs, logsErr := w.LogProgress(ctx)
		known, err := w.KnownTables(ctx)
		if err := errors.Join(logsErr, err, periodic.Sleep(ctx, 50*time.Millisecond)); err != nil {
			return nil, err
		}
		names = without(names, known)
		for _, name := range names {
			if log := logOf(logs, name); log.CaughtUp.After(found) && log.delivers() {
				unseen = append(unseen, name)
			}
		}
		names = without(names, unseen)
	}
	return unseen, nil
}

// followedAs returns Covered, Polled or nothing.
func (f followers) followedAs(table driver.ForeignTable) TableState {
	switch log := logOf(f.logs, table.Name()); {
	case log.Covers(table.Name()):
		return Covered
	case log.leavesToPoller(table) && f.polled.keepsUpWith(table.Name()):
		return Polled
	}
	return ""
}

func (e tableEvidence) judge(table driver.ForeignTable) TableCoverage {
	name, log := table.Name(), logOf(e.logs, table.Name())
	switch followed := e.followedAs(table); {
	case e.renamed[name] != "":
		return renamedFrom(name, e.renamed[name])
	case slices.Contains(e.unseen, name):
		return TableCoverage{name, Uncovered, "has rows that its follower has not met", "restart the trackers with the current config; then " + repairCommand}
	case followed != "":
		return TableCoverage{Table: name, State: followed}
	case log.rewrite() != nil:
		return TableCoverage{name, CatchingUp, "must be copied and checked again: " + log.rewrite().Reason, "migrator backfill"}
	case !slices.Contains(e.changed, name):
		return TableCoverage{Table: name, State: Unchanged}
	case e.pollerTakesUp(table) && e.sizes[name] == feed.Small:
		return TableCoverage{Table: name, State: Polled}
	case e.awaitsCopy(table) || e.pollerTakesUp(table):
		return TableCoverage{name, CatchingUp, "appeared after the backfill, and must be copied", "migrator backfill"}
	}
	return e.whyStale(table, e.state)
}

func renamedFrom(name, former string) TableCoverage {
	return TableCoverage{
		Table: name, State: Uncovered,
		Reason: fmt.Sprintf("holds rows that were copied from %s, and a copy under its new name would serve them twice", former),
		Next:   "rename it back, or list it under mysql.ignore to go on with the copies that Cassandra has",
	}
}
