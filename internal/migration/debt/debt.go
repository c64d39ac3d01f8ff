// Package debt records the events that MySQL stored and Cassandra missed, and has them copied later.
//
// Each process adds to a document of its own through a Ledger. Pay merges those documents, copies what they list, and
// deletes them. Every step is a compare-and-set, so no debt is deleted unpaid, however many processes pay at once.
package debt

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/period"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

var (
	debtAddress   = family.Debt.Row("")
	chunksAddress = family.DebtKeys.Row("")
)

const (
	// maxKeys and maxChunks bound what one debt lists.
	maxKeys, maxChunks = 500_000, 1000
	// inlineBytes bounds the keys in the debt's own document, which each missed write stores again.
	inlineBytes = 16 << 10
	chunkKeys   = 2000
	// outageEvents is the debt from which live events are recorded as periods. By then Cassandra is missing nearly all
	// of them, and a scan by time finds them faster than reads by key.
	outageEvents = 20_000
)

// debt says which rows Cassandra may lack. It lists their keys while there is room, and otherwise periods of event
// time, so an outage of any length takes bounded space.
type debt struct {
	Periods period.Set `json:"periods"`
	// Keys holds the latest keys, until they are enough for a chunk.
	Keys   keyList `json:"keys,omitempty"`
	Chunks []chunk `json:"chunks,omitempty"`
	Events int64   `json:"events"`
	// Saved is when a payer last stored it. Release 0.1.0 knows no lease on the debt, but leaves a document alone for
	// five seconds after this time.
	Saved time.Time `json:"claimed,omitzero"`
}

// keyList is encoded keys, one after the other.
type keyList []byte

// chunk names a keyList in a cell of its own. The cell is stored before a debt lists it, and removed only once it is paid.
type chunk struct {
	Field string `json:"field"`
	Keys  int    `json:"keys"`
}

// Format keeps release 0.1.0, which knows only periods, from deleting keys unpaid.
func (d debt) Format() (needed, newest int) {
	if len(d.Keys)+len(d.Chunks) > 0 {
		return 2, 2
	}
	return 1, 2
}

// Total returns about how many events Cassandra is owed. It is 0 only if nothing is owed.
func Total(ctx context.Context, table driver.Table) (total int64, err error) {
	all, err := document.LoadAll[debt](ctx, table, debtAddress)
	if err != nil {
		return 0, fmt.Errorf("read the debt: %w", err)
	}
	for _, d := range all {
		total += max(d.Value.Events, 1)
	}
	return total, nil
}

// Ledger is the composite.Ledger of one process. It adds to one document until a payer changes that, and then starts another.
type Ledger struct {
	mu   sync.Mutex
	open *document.Document[debt]
}

// NewLedger returns a ledger that records debt in the control table.
func NewLedger(table driver.Table) *Ledger {
	return &Ledger{open: document.New[debt](table, debtAddress, rand.Text())}
}

// Owe records that Cassandra may lack the batch.
func (l *Ledger) Owe(ctx context.Context, batch driver.Batch) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	owed := l.open.Value.describe(batch)
	for {
		next, err := l.open.Value.plus(owed).spill(ctx, l.open.Table)
		if err != nil {
			return fmt.Errorf("record a debt: %w", err)
		}
		swapped, err := l.open.Swap(ctx, next)
		if err != nil {
			return fmt.Errorf("record a debt: %w", err)
		}
		if swapped {
			return nil
		}
		// The new document must list the chunks that were just stored, or nothing would ever remove them.
		if spilled := next.Chunks[len(l.open.Value.Chunks):]; len(spilled) > len(owed.Chunks) {
			owed.Keys, owed.Chunks = nil, spilled
		}
		l.open = document.New[debt](l.open.Table, debtAddress, rand.Text())
	}
}

// describe returns the debt for a batch, in the form in which d has room for it.
func (d debt) describe(batch driver.Batch) (owed debt) {
	now := time.Now()
	room := d.room()
	for _, entry := range batch.Entries {
		if !entry.Partition.IsHistory() {
			continue
		}
		owed.Events++
		at := entry.Key.Time
		if room <= 0 || d.Periods.Contains(at) || (d.Events >= outageEvents && period.IsLive(at, now)) {
			owed.Periods = append(owed.Periods, period.Period{at, at})
		} else {
			owed.Keys = entry.Key.Append(owed.Keys)
			room--
		}
	}
	return owed
}

func (d debt) plus(other debt) debt {
	d.Periods = d.Periods.Union(other.Periods)
	d.Keys = slices.Concat(d.Keys, other.Keys)
	d.Chunks = slices.Concat(d.Chunks, other.Chunks)
	d.Events += other.Events
	return d
}

// room returns about how many more keys the debt may list.
func (d debt) room() int {
	if len(d.Chunks) >= maxChunks {
		return 0
	}
	room := maxKeys
	for _, c := range d.Chunks {
		room -= c.Keys
	}
	return room
}

// spill moves the debt's own keys to chunks if they have become too many.
func (d debt) spill(ctx context.Context, table driver.Table) (debt, error) {
	if len(d.Keys) <= inlineBytes {
		return d, nil
	}
	keys, err := d.Keys.parse()
	if err != nil {
		return d, err
	}
	d.Keys = nil
	d.Chunks = slices.Clone(d.Chunks)
	var cells []driver.Cell
	for some := range slices.Chunk(keys, chunkKeys) {
		var list keyList
		for _, key := range some {
			list = key.Append(list)
		}
		cell := driver.Cell{Field: rand.Text()}
		if cell.Value, err = document.Encode(list); err != nil {
			return d, err
		}
		cells = append(cells, cell)
		d.Chunks = append(d.Chunks, chunk{cell.Field, len(some)})
	}
	return d, table.Set(ctx, chunksAddress, cells, 0)
}

func (l keyList) parse() (keys []events.Key, err error) {
	for len(l) > 0 {
		var key events.Key
		if key, l, err = events.CutKey(l); err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}
