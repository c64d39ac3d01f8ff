// Package cache keeps named caches in a driver.Table, where every process that opens the same name shares them.
//
// A cache has a TTL, may have a bound on its entries, and may read through from a Loader.
// On Cassandra, give it the store's LocalTable, so that it works while other data centres are down.
package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// Limits, in bytes.
const (
	MaxNameBytes  = 48
	MaxKeyBytes   = driver.MaxKeyBytes
	MaxValueBytes = 1 << 20
)

const (
	// DefaultConcurrency is the default of Options.Concurrency.
	DefaultConcurrency = 8
	// LoadTimeout bounds the wait for other loads to make room, and then the load itself.
	LoadTimeout = 10 * time.Second
)

var (
	// ErrTooLarge marks a value, given or loaded, of more than MaxValueBytes.
	ErrTooLarge = fmt.Errorf("the value is over the limit of %d MiB", MaxValueBytes>>20)
	// ErrLoad marks every failure of a load, as opposed to a failure of the table.
	ErrLoad = errors.New("the load failed")
	// ErrNoTurn marks a load that timed out while it waited for others to finish.
	ErrNoTurn = errors.New("too many other loads are under way")
)

// Loader fetches a key's value from where it really lives. It must give up when ctx ends.
type Loader func(ctx context.Context, key string) (value []byte, found bool, err error)

// Options configure a cache. All processes that share it must agree on MaxEntries.
type Options struct {
	Name string
	// TTL is how long an entry lives, unless Put gives it another.
	TTL time.Duration
	// MaxEntries, if not zero, bounds the cache. The entries that were written longest ago are evicted in the background.
	MaxEntries int
	// Load, if not nil, is called on a miss, and on every Get while the table fails.
	Load Loader
	// Concurrency bounds the calls of Load under way in this process.
	Concurrency int
	// Log, if not nil, is told of failures that no caller sees.
	Log *slog.Logger
}

// Cache is one process's handle on a cache. Its methods are safe for concurrent use.
type Cache struct {
	options Options
	table   driver.Table
	timing  timing
	family  family.Family // of the entries

	life       context.Context
	stop       context.CancelFunc
	background sync.WaitGroup

	head      atomic.Pointer[head]
	headReads singleflight.Group
	used      atomic.Bool // since the watcher last looked
	down      atomic.Bool // the table's last answer was a failure

	readSlots, loadSlots *semaphore.Weighted
	flights              singleflight.Group

	hits, misses, evictions, loads, loadFailures, storeFailures atomic.Int64

	warnings rate.Sometimes
}

// timing holds the periods that tests change.
type timing struct {
	headAge     time.Duration // how long a copy of the head is used, and so how long Clear waits
	readTimeout time.Duration // for the table, if a Loader can answer instead
	load        time.Duration // LoadTimeout
	missing     time.Duration // how long "not found" is cached
	round       time.Duration // the pause between the evictor's rounds, which must be longer than headAge
}

var usualTiming = timing{
	headAge: 300 * time.Millisecond, readTimeout: time.Second, load: LoadTimeout, missing: 5 * time.Second, round: 500 * time.Millisecond,
}

// New opens a cache, which works in the background until Close. The table need not be up yet.
func New(table driver.Table, options Options) (*Cache, error) {
	c, err := newIdle(table, options, usualTiming)
	if err == nil {
		c.start()
	}
	return c, err
}

// newIdle returns a cache whose background work has not begun.
func newIdle(table driver.Table, options Options, timing timing) (*Cache, error) {
	switch {
	case options.Name == "" || len(options.Name) > MaxNameBytes:
		return nil, fmt.Errorf("a cache needs a name of 1 to %d bytes", MaxNameBytes)
	case options.TTL <= 0:
		return nil, fmt.Errorf("cache %s: the TTL must be above zero", options.Name)
	case options.MaxEntries < 0 || options.Concurrency < 0:
		return nil, fmt.Errorf("cache %s: MaxEntries and Concurrency must not be negative", options.Name)
	}
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	c := &Cache{
		options: options, table: table, timing: timing, family: family.CacheEntries.Of(options.Name),
		warnings:  rate.Sometimes{Interval: time.Minute},
		readSlots: semaphore.NewWeighted(maxReads),
		loadSlots: semaphore.NewWeighted(int64(cmp.Or(options.Concurrency, DefaultConcurrency))),
	}
	c.life, c.stop = context.WithCancel(context.Background())
	return c, nil
}

func (c *Cache) start() {
	tasks := []periodic.Task{c.headWatcher()}
	if c.options.MaxEntries > 0 {
		tasks = append(tasks, c.evictionTask())
	}
	c.background.Go(func() { periodic.Run(c.life, tasks...) })
}

// Close ends the background work. The entries stay, and so does the table.
func (c *Cache) Close() error {
	c.stop()
	c.background.Wait()
	return nil
}

// Stats is what one Cache has counted since New.
type Stats struct {
	// Available is false from a failure of the table until it answers again.
	Available bool `json:"available"`
	// Hits are the Gets that an entry answered, even with "not found", and Misses are the others.
	Hits   int64 `json:"hits"`
	Misses int64 `json:"misses"`
	// Evictions are counted by the one process that makes them.
	Evictions int64 `json:"evictions"`
	// Loads are the calls of the Loader, and LoadFailures the loads that failed or never began.
	Loads         int64 `json:"loads"`
	LoadFailures  int64 `json:"load_failures"`
	StoreFailures int64 `json:"store_failures"`
}

// Stats returns the counts so far.
func (c *Cache) Stats() Stats {
	return Stats{
		Hits: c.hits.Load(), Misses: c.misses.Load(), Evictions: c.evictions.Load(), Loads: c.loads.Load(),
		LoadFailures: c.loadFailures.Load(), StoreFailures: c.storeFailures.Load(), Available: !c.down.Load(),
	}
}

func checkKey(key string) error {
	if key == "" || len(key) > MaxKeyBytes || !utf8.ValidString(key) {
		return fmt.Errorf("%w: a key must be 1 to %d bytes of UTF-8", driver.ErrInvalid, MaxKeyBytes)
	}
	return nil
}

func (c *Cache) warn(message string, err error) {
	if err != nil && c.life.Err() == nil {
		c.warnings.Do(func() { c.options.Log.Warn(message, "cache", c.options.Name, "error", err) })
	}
}

// share runs work once for all concurrent callers with the same key. A caller that gives up does not end it.
func share[T any](ctx context.Context, group *singleflight.Group, key string, work func() (T, error)) (none T, _ error) {
	select {
	case result := <-group.DoChan(key, func() (any, error) { return work() }):
		return result.Val.(T), result.Err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
