package reconcile

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// tableCopier copies the rows of tables that may have outdated copies, and checks what it has done.
type tableCopier struct {
	applier *applier
	reader  *verification
}

func newTableCopier(j *jobRun) tableCopier {
	return tableCopier{&applier{Worker: j.Worker, vanished: j.Vanished()}, &verification{jobRun: j, readers: make(chan struct{}, pointReaders)}}
}

// open counts a range before and after its scan, as a verification does.
func (c tableCopier) open(ctx context.Context, index int, from *job.Checkpoint) (_ job.Handler, err error) {
	counter := &fingerprinter{verification: c.reader, Fingerprints: from.Fingerprints, part: c.reader.Ranges[index]}
	err = counter.beginCount(ctx, from.Cursor != nil)
	save := func(ctx context.Context, checkpoint *job.Checkpoint) (bool, error) {
		if checkpoint.Counted = counter.Counted; checkpoint.Done {
			return true, counter.checkCount(ctx, checkpoint.Scanned)
		}
		return true, nil
	}
	return job.Handler{Handle: c.handle, Save: save}, err
}

func (c tableCopier) handle(ctx context.Context, r job.Range, w job.Window) (job.Counts, error) {
	schema, asOf := c.reader.schema, c.reader.AsOf
	counts, written, err := c.applier.outcomesOfScan(ctx, schema, r.Name(), w.Entries, w.Rejected, asOf)
	if err != nil {
		return counts, err
	}
	if err := c.applier.addOutdated(ctx, written, written.rows()); err != nil {
		return counts, err
	}
	if err := c.applier.write(ctx, schema, written, asOf); err != nil {
		return counts, err
	}
	return counts, c.check(ctx, written)
}

func (o outcomes) rows() (rows []*driver.Row) {
	for _, outcome := range o {
		rows = append(rows, outcome.row)
	}
	return rows
}

// check reads back what was written. A write may rightly have lost to the follower's, if its row has changed meanwhile.
func (c tableCopier) check(ctx context.Context, written outcomes) error {
	wrong, err := c.wrong(ctx, written)
	if err != nil || len(wrong) == 0 {
		return err
	}
	// The row may have changed back, which only the log shows.
	watch, err := c.reader.startWatch(ctx, 0)
	if err != nil {
		return err
	}
	if wrong, err = c.wrong(ctx, wrong); err != nil {
		return err
	}
	named, err := watch.named(ctx, slices.Collect(maps.Keys(wrong)))
	maps.DeleteFunc(wrong, func(key events.Key, _ outcome) bool { return named[key] })
	if err != nil || len(wrong) == 0 {
		return err
	}
	return fmt.Errorf("Cassandra does not show what was written for %d rows, such as %q; `verifier run --repair` examines them", len(wrong), wrong.rows()[0].Key.ID) //nolint:staticcheck // a name
}

// wrong returns the unmet outcomes that the tables still call for.
func (c tableCopier) wrong(ctx context.Context, written outcomes) (outcomes, error) {
	unmet, err := c.unmet(ctx, written)
	if err != nil {
		return nil, err
	}
	fates, err := c.applier.vanished.Judge(ctx, unmet.rows())
	maps.DeleteFunc(unmet, func(key events.Key, o outcome) bool { return isCurrent(fates[key], key) == o.removed })
	return unmet, err
}

// unmet returns the outcomes that a history or a lookup does not show.
func (c tableCopier) unmet(ctx context.Context, written outcomes) (outcomes, error) {
	schema := c.reader.schema
	cutoff := schema.Cutoff(time.Now())
	held := rowSet{}
	for key, o := range written {
		for _, entry := range schema.Place(nil, o.row) {
			held.want(list{composite.New, entry.Partition}, key)
		}
	}
	if err := c.reader.readAll(ctx, held); err != nil {
		return nil, err
	}
	unmet := outcomes{}
	for key, o := range written {
		differs := func(entry driver.Entry) bool {
			found := held[list{composite.New, entry.Partition}][key]
			return o.removed != (found == nil) || (found != nil && *found != *o.row)
		}
		if key.Time >= cutoff && slices.ContainsFunc(schema.Place(nil, o.row), differs) {
			unmet[key] = o
		}
	}
	return unmet, nil
}
