package control

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

var debtAddress = family.Debt.Row("")

// outageEvents is the debt from which live events are recorded as periods. By then Cassandra is missing about all of
// them, and a scan by time replays them faster than reads by key.
const outageEvents = 20_000

// debt says which rows Cassandra may lack. MySQL has them. It lists their keys while there is room, and otherwise
// periods of event time, so an outage of any length takes bounded space.
type debt struct {
	Periods Periods `json:"periods"`
	// Keys holds the latest keys, until they are enough for a chunk.
	Keys   keyList `json:"keys,omitempty"`
	Chunks []chunk `json:"chunks,omitempty"`
	Events int64   `json:"events"`
	// Claimed is when a payer last worked on it. That only keeps a second payer from doing the same work.
	Claimed time.Time `json:"claimed,omitzero"`
}

// Format keeps release 0.1.0, which knows only periods, from deleting keys unpaid.
func (d debt) Format() (needed, newest int) {
	if len(d.Keys)+len(d.Chunks) > 0 {
		return 2, 2
	}
	return 1, 2
}

func (d debt) isClaimed() bool { return time.Since(d.Claimed).Abs() < claimTime }

// Debt returns about how many events Cassandra is owed. It is 0 only if that is owed nothing.
func (c *Control) Debt(ctx context.Context) (events int64, err error) {
	all, err := document.LoadAll[debt](ctx, c.table, debtAddress)
	if err != nil {
		return 0, fmt.Errorf("read the debt: %w", err)
	}
	for _, d := range all {
		events += max(d.Value.Events, 1)
	}
	return events, nil
}

// Ledger records one process's debt. It adds to one document until a payer takes that.
type Ledger struct {
	table driver.Table
	mu    sync.Mutex
	open  *document.Document[debt]
}

var _ composite.Ledger = (*Ledger)(nil)

// NewLedger returns a ledger for this process.
func (c *Control) NewLedger() *Ledger { return &Ledger{table: c.table} }

// Owe records that Cassandra may lack the batch.
func (l *Ledger) Owe(ctx context.Context, batch driver.Batch) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		l.open = document.New[debt](l.table, debtAddress, rand.Text())
	}
	owed := l.open.Value.describe(batch)
	for {
		next, err := l.open.Value.plus(owed).spill(ctx, l.table)
		swapped := false
		if err == nil {
			swapped, err = l.open.Swap(ctx, next)
		}
		if err != nil {
			return fmt.Errorf("record a debt: %w", err)
		}
		if swapped {
			return nil
		}
		if spilled := next.Chunks[len(l.open.Value.Chunks):]; len(spilled) > len(owed.Chunks) {
			owed.Keys, owed.Chunks = nil, spilled // or nothing would ever remove them
		}
		l.open = document.New[debt](l.table, debtAddress, rand.Text())
	}
}

// describe returns the debt for a batch, in the form in which d has room for it.
func (d debt) describe(batch driver.Batch) (owed debt) {
	now, room := time.Now(), d.room()
	for _, entry := range batch.Entries {
		if !entry.Partition.IsHistory() {
			continue
		}
		owed.Events++
		switch at := entry.Key.Time; {
		case room <= 0 || d.Periods.Contains(at) || (d.Events >= outageEvents && isLive(at, now)):
			owed.Periods = append(owed.Periods, Period{at, at})
		default:
			owed.Keys = entry.Key.Append(owed.Keys)
			room--
		}
	}
	return owed
}

func (d debt) plus(other debt) debt {
	return debt{
		Periods: d.Periods.Union(other.Periods), Keys: slices.Concat(d.Keys, other.Keys), Chunks: slices.Concat(d.Chunks, other.Chunks),
		Events: d.Events + other.Events, Claimed: d.Claimed,
	}
}
