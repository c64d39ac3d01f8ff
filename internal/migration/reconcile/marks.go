package reconcile

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

var marksAddress = family.TableMarks.Row("")

// The documents at marksAddress.
const (
	copiedField   = "copied"   // the position at the start of the last backfill or clean verification
	verifiedField = "verified" // the position at the start of the last clean verification
	knownField    = "known"    // see loadKnown
	polledField   = "polled"
	unloggedField = "unlogged" // see unlogged
)

// baselineField names the marks at which Cassandra is taken to have been right. Until it is verified, the gate verify
// answers for what its backfill did.
func baselineField(state phase.State) string {
	if state.Cassandra.Complete() || state.Rung >= phase.AllReads {
		return verifiedField
	}
	return copiedField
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

// unlogged holds the tables that were last verified without their server's log, each with the logStart.Applied of that job.
//
// A follower that resumes from an earlier position puts outdated rows back, until it has caught up without a gap.
// The table's mark cannot show that.
type unlogged map[string]time.Time

// mayBeReplayed reports whether a follower may have applied changes that are older than a table's verdict.
func (u unlogged) mayBeReplayed(log tableLog) bool {
	applied, has := u[log.table]
	return has && !log.AsOf.Equal(applied)
}

// saveVerified records that Cassandra's copies were right at some marks.
func (j *jobRun) saveVerified(ctx context.Context, marks feed.Position) error {
	if len(marks) == 0 {
		return nil
	}
	err := document.Update(ctx, j.Control.Table(), marksAddress, unloggedField, func(stored *unlogged) error {
		next := unlogged{}
		maps.Copy(next, *stored)
		for name := range marks {
			delete(next, name)
			if start := j.LogStarts[serverOf(name)]; start.Offset == "" {
				next[name] = start.Applied
			}
		}
		if maps.EqualFunc(next, *stored, time.Time.Equal) {
			return document.ErrUnchanged
		}
		*stored = next
		return nil
	})
	if err != nil {
		return err
	}
	return j.saveMarks(ctx, verifiedField, marks)
}

// loadKnown returns every table that Cassandra may hold rows of, with its mark from before the first was copied.
// That is nil for a table that release 0.1.0 copied, or that a follower came to first.
func (w *Worker) loadKnown(ctx context.Context) (feed.Position, error) {
	known, err := w.loadMarks(ctx, knownField)
	if err != nil {
		return nil, err
	}
	copied, err := w.loadMarks(ctx, copiedField)
	for name := range copied {
		if !known.Has(name) {
			known[name] = nil
		}
	}
	return known, err
}

// KnownTables names every old table that a job has ever begun to copy or verify.
func (w *Worker) KnownTables(ctx context.Context) ([]string, error) {
	known, err := w.loadKnown(ctx)
	return slices.Sorted(maps.Keys(known)), err
}

// GoneTables names the KnownTables that no longer exist, or are no longer mapped.
func (w *Worker) GoneTables(ctx context.Context) ([]string, error) {
	tables, err := w.listTables(ctx)
	if err != nil {
		return nil, err
	}
	known, err := w.KnownTables(ctx)
	return without(known, namesOf(tables)), err
}

func (w *Worker) addKnown(ctx context.Context, marks feed.Position) error {
	known, err := w.loadKnown(ctx)
	if err != nil {
		return err
	}
	return document.Update(ctx, w.Control.Table(), marksAddress, knownField, func(stored *feed.Position) error {
		all := feed.Position{}
		for _, olderWins := range []feed.Position{marks, known, *stored} {
			maps.Copy(all, olderWins)
		}
		*stored = all
		return nil
	})
}

func namesOf(tables []driver.ForeignTable) (names []string) {
	for _, table := range tables {
		names = append(names, table.Name())
	}
	return names
}

func without(names, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(unwanted, name) })
}

func withRows(sizes map[string]feed.Size) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(sizes)), func(name string) bool { return sizes[name] == feed.Empty })
}
