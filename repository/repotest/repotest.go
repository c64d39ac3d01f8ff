// Package repotest holds the conformance suite that every back end passes, and a store that fails on request.
package repotest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
)

// Schema is what the suite indexes. A back end with time buckets should give them to "campaign".
var Schema = driver.Schema{Indexes: []driver.Index{{Name: "click", Field: "click"}, {Name: "campaign", Field: "campaign"}}}

// Run tests a back end. The store that open returns may hold other data, and may be the same one each time.
func Run(t *testing.T, open func(*testing.T) driver.Backend) {
	t.Run("store", func(t *testing.T) { runStore(t, open(t)) })
	t.Run("table", func(t *testing.T) { runTable(t, open(t).Table()) })
	t.Run("repository", func(t *testing.T) {
		backend := open(t)
		RunRepository(t, backend, backend.Table())
	})
}

// Base is the time from which Event counts.
var Base = time.Date(2026, 12, 1, 0, 0, 0, 0, time.UTC)

// Event returns a first version. Its attributes are a JSON object with the verbs of fmt.Sprintf.
func Event(userID, id string, after time.Duration, attributes string, args ...any) events.Event {
	parsed, err := events.ParseAttributes(fmt.Appendf(nil, attributes, args...))
	if err != nil {
		panic(err)
	}
	return events.Event{ID: id, UserID: userID, Time: Base.Add(after), Type: "click", Version: 1, Attributes: parsed}
}

// Version returns event with another version.
func Version(version int64, event events.Event) events.Event {
	event.Version = version
	return event
}

// Batch returns the write that stores the events under Schema.
func Batch(list ...events.Event) driver.Batch {
	rows := make([]driver.Row, len(list))
	for i := range list {
		rows[i] = driver.NewRow(&list[i])
	}
	return Schema.Batch(rows)
}

func unique() string { return rand.Text()[:12] }

var must = testenv.Must

// Fault is a way for a store to misbehave.
type Fault int32

// The faults.
const (
	Healthy Fault = iota
	Down          // every call fails at once
	Hung          // every call waits until its context ends
	Torn          // a write stores half of its entries and fails
	Lossy         // a write reports success and stores nothing
)

// ErrInjected is the failure of a Faulty store.
var ErrInjected = errors.New("injected fault")

// Faulty wraps a back end, whose entries it can make fail and whose calls it counts. The table stays healthy.
type Faulty struct {
	driver.Backend
	// Label, if set, replaces the store's name.
	Label       string
	Reads, Puts atomic.Int64
	fault       atomic.Int32
}

// Set changes the fault for later calls.
func (f *Faulty) Set(fault Fault) { f.fault.Store(int32(fault)) }

// Name returns the label, or else the store's own name.
func (f *Faulty) Name() string { return cmp.Or(f.Label, f.Backend.Name()) }

func (f *Faulty) outage(ctx context.Context) error {
	switch Fault(f.fault.Load()) {
	case Down:
		return ErrInjected
	case Hung:
		<-ctx.Done()
		return ctx.Err()
	default:
		return nil
	}
}

// Put writes as the fault allows.
func (f *Faulty) Put(ctx context.Context, batch driver.Batch) error {
	f.Puts.Add(1)
	switch Fault(f.fault.Load()) {
	case Lossy:
		return nil
	case Torn:
		batch.Entries = batch.Entries[:(len(batch.Entries)+1)/2]
		batch.Remove = batch.Remove[:len(batch.Remove)/2]
		return errors.Join(ErrInjected, f.Backend.Put(ctx, batch))
	default:
		if err := f.outage(ctx); err != nil {
			return err
		}
		return f.Backend.Put(ctx, batch)
	}
}

// Read reads as the fault allows.
func (f *Faulty) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	f.Reads.Add(1)
	if err := f.outage(ctx); err != nil {
		return driver.Slice{}, err
	}
	slice, err := f.Backend.Read(ctx, partition, r)
	slice.Store = f.Name()
	return slice, err
}

// Scan scans as the fault allows.
func (f *Faulty) Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	if err := f.outage(ctx); err != nil {
		return driver.ScanPage{}, err
	}
	return f.Backend.Scan(ctx, span, cursor)
}

// Erase fails during an outage.
func (f *Faulty) Erase(ctx context.Context, extents []driver.Extent) error {
	if err := f.outage(ctx); err != nil {
		return err
	}
	return f.Backend.Erase(ctx, extents)
}
