package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

var mismatchAddress = family.Mismatches.Row("")

const (
	mismatchSlots = 200 // a later mismatch replaces the one in its slot, which bounds what is kept
	maxShownBytes = 4096
)

// Mismatch is a difference that a shadow read found, as the stores held it then.
type Mismatch struct {
	Time  time.Time     `json:"time"`
	Index string        `json:"index,omitempty"`
	Value string        `json:"value"` // the user id, if there is no index
	Rows  []MismatchRow `json:"rows"`
}

// MismatchRow holds one row as the JSON text of its event, cut if it is long, or nothing where a store lacks it.
type MismatchRow struct {
	UserID    string `json:"user_id"`
	ID        string `json:"id"`
	Marker    bool   `json:"marker,omitempty"`
	MySQL     string `json:"mysql,omitempty"`
	Cassandra string `json:"cassandra,omitempty"`
	// Changed names the fields that differ, if the row is one of an old table that has changed since it was copied.
	Changed []string `json:"changed,omitempty"`
}

// SaveMismatch keeps a mismatch for an operator to open.
func (c *Control) SaveMismatch(ctx context.Context, found *composite.Mismatch) error {
	mismatch := Mismatch{Time: time.Now().UTC(), Index: found.Partition.Index, Value: found.Partition.Value}
	for _, rows := range pairChanged(found.Rows) {
		var texts [2]string
		var key events.Key
		for side, row := range rows {
			if row != nil {
				event := row.Event()
				text := event.AppendJSON(nil)
				key = row.Key
				texts[side] = string(text[:min(len(text), maxShownBytes)])
			}
		}
		shown := MismatchRow{UserID: key.UserID, ID: key.ID, Marker: key.Marker, MySQL: texts[composite.Old], Cassandra: texts[composite.New]}
		if now, copied := rows[composite.Old], rows[composite.New]; now != nil && copied != nil && now.Key != copied.Key {
			shown.Changed = driver.DifferingFields(copied, now)
		}
		mismatch.Rows = append(mismatch.Rows, shown)
	}
	if mismatch.dropErased(c.Erasures().Current()) > 0 && len(mismatch.Rows) == 0 {
		return nil
	}
	value, err := document.Encode(mismatch)
	if err != nil {
		return err
	}
	slot := fmt.Sprint(xxhash.Sum64String(mismatch.Index+"/"+mismatch.Value) % mismatchSlots)
	return c.table.Set(ctx, mismatchAddress, []driver.Cell{{Field: slot, Value: value}}, family.Mismatches.TTL)
}

// pairChanged joins each old row that only MySQL has with a copy of the same id that only Cassandra has.
func pairChanged(rows [][2]*driver.Row) (paired [][2]*driver.Row) {
	for _, copies := range rows {
		row := cmp.Or(copies[composite.Old], copies[composite.New])
		i := slices.IndexFunc(paired, func(other [2]*driver.Row) bool {
			partner := cmp.Or(other[composite.Old], other[composite.New])
			fillGaps := (copies[composite.Old] == nil && other[composite.New] == nil) || (copies[composite.New] == nil && other[composite.Old] == nil)
			return fillGaps && row.Foreign() && partner.Foreign() && row.Key.ID == partner.Key.ID
		})
		if i < 0 {
			paired = append(paired, copies)
			continue
		}
		for side := range copies {
			paired[i][side] = cmp.Or(paired[i][side], copies[side])
		}
	}
	return paired
}

