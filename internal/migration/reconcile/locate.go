package reconcile

import (
	"context"
	"slices"

	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// locate is the second scan, which picks the entries that the sketch of all ranges suspects.
func (v *verification) locate(ctx context.Context, total sketch) error {
	runner := v.newRunner(family.LocateCheckpoints)
	runner.Handle = func(ctx context.Context, r job.Range, w job.Window) (job.Counts, error) {
		var suspects []suspect
		var ofTables, ofCopies []driver.Entry
		var h hasher
		err := v.eachTerm(ctx, r, v.inScope(r, w).Entries, func(term term) {
			switch {
			case v.readsSingly(r, term.Entry) || !total.suspects(h.hashKey(term.Key)):
			case v.comparesOldTables() && r.Foreign:
				if *total.timeCell(term.Key.Time) != 0 { // otherwise Cassandra has some copy of the row, which is checked there
					ofTables = append(ofTables, term.Entry)
				}
			case v.comparesOldTables() && term.held && term.side == composite.New && term.Foreign():
				ofCopies = append(ofCopies, term.Entry)
			default:
				suspects = append(suspects, newSuspect(r, term))
			}
		})
		if err != nil {
			return job.Counts{}, err
		}
		uncalledFor, current, err := v.askTables(ctx, ofCopies)
		if err != nil {
			return job.Counts{}, err
		}
		lacking, err := v.askCassandra(ctx, append(ofTables, current...))
		if err != nil {
			return job.Counts{}, err
		}
		return job.Counts{}, v.keepDiffering(ctx, append(suspects, suspectsInCassandra(append(uncalledFor, lacking...))...))
	}
	_, _, err := runner.Run(ctx)
	return err
}

// askTables returns those entries of copies that no row calls for now, asking about many with each query. Of the rows that
// have changed since, it returns the entries that they call for instead.
func (v *verification) askTables(ctx context.Context, entries []driver.Entry) (uncalledFor, current []driver.Entry, _ error) {
	rows := make([]*driver.Row, len(entries))
	for i, entry := range entries {
		rows[i] = entry.Row
	}
	fates, err := v.vanished.Judge(ctx, rows)
	for _, entry := range entries {
		fate := fates[entry.Key]
		if (isCurrent(fate, entry.Key) && v.belongs(fate.Current, entry.Partition)) || (fate.Purged && entry.Partition.IsHistory()) {
			continue
		}
		uncalledFor = append(uncalledFor, entry)
		if fate.Current != nil && !isCurrent(fate, entry.Key) {
			current = v.checked.Place(current, fate.Current)
		}
	}
	return uncalledFor, current, err
}

// askCassandra returns those of the entries that it lacks, or holds with other content. It reads each once.
func (v *verification) askCassandra(ctx context.Context, wanted []driver.Entry) ([]driver.Entry, error) {
	held := rowSet{}
	for _, entry := range wanted {
		held.want(list{composite.New, entry.Partition}, entry.Key)
	}
	err := v.readAll(ctx, held)
	return slices.DeleteFunc(wanted, func(entry driver.Entry) bool {
		found := held[list{composite.New, entry.Partition}][entry.Key]
		return found != nil && *found == *entry.Row
	}), err
}

func suspectsInCassandra(entries []driver.Entry) []suspect {
	suspects := make([]suspect, len(entries))
	for i, entry := range entries {
		suspects[i] = newSuspect(job.Range{}, term{Entry: entry, side: composite.New})
	}
	return suspects
}
