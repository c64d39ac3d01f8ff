package repository

import (
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/events"
)

const (
	// settleBudget bounds the rows of one user that a write reads. The sweeper finishes a longer history.
	settleBudget      = 250_000
	settleConcurrency = 32
)

// Versions maps the ids of one user's events to the highest version that each is known to have.
type Versions map[string]int64

// corrections holds Versions by user.
type corrections map[string]Versions

func (c corrections) add(userID, id string, version int64) {
	if c[userID] == nil {
		c[userID] = Versions{}
	}
	c[userID][id] = max(c[userID][id], version)
}

// settleWritten hides what the batch's corrections replace, and those of its first versions that come too late.
//
// It runs after the batch is stored, and an event is watched before its rows are read. So of a correction and a first
// version that race, either the correction's read finds the first version or the first version finds the watch.
func (r *Repository) settleWritten(ctx context.Context, batch []events.Event) error {
	written := corrections{}
	for i := range batch {
		event := &batch[i]
		if event.Version > 1 {
			r.corrected.add(event.UserID, event.ID)
		} else if !r.corrected.mayHave(event.UserID, event.ID) {
			continue
		}
		written.add(event.UserID, event.ID, event.Version)
	}
	if len(written) == 0 {
		return nil
	}
	unsettled, err := r.settle(ctx, written, settleBudget)
	if err != nil {
		return err
	}
	return r.note(ctx, unsettled)
}

// settle puts a marker beside every replaced row of the events. It returns those that may have rows it did not see.
func (r *Repository) settle(ctx context.Context, wanted corrections, budget int) (corrections, error) {
	schema := r.Schema()
	var mu sync.Mutex
	var markers []Row
	unsettled := corrections{}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(settleConcurrency)
	for userID, versions := range wanted {
		group.Go(func() error {
			found, err := findVersions(groupCtx, r.store, userID, versions, schema.Cutoff(time.Now()), budget)
			mu.Lock()
			defer mu.Unlock()
			// Markers that exist are written again, as a failed write may have left one in the history alone.
			markers = append(markers, found.markers...)
			for id, version := range found.highest {
				if version > 1 && (found.cutShort || !found.hasFirst[id]) {
					unsettled.add(userID, id, version)
				}
			}
			return err
		})
	}
	if err := group.Wait(); err != nil || len(markers) == 0 {
		return unsettled, err
	}
	return unsettled, r.store.Put(ctx, schema.Batch(markers))
}

// MissingMarkers returns the markers that a user's history should hold for the given events, and does not.
func MissingMarkers(ctx context.Context, store ReadWriter, userID string, versions Versions, cutoff int64) ([]Row, error) {
	found, err := findVersions(ctx, store, userID, versions, cutoff, math.MaxInt)
	var missing []Row
	for _, marker := range found.markers {
		if !found.marked[marker.Key] {
			missing = append(missing, marker)
		}
	}
	return missing, err
}

// foundVersions is what a user's history holds of some events.
type foundVersions struct {
	highest  Versions
	hasFirst map[string]bool
	markers  []Row               // one for each replaced row
	marked   map[events.Key]bool // the markers that are stored
	cutShort bool
}

func findVersions(ctx context.Context, store ReadWriter, userID string, versions Versions, cutoff int64, budget int) (foundVersions, error) {
	found := foundVersions{highest: Versions{}, hasFirst: map[string]bool{}, marked: map[events.Key]bool{}}
	for id, version := range versions {
		found.highest[id] = version
	}
	var rows []Row
	history := Everything(5000)
	history.From.Time = cutoff
	err := EachRow(ctx, store, History(userID), history, func(row *Row) bool {
		if highest, wanted := found.highest[row.Key.ID]; wanted && row.Key.Marker {
			found.marked[row.Key] = true
		} else if wanted {
			found.highest[row.Key.ID] = max(highest, row.Key.Version)
			found.hasFirst[row.Key.ID] = found.hasFirst[row.Key.ID] || row.Key.Version == 1
			rows = append(rows, *row)
		}
		budget--
		found.cutShort = budget == 0
		return !found.cutShort
	})
	for _, row := range rows {
		if row.Key.Version < found.highest[row.Key.ID] {
			row.Key.Marker = true
			found.markers = append(found.markers, row)
		}
	}
	return found, err
}
