// Package composite joins two stores into one: the old one that a site is leaving, and the new one that it is moving to.
package composite

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/semaphore"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// Plan says where one attempt writes and reads.
type Plan struct {
	WriteOld, WriteNew bool
	// Owe lets a write succeed without the new store, once the Ledger knows what that has missed.
	Owe bool
	// ReadPercent is the share of partitions that are read from the new store.
	ReadPercent int
	// Fallback sends a read to the old store if the new one fails.
	Fallback bool
	// Shadow allows a sample of reads to be compared with the store that did not answer.
	Shadow bool
}

// Router gives each attempt its plan.
type Router interface {
	// Attempt calls work with the plan in force, and returns an error unless its result may be acknowledged.
	Attempt(ctx context.Context, work func(context.Context, Plan) error) error
}

// Attempt makes a Plan the Router that never changes.
func (p Plan) Attempt(ctx context.Context, work func(context.Context, Plan) error) error {
	return work(ctx, p)
}

// Ledger durably records rows that only the old store has.
type Ledger interface {
	Owe(ctx context.Context, batch driver.Batch) error
}

// Side tells the two stores apart.
type Side int

// The sides.
const (
	Old Side = iota
	New
)

// Observer is told how the stores behave. Its methods are called concurrently.
type Observer interface {
	Wrote(side Side, took time.Duration, err error)
	Read(side Side, took time.Duration, err error)
	// Compared reports a shadow read, or any read that met an altered row. The mismatch is nil if the stores agreed.
	Compared(mismatch *Mismatch)
}

// Options configures a Store. A store that no plan uses may be nil, and so may Ledger and Observer.
type Options struct {
	Old, New driver.ReadWriter
	Router   Router
	Ledger   Ledger
	Observer Observer
	// ShadowPercent is the share of reads that are compared, where the plan allows it.
	ShadowPercent float64
	// ShadowGrace is how long a difference must last to count. It defaults to the longest that a write can be in flight.
	ShadowGrace time.Duration
	// Purged, if not nil, picks the rows that only the new store is meant to have. They are left out of comparisons.
	Purged func(context.Context, []*driver.Row) (map[events.Key]bool, error)
	// Pending, if not nil, returns a test for foreign rows. It picks those that a change from before some time may still be
	// on its way to, in the new store.
	Pending func(ctx context.Context, before time.Time) (func(*driver.Row) bool, error)
}

// Store writes and reads as its Router says.
type Store struct {
	options                   Options
	stores                    [2]driver.ReadWriter
	writeBreaker, readBreaker breaker // of the new store

	shadows     sync.WaitGroup
	shadowSlots *semaphore.Weighted
	closing     context.Context
	close       context.CancelFunc
}

var _ driver.ReadWriter = (*Store)(nil)

// NewStore returns a store, which must be closed.
func NewStore(options Options) *Store {
	if options.Observer == nil {
		options.Observer = noObserver{}
	}
	if options.ShadowGrace == 0 {
		options.ShadowGrace = defaultShadowGrace
	}
	s := &Store{options: options, stores: [2]driver.ReadWriter{options.Old, options.New}, shadowSlots: semaphore.NewWeighted(maxShadows)}
	s.closing, s.close = context.WithCancel(context.Background())
	return s
}

// Close ends the shadow reads. It does not close the two stores.
func (s *Store) Close() {
	s.close()
	s.shadows.Wait()
}

// readTimeout is how long a read waits for the new store before it falls back.
const readTimeout = time.Second

// Read asks the store that the plan picks for the partition.
func (s *Store) Read(ctx context.Context, partition driver.Partition, r driver.Range) (slice driver.Slice, err error) {
	err = s.options.Router.Attempt(ctx, func(ctx context.Context, plan Plan) error {
		side := Old
		if share(partition) < plan.ReadPercent && (!plan.Fallback || s.readBreaker.closed()) {
			side = New
		}
		if side == New && plan.Fallback {
			start := time.Now()
			bounded, cancel := context.WithTimeout(ctx, readTimeout)
			defer cancel()
			if slice, err = s.read(bounded, New, partition, r); err != nil && ctx.Err() == nil {
				s.readBreaker.trip(time.Since(start))
				side = Old
				plan.Shadow = false
				slice, err = s.read(ctx, side, partition, r)
			}
		} else {
			slice, err = s.read(ctx, side, partition, r)
		}
		if err != nil {
			return err
		}
		s.replaceAltered(ctx, plan, side, partition, slice.Rows)
		if plan.Shadow {
			s.shadow(side, partition, r, slice)
		}
		return nil
	})
	return slice, err
}

// share places a partition from 0 to 99, so that a rising percentage only ever adds partitions.
func share(partition driver.Partition) int { return int(xxhash.Sum64String(partition.Value) % 100) }

func (s *Store) read(ctx context.Context, side Side, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	start := time.Now()
	slice, err := s.stores[side].Read(ctx, partition, r)
	if !errors.Is(ctx.Err(), context.Canceled) { // a caller who left says nothing about the store
		s.options.Observer.Read(side, time.Since(start), err)
	}
	return slice, err
}

type noObserver struct{}

func (noObserver) Wrote(Side, time.Duration, error) {}
func (noObserver) Read(Side, time.Duration, error)  {}
func (noObserver) Compared(*Mismatch)               {}
