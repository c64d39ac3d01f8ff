package control

import (
	"context"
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
	mismatchTTL   = 7 * 24 * time.Hour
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
}

// SaveMismatch keeps a mismatch for an operator to open.
func (c *Control) SaveMismatch(ctx context.Context, found *composite.Mismatch) error {
	mismatch := Mismatch{Time: time.Now().UTC(), Index: found.Partition.Index, Value: found.Partition.Value}
	for _, rows := range found.Rows {
		var texts [2]string
		var key events.Key
		for side, row := range rows {
			if row != nil {
				event := row.Event()
				text := event.AppendJSON(nil)
				key, texts[side] = row.Key, string(text[:min(len(text), maxShownBytes)])
			}
		}
		mismatch.Rows = append(mismatch.Rows, MismatchRow{key.UserID, key.ID, key.Marker, texts[composite.Old], texts[composite.New]})
	}
	value, err := document.Encode(mismatch)
	if err != nil {
		return err
	}
	slot := fmt.Sprint(xxhash.Sum64String(mismatch.Index+"/"+mismatch.Value) % mismatchSlots)
	return c.table.Set(ctx, mismatchAddress, []driver.Cell{{Field: slot, Value: value}}, mismatchTTL)
}

// RecordMismatch withdraws the completeness of the store that a mismatch shows to be wrong, if it has any.
// Holds is asked after the state is read, so that a mismatch from before a repair cannot undo that repair's verdict.
func (c *Control) RecordMismatch(ctx context.Context, found *composite.Mismatch, holds func(phase.State) (bool, error)) error {
	_, err := c.Update(ctx, func(state phase.State) (phase.State, Change, error) {
		next, withdrawn := state.RecordMismatch(suspected(state, found))
		if len(withdrawn) == 0 {
			return state, Change{}, nil
		}
		if confirmed, err := holds(state); !confirmed {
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

// suspected returns the stores that a mismatch speaks against by itself. An event that only Cassandra has may be one
// that MySQL has lost, and so speaks against both.
func suspected(state phase.State, found *composite.Mismatch) [2]bool {
	for _, copies := range found.Rows {
		if row := copies[composite.New]; copies[composite.Old] == nil && row.Intact() && !row.Foreign() && state.Reference() == composite.Old {
			return [2]bool{true, true}
		}
	}
	return found.Altered()
}

// Mismatches returns the mismatches that are kept, newest first.
func (c *Control) Mismatches(ctx context.Context) ([]Mismatch, error) {
	all, err := document.LoadAll[Mismatch](ctx, c.table, mismatchAddress)
	mismatches := make([]Mismatch, len(all))
	for i, d := range all {
		mismatches[i] = d.Value
	}
	slices.SortFunc(mismatches, func(a, b Mismatch) int { return b.Time.Compare(a.Time) })
	return mismatches, err
}