// recordMismatches handles what reads have found to differ. A mismatch that cannot be recorded now is tried again later.
func (s Supervisor) recordMismatches(ctx context.Context, _ phase.State) (failures error) {
	monitor := s.options.Monitor
	for range len(monitor.mismatches) {
		found := <-monitor.mismatches
		if err := s.recordMismatch(ctx, found); err != nil {
			monitor.enqueue(found)
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

// recordMismatch saves a mismatch, and marks the store that it shows to be wrong as no longer complete.
func (s Supervisor) recordMismatch(ctx context.Context, found *composite.Mismatch) error {
	if err := s.control.SaveMismatch(ctx, s.explained(ctx, found)); err != nil {
		return err
	}
	_, err := s.control.Update(ctx, func(state phase.State) (phase.State, Change, error) {
		next, withdrawn := state.RecordMismatch(suspected(state, found))
		if len(withdrawn) == 0 {
			return state, Change{}, nil
		}
		// The rows are read again after the state, so that a mismatch from before a repair cannot undo that repair's verdict.
		if confirmed, err := s.stillDiffers(ctx, state, found); !confirmed {
			return state, Change{}, err
		}
		var actions []string
		for _, side := range withdrawn {
			actions = append(actions, "a read found that "+phase.StoreName(side)+" differs")
		}
		return next, Change{Action: strings.Join(actions, "; "), Reason: "automatic: `migrator mismatches` shows the rows"}, nil
	})
	return err
}

// explained adds the counterparts of a mismatch's rows if it can. They are only shown, so a failure must not hold it up.
func (s Supervisor) explained(ctx context.Context, found *composite.Mismatch) *composite.Mismatch {
	if s.WithCounterparts == nil {
		return found
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	rows, err := s.WithCounterparts(ctx, found.Rows)
	if err != nil {
		return found
	}
	return &composite.Mismatch{Partition: found.Partition, Rows: rows}
}

// suspected returns the stores that the rows of a mismatch show to be wrong. An event that only Cassandra has may be one
// that MySQL has lost, so it makes both suspect.
func suspected(state phase.State, found *composite.Mismatch) [2]bool {
	for _, copies := range found.Rows {
		row := copies[composite.New]
		if copies[composite.Old] == nil && row.Intact() && !row.Foreign() && state.Reference() == composite.Old {
			return [2]bool{true, true}
		}
	}
	return found.Altered()
}

// stillDiffers reports whether the stores still hold a row as the mismatch found it, and nothing explains that.
func (s Supervisor) stillDiffers(ctx context.Context, state phase.State, found *composite.Mismatch) (bool, error) {
	const clockMargin = time.Minute // Cassandra expires rows by its own clock
	ctx, cancel := context.WithTimeout(ctx, AttemptTimeout)
	defer cancel()
	cutoff := s.Schema(state).Cutoff(time.Now()) + clockMargin.Microseconds()
	for _, copies := range found.Rows {
		row := cmp.Or(copies[composite.Old], copies[composite.New])
		if row.Key.Time < cutoff {
			continue
		}
		if unchanged, err := s.storesHold(ctx, state, found.Partition, row.Key, copies); unchanged || err != nil {
			return unchanged, err
		}
	}
	return false, nil
}

// storesHold reports whether each store that is written has just the given copy of a row, where nil stands for none.
func (s Supervisor) storesHold(ctx context.Context, state phase.State, partition driver.Partition, key events.Key, copies [2]*driver.Row) (bool, error) {
	for side, store := range s.Stores {
		if !state.Rung.Writes(composite.Side(side)) {
			continue
		}
		slice, err := store.Read(ctx, partition, driver.Only(key))
		if err != nil {
			return false, err
		}
		var want []driver.Row
		if copies[side] != nil {
			want = append(want, *copies[side])
		}
		if !slices.Equal(slice.Rows, want) {
			return false, nil
		}
	}
	return true, nil
}

// Mismatches returns the mismatches that are kept, newest first.
func (c *Control) Mismatches(ctx context.Context) ([]Mismatch, error) {
	erased, err := c.Erasures().Recent(ctx)
	if err != nil {
		return nil, err
	}
	all, err := document.LoadAll[Mismatch](ctx, c.table, mismatchAddress)
	mismatches := make([]Mismatch, 0, len(all))
	for _, d := range all {
		if d.Value.dropErased(erased) == 0 || len(d.Value.Rows) > 0 {
			mismatches = append(mismatches, d.Value)
		}
	}
	slices.SortFunc(mismatches, func(a, b Mismatch) int { return b.Time.Compare(a.Time) })
	return mismatches, err
}
