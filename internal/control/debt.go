package control

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
)

var debtAddress = repository.Address{Family: "debt"}

// debt says that Cassandra may lack rows from some periods of event time. MySQL has them, and finds them by time,
// so an outage of any length is a few numbers for each tracker.
type debt struct {
	Periods periods `json:"periods"`
	Events  int64   `json:"events"`
	// Claimed is when a payer last worked on it. That only keeps a second payer from doing the same work.
	Claimed time.Time `json:"claimed,omitzero"`
}

// Debt returns about how many events Cassandra is owed. It is 0 only if that is owed nothing.
func (c *Control) Debt(ctx context.Context) (events int64, err error) {
	all, err := LoadAll[debt](ctx, c.table, debtAddress)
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
	table repository.Table
	mu    sync.Mutex
	open  *Document[debt]
}

var _ composite.Ledger = (*Ledger)(nil)

// NewLedger returns a ledger for this process.
func (c *Control) NewLedger() *Ledger { return &Ledger{table: c.table} }

// Owe records that Cassandra may lack the batch.
func (l *Ledger) Owe(ctx context.Context, batch repository.Batch) error {
	var owed debt
	for _, entry := range batch.Entries {
		if entry.Partition.IsHistory() {
			owed.Periods = append(owed.Periods, period{entry.Key.Time, entry.Key.Time})
			owed.Events++
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		if l.open == nil {
			l.open = NewDocument[debt](l.table, debtAddress, rand.Text())
		}
		swapped, err := l.open.Swap(ctx, l.open.Value.plus(owed))
		if err != nil {
			return fmt.Errorf("record a debt: %w", err)
		}
		if swapped {
			return nil
		}
		l.open = nil
	}
}

func (d debt) plus(other debt) debt {
	return debt{Periods: d.Periods.union(other.Periods), Events: d.Events + other.Events, Claimed: d.Claimed}
}
