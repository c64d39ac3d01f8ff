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
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

var marksAddress = family.TableMarks.Row("")

// The documents at marksAddress.
const (
	copiedField   = "copied"   // the position at the start of the last backfill or clean verification
	verifiedField = "verified" // the position at the start of the last clean verification
	knownField    = "known"    // see loadKnown
	followedField = "followed"
)

const (
	followEvery = 500 * time.Millisecond
	// maxFollowerLag is how long ago a follower may last have caught up with a table, and still count as keeping up.
	maxFollowerLag = 15 * time.Second
)

// followed is how far the follower has come.
type followed struct {
	Epoch    int64                `json:"epoch"`
	Marks    feed.Position        `json:"marks"`
	CaughtUp map[string]time.Time `json:"caught_up"`
}

func (f followed) keepsUpWith(table string) bool {
	return time.Since(f.CaughtUp[table]).Abs() <= maxFollowerLag
}

func (f followed) isRunning() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(f.CaughtUp)), f.keepsUpWith)
}

func (w *Worker) loadFollowed(ctx context.Context) (followed, error) {
	d, err := document.Load[followed](ctx, w.Control.Table(), marksAddress, followedField)
	return d.Value, err
}

// follower copies the rows that applications add to their old tables.
type follower struct {
	*Worker
	state    phase.State // at its start
	feed     *feed.Feed
	scanner  job.Scanner // not throttled
	caughtUp map[string]time.Time
	listed   time.Time // when it last listed the tables
	counts   job.Counts

	// The copying of new tables runs beside the rounds, and leaves its outcome here.
	mu         sync.Mutex
	newCounts  job.Counts
	newFailure error
}

// Follow copies new rows of the old tables to Cassandra, from where the last copy began, until ctx ends. It copies a
// new table whole first. It outlasts outages, and after each round reports its totals and what failed.
func (w *Worker) Follow(ctx context.Context, report func(job.Counts, error)) (job.Counts, error) {
	state, token, err := w.authoriseBackfill(ctx, composite.New)
	if err != nil {
		return job.Counts{}, err
	}
	f := &follower{Worker: w, state: state, caughtUp: map[string]time.Time{}}
	f.feed = feed.New(&f.scanner, cmp.Or(w.Parallel, job.DefaultParallel))
	if err := f.resume(ctx); err != nil {
		return job.Counts{}, err
	}
	stop := periodic.Start(ctx, periodic.Task{Interval: time.Second, AfterFailure: 3 * time.Second, Do: func(ctx context.Context) error { return f.copyNewTables(ctx, token) }})
	defer stop()
	for ctx.Err() == nil {
		state, err := w.Control.State(ctx)
		if err == nil && state.Rung == phase.Cassandra {
			break // the gate to this rung has checked that the tables no longer change
		}
		if err == nil {
			if err := state.Honours(token); err != nil {
				return f.counts, err
			}
			err = errors.Join(f.round(ctx), f.collectNewTables())
		}
		if ctx.Err() == nil {
			report(f.counts, err)
		}
		_ = periodic.Sleep(ctx, followEvery)
	}
	return f.counts, nil
}

// resume starts the feed where the last follower of this epoch stopped.
func (f *follower) resume(ctx context.Context) error {
	if !f.state.Cassandra.IsBackfilled() {
		return phase.Refuse(phase.GateBackfill, "migrator backfill", "the old tables have not been copied whole, so there is nothing to follow on from")
	}
	before, err := f.loadFollowed(ctx)
	if before.Epoch == f.state.Epoch {
		maps.Copy(f.feed.Position, before.Marks)
	}
	return err
}

