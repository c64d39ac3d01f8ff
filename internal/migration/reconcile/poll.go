package reconcile

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	pollEvery = 500 * time.Millisecond
	// idleSaveEvery is how often a poller with no table to poll shows that it runs.
	idleSaveEvery = feed.MaxLag / 3
)

// polled is how far the poller has come.
type polled struct {
	// Backfilled is Cassandra's evidence of that name. The rest holds only until Cassandra is backfilled anew.
	Backfilled time.Time     `json:"backfilled"`
	Marks      feed.Position `json:"marks"`
	// CaughtUp holds, by table, a time such that all rows that were added before it have been copied.
	CaughtUp map[string]time.Time `json:"caught_up"`
	// Unlisted says, by table, why its new rows cannot be found.
	Unlisted map[string]string `json:"unlisted,omitempty"`
	// Listed is when the tables were last listed, and LastChange when a row was last found.
	Listed     time.Time  `json:"listed"`
	LastChange time.Time  `json:"last_change,omitzero"`
	Failure    string     `json:"failure,omitempty"`
	Counts     job.Counts `json:"counts"`
}

func isRecent(t time.Time) bool { return time.Since(t).Abs() <= feed.MaxLag }

func (p polled) keepsUpWith(table string) bool {
	return isRecent(p.CaughtUp[table]) && p.Unlisted[table] == ""
}

func (w *Worker) loadPolled(ctx context.Context, state phase.State) (polled, error) {
	d, err := document.Load[polled](ctx, w.Control.Table(), marksAddress, polledField)
	if !d.Value.Backfilled.Equal(state.Cassandra.Backfilled) {
		return polled{Backfilled: state.Cassandra.Backfilled}, err
	}
	return d.Value, err
}

// poller copies the new rows of the append-only tables whose changes no binary log delivers.
type poller struct {
	applier
	feed     *feed.Feed
	progress polled
}

// poll runs until it is no longer wanted. It reports the failure of a round and goes on, so that one table holds up no other.
func (w *Worker) poll(ctx context.Context, state phase.State, report func(error)) error {
	stored, err := w.loadPolled(ctx, state)
	if err != nil {
		return err
	}
	p := &poller{applier: applier{Worker: w, vanished: w.Vanished()}, progress: stored}
	p.feed = feed.New(&p.scanner, cmp.Or(w.Parallel, job.DefaultParallel))
	maps.Copy(p.feed.Position, stored.Marks)
	p.progress.CaughtUp = map[string]time.Time{}
	maps.Copy(p.progress.CaughtUp, stored.CaughtUp)
	p.progress.Unlisted = map[string]string{}
	for {
		if err := p.round(ctx, state); err != nil && ctx.Err() == nil && report != nil {
			report(err)
		}
		if err := periodic.Sleep(ctx, pollEvery); err != nil {
			return err
		}
		var wanted bool
		if state, wanted, err = w.stateToFollow(ctx); !wanted || !state.Cassandra.Backfilled.Equal(stored.Backfilled) {
			return err
		}
	}
}

func (p *poller) round(ctx context.Context, state phase.State) error {
	start := time.Now().UTC()
	logs, err := p.LogProgress(ctx)
	if err != nil {
		return err
	}
	tables, listErr := p.listTables(ctx)
	tables = slices.DeleteFunc(tables, func(table driver.ForeignTable) bool { return !logOf(logs, table.Name()).leavesToPoller(table) })
	if len(tables)+len(p.feed.Position) == 0 && start.Sub(p.progress.Listed) < idleSaveEvery {
		return listErr
	}
	if names := namesOf(tables); listErr == nil {
		p.progress.Listed = start
		maps.DeleteFunc(p.feed.Position, func(name string, _ driver.Mark) bool { return !slices.Contains(names, name) })
		maps.DeleteFunc(p.progress.CaughtUp, func(name string, _ time.Time) bool { return !slices.Contains(names, name) })
		maps.DeleteFunc(p.progress.Unlisted, func(name, _ string) bool { return !slices.Contains(names, name) })
	}
	err = errors.Join(listErr, p.read(ctx, state, tables, start))
	p.progress.Failure = ""
	if err != nil {
		p.progress.Failure = err.Error()
	}
	return errors.Join(err, p.save(ctx))
}

// save lets either of two pollers win: both have copied all that lies before their positions.
func (p *poller) save(ctx context.Context) error {
	p.progress.Marks = p.feed.Position
	return document.Update(ctx, p.Control.Table(), marksAddress, polledField, func(stored *polled) error {
		*stored = p.progress
		return nil
	})
}

