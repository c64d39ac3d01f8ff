// Package batchsize sizes the transfers to and from a store so that each takes a short time, however slow the store
// or the link is. Deadlines are then met, and heartbeats on the same link get through.
package batchsize

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// Smallest is the size at the start and after a failure. A store that works at all can take it.
	Smallest = 16 << 10
	largest  = 16 << 20
	// A healthy store is back at the largest size after four transfers.
	fastGrowth = 8
	slowGrowth = 2
	// slowestRate, in bytes a second, is what an item that is larger than a batch is given time for.
	slowestRate = 24 << 10
)

// Sizer learns the size for one kind of transfer. It is safe for concurrent use.
type Sizer struct {
	aim   time.Duration
	alone chan struct{} // full while an oversized item is under way

	mu    sync.Mutex
	bytes int
	// latency is the part of a transfer's time that a smaller size would not save.
	latency time.Duration
}

// NewSizer returns a sizer whose transfers take about aim longer than the smallest would.
func NewSizer(aim time.Duration) *Sizer {
	return &Sizer{aim: aim, alone: make(chan struct{}, 1), bytes: Smallest}
}

// Bytes returns the size for the next transfer.
func (s *Sizer) Bytes() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bytes
}

// Fit measures the longest prefix of items that has no more than limit bytes, or else the first item.
func Fit[T any](items []T, limit int, size func(*T) int) (count, bytes int) {
	for i := range items {
		next := size(&items[i])
		if i > 0 && bytes+next > limit {
			break
		}
		count, bytes = i+1, bytes+next
	}
	return count, bytes
}

// Do runs a transfer, which returns how many bytes it moved, and learns from it. Item is the size of a piece of it that
// cannot be cut. Transfers whose item is larger than a batch take turns, and get Extra time.
func (s *Sizer) Do(ctx context.Context, item int, transfer func(context.Context) (moved int, err error)) error {
	if item > s.Bytes() {
		select {
		case s.alone <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		defer func() { <-s.alone }()
		ctx = context.WithValue(ctx, extraKey{}, TimeFor(item))
	}
	start := time.Now()
	moved, err := transfer(ctx)
	took := time.Since(start)
	switch {
	case err == nil:
		s.succeeded(moved, took)
	case took > s.aim || !errors.Is(ctx.Err(), context.Canceled): // a caller who left early says nothing about the store
		s.failed()
	}
	return err
}

func (s *Sizer) failed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bytes = Smallest
}

func (s *Sizer) succeeded(moved int, took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if took < s.latency || moved <= Smallest || (s.bytes == Smallest && moved <= 2*Smallest) {
		s.latency = took
	}
	// The latency may have been the link's own slowness, so only a transfer that was quick in all earns fast growth.
	growth := min(max(s.timesInAim(took), slowGrowth), fastGrowth)
	// A long latency varies by about as much as it lasts, which must not be put down to the size.
	factor := min(float64(max(s.aim, s.latency))/float64(max(took-s.latency, 1)), growth)
	// A small transfer that was quick does not speak against a larger size.
	if fitting := int(min(float64(moved)*factor, largest)); factor < 1 || fitting > s.bytes {
		s.bytes = max(fitting, Smallest)
	}
}

func (s *Sizer) timesInAim(d time.Duration) float64 { return float64(s.aim) / float64(max(d, 1)) }

// TimeFor returns how long one item may take beyond the usual deadline, on the slowest link that is provided for.
func TimeFor(item int) time.Duration { return time.Duration(item) * time.Second / slowestRate }

type extraKey struct{}

// Extra returns what the deadline of a transfer should be lengthened by. It is zero unless its item is oversized.
func Extra(ctx context.Context) time.Duration {
	extra, _ := ctx.Value(extraKey{}).(time.Duration)
	return extra
}