// copyNewTables copies and verifies the tables that have never been copied. That is a job, since they may be large.
func (f *follower) copyNewTables(ctx context.Context, token phase.FencingToken) error {
	tables, listErr := f.listTables(ctx)
	copied, err := f.loadMarks(ctx, copiedField)
	var counts job.Counts
	if names := slices.DeleteFunc(namesOf(tables), copied.Has); listErr == nil && err == nil && len(names) > 0 {
		quiet := *f.Worker
		quiet.Report = nil
		if counts, err = quiet.copyTables(ctx, f.state, token, names); err == nil {
			_, err = quiet.VerifyNewTables(ctx)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.newCounts.Add(counts)
	f.newFailure = err
	return err
}

// collectNewTables adds what copyNewTables has copied to the totals, and returns its last failure.
func (f *follower) collectNewTables() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.counts.Add(f.newCounts)
	f.newCounts = job.Counts{}
	return f.newFailure
}

// followable returns the tables that have a position. One that the feed lacks gets that of its last copy, if it has had one.
func (f *follower) followable(ctx context.Context, now time.Time) ([]driver.ForeignTable, error) {
	tables, err := f.listTables(ctx)
	names := namesOf(tables)
	for _, name := range names {
		if _, seen := f.caughtUp[name]; !seen {
			f.caughtUp[name] = f.listed // it had no rows then
		}
	}
	if err == nil {
		maps.DeleteFunc(f.caughtUp, func(name string, _ time.Time) bool { return !slices.Contains(names, name) })
		f.listed = now
	}
	if lacking := slices.DeleteFunc(names, f.feed.Position.Has); len(lacking) > 0 {
		copied, loadErr := f.loadMarks(ctx, copiedField)
		err = errors.Join(err, loadErr)
		for _, name := range lacking {
			if copied.Has(name) {
				f.feed.Position[name] = copied[name]
			}
		}
	}
	return slices.DeleteFunc(tables, func(table driver.ForeignTable) bool { return !f.feed.Position.Has(table.Name()) }), err
}

func (f *follower) round(ctx context.Context) error {
	start := time.Now().UTC()
	tables, listErr := f.followable(ctx, start)
	var mu sync.Mutex
	byTable := map[string]job.Counts{}
	caughtUp, err := f.feed.Read(ctx, tables, func(ctx context.Context, changes feed.Changes) error {
		if changes.Unlisted != nil {
			return changes.Unlisted
		}
		if err := f.Vanished().NoteCopied(ctx, changes.Table, changes.Rows); err != nil {
			return err
		}
		counts, _, err := copyRows(ctx, &f.scanner, f.Stores[composite.New], f.Schema(f.state), changes.Rows)
		counts.Add(job.Counts{Read: changes.Rejected, Quarantined: changes.Rejected}) // the next verification lists them
		mu.Lock()
		defer mu.Unlock()
		counts.Add(byTable[changes.Table])
		byTable[changes.Table] = counts
		return err
	})
	for _, name := range caughtUp { // the rows of the other tables come again
		f.caughtUp[name] = start
		f.counts.Add(byTable[name])
	}
	// Of two followers either may win: both have copied all that lies before their positions.
	return errors.Join(listErr, err, document.Update(ctx, f.Control.Table(), marksAddress, followedField, func(stored *followed) error {
		*stored = followed{Epoch: f.state.Epoch, Marks: f.feed.Position, CaughtUp: f.caughtUp}
		return nil
	}))
}

// loadMarks returns a stored position, which is never nil.
func (w *Worker) loadMarks(ctx context.Context, field string) (feed.Position, error) {
	d, err := document.Load[feed.Position](ctx, w.Control.Table(), marksAddress, field)
	if d.Value == nil {
		return feed.Position{}, err
	}
	return d.Value, err
}

// saveMarks adds some tables' marks to a stored position. It removes those of tables that are gone: a scan may have ended
// early, so such a table counts as new if it comes back.
func (w *Worker) saveMarks(ctx context.Context, field string, marks feed.Position) error {
	if len(marks) == 0 {
		return nil
	}
	return document.Update(ctx, w.Control.Table(), marksAddress, field, func(stored *feed.Position) error {
		tables, err := w.listTables(ctx)
		if *stored == nil {
			*stored = feed.Position{}
		}
		maps.Copy(*stored, marks)
		names := namesOf(tables)
		maps.DeleteFunc(*stored, func(name string, _ driver.Mark) bool { return !slices.Contains(names, name) })
		return err
	})
}

// backlog is what Cassandra lacks of the old tables.
type backlog struct {
	tables []driver.ForeignTable // all that exist
	// uncopied holds the tables that have come since the backfill.
	uncopied map[string]feed.Size
	// unfollowed have changed since they were last copied, with no follower keeping up.
	unfollowed []string
}

func (w *Worker) backlog(ctx context.Context, state phase.State) (b backlog, err error) {
	if b.tables, err = w.listTables(ctx); err != nil || len(b.tables) == 0 {
		return b, err
	}
	copied, err := w.loadMarks(ctx, copiedField)
	if err != nil {
		return b, err
	}
	if state.Cassandra.IsBackfilled() || state.Rung == phase.Cassandra { // until then, the gate backfill speaks for them
		if b.uncopied, err = copied.Sizes(ctx, b.tables); err != nil {
			return b, err
		}
	}
	changed, err := copied.Changed(ctx, b.tables)
	if err != nil {
		return b, err
	}
	follower, err := w.loadFollowed(ctx)
	b.unfollowed = slices.DeleteFunc(changed, follower.keepsUpWith)
	return b, err
}

// Unfollowed returns the old tables that have changed since they were last copied, with no follower keeping up.
// A new table has changed once it has rows. A follower has as long for its first few as for those of any table.
func (w *Worker) Unfollowed(ctx context.Context) ([]string, error) {
	if w.Tables == nil {
		return nil, nil
	}
	state, err := w.Control.State(ctx)
	if err != nil {
		return nil, err
	}
	b, err := w.backlog(ctx, state)
	if err != nil {
		return nil, err
	}
	for name, size := range b.uncopied {
		if size == feed.Large || (size == feed.Small && !w.followerTakesUp(ctx, name)) {
			b.unfollowed = append(b.unfollowed, name)
		}
	}
	slices.Sort(b.unfollowed)
	return b.unfollowed, ctx.Err()
}

// followerTakesUp reports whether a follower keeps up with a new table. It gives a running one a few rounds to see it.
func (w *Worker) followerTakesUp(ctx context.Context, table string) bool {
	const rounds = 10
	for range rounds {
		follower, err := w.loadFollowed(ctx)
		if _, seen := follower.CaughtUp[table]; seen || err != nil || !follower.isRunning() || periodic.Sleep(ctx, followEvery) != nil {
			return follower.keepsUpWith(table)
		}
	}
	return false
}

// isFollowed reports whether a follower may be running.
func (w *Worker) isFollowed(ctx context.Context) bool {
	follower, err := w.loadFollowed(ctx)
	return err != nil || follower.isRunning()
}