// read copies the rows that the tables have got since their positions.
func (p *poller) read(ctx context.Context, state phase.State, tables []driver.ForeignTable, start time.Time) error {
	tables, err := p.position(ctx, state, tables)
	if err != nil || len(tables) == 0 {
		return err
	}
	asOf, err := p.now(ctx)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	byTable, unlisted := map[string]job.Counts{}, map[string]string{}
	caughtUp, err := p.feed.Read(ctx, tables, func(ctx context.Context, changes feed.Changes) error {
		counts, err := p.copyChanges(ctx, p.Schema(state), changes, asOf)
		mu.Lock()
		defer mu.Unlock()
		if changes.Unlisted != nil {
			unlisted[changes.Table] = changes.Unlisted.Error()
		}
		counts.Add(byTable[changes.Table])
		byTable[changes.Table] = counts
		return err
	})
	for _, name := range caughtUp { // the rows of the other tables come again
		if unlisted[name] != "" { // it starts from its baseline again, which a verification moves on
			p.progress.Unlisted[name] = unlisted[name]
			delete(p.feed.Position, name)
			delete(p.progress.CaughtUp, name)
			continue
		}
		delete(p.progress.Unlisted, name)
		p.progress.CaughtUp[name] = start
		p.progress.Counts.Add(byTable[name])
		if byTable[name].Read > 0 {
			p.progress.LastChange = time.Now().UTC()
		}
	}
	return err
}

// position starts each table that the feed lacks from its baseline, or a new one from its first row.
// It leaves out a table that has copies but no baseline, also under another name, since those may be outdated.
func (p *poller) position(ctx context.Context, state phase.State, tables []driver.ForeignTable) ([]driver.ForeignTable, error) {
	lacking := slices.DeleteFunc(namesOf(tables), p.feed.Position.Has)
	if len(lacking) == 0 {
		return tables, nil
	}
	baseline, err := p.loadMarks(ctx, baselineField(state))
	if err != nil {
		return nil, err
	}
	known, err := p.loadKnown(ctx)
	if err != nil {
		return nil, err
	}
	renamed, err := p.findRenamed(ctx, lacking)
	if err != nil {
		return nil, err
	}
	for _, name := range lacking {
		if baseline.Has(name) {
			p.feed.Position[name] = baseline[name]
		} else if !known.Has(name) && renamed[name] == "" && p.progress.Unlisted[name] == "" {
			p.feed.Position[name] = nil
			p.progress.CaughtUp[name] = p.progress.Listed // its first rows have as long as those of any table
			err = p.save(ctx)                             // before the table becomes known, or it would seem left out
		}
	}
	return slices.DeleteFunc(tables, func(table driver.ForeignTable) bool { return !p.feed.Position.Has(table.Name()) }), err
}

func (p *poller) copyChanges(ctx context.Context, schema driver.Schema, changes feed.Changes, asOf time.Time) (job.Counts, error) {
	if len(changes.Rows)+len(changes.Rejected) == 0 {
		return job.Counts{}, nil
	}
	renamed, err := p.admitFollowed(ctx, []string{changes.Table})
	if err := cmp.Or(err, refuseRenamed(renamed)); err != nil {
		return job.Counts{}, err
	}
	counts, all, err := p.outcomesOfScan(ctx, schema, changes.Table, changes.Rows, changes.Rejected, asOf)
	if err != nil {
		return counts, err
	}
	return counts, p.write(ctx, schema, all, asOf)
}

// outcomesOfScan returns the puts for rows that were read from a table, and quarantines those that cannot be events.
func (a *applier) outcomesOfScan(ctx context.Context, schema driver.Schema, table string, rows []driver.Entry, rejected []driver.Rejected, asOf time.Time) (job.Counts, outcomes, error) {
	counts := job.Counts{Read: int64(len(rows) + len(rejected)), Quarantined: int64(len(rejected))}
	cutoff := schema.Cutoff(time.Now())
	all := make(outcomes, len(rows))
	for _, entry := range rows {
		if entry.Key.Time < cutoff {
			counts.Expired++
			continue
		}
		counts.Written++
		all[entry.Key] = outcome{row: entry.Row}
	}
	return counts, all, errors.Join(a.vanished.NoteScanned(ctx, table, rows, asOf), a.quarantineFollowed(ctx, rejected))
}
