package repotest

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/crossfade/crossfade/repository/driver"
)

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
func (f *Faulty) Name() string {
	if f.Label != "" {
		return f.Label
	}
	return f.Backend.Name()
}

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
