package scrape

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	// FreshFor keeps frequent scrapes from loading a store.
	FreshFor = 2 * time.Second
	// Wait is how long a scrape waits. A reading that takes longer goes on, and serves the next scrape.
	Wait = 500 * time.Millisecond
	// ReadTimeout ends a reading.
	ReadTimeout = 10 * time.Second
)

// Recent returns a function that gives the latest result of read, and does not let a store hold up a scrape.
// It gives nil until a reading has ended.
func Recent[T any](read func(context.Context) T) func() *T {
	type reading struct {
		value T
		at    time.Time
	}
	var reads singleflight.Group
	var last atomic.Pointer[reading]
	refresh := func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), ReadTimeout)
		defer cancel()
		value := read(ctx)
		last.Store(&reading{value, time.Now()})
		return nil, nil
	}
	return func() *T {
		if known := last.Load(); known == nil || time.Since(known.at) >= FreshFor {
			select {
			case <-reads.DoChan("", refresh):
			case <-time.After(Wait):
			}
		}
		if known := last.Load(); known != nil {
			return &known.value
		}
		return nil
	}
}
