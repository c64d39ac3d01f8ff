package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// maxReads bounds the reads that a cache with a Loader has under way, so that time spent queueing does not
	// count towards their timeout.
	maxReads = 64
	// maxSkew is how far a loading process's clock may be ahead, and its load still lose to a later delete.
	maxSkew = 20 * time.Second
)

var errDown = errors.New("the table is down")

// Result is the answer to a Get.
type Result struct {
	// Value may be shared with other callers, and must not be changed.
	Value []byte
	Found bool
	// JSON says that Value is valid JSON.
	JSON bool
	// Hit says that the cache knew the answer.
	Hit bool
}

func (e entry) result(hit bool) Result {
	return Result{Value: e.value, Found: e.holdsValue(), JSON: e.kind == kindJSON, Hit: hit}
}

// Get returns a key's value. With a Loader, concurrent misses on a key share one load, and a table that fails or hangs
// is bypassed. That the Loader found nothing is cached for five seconds, or the TTL if that is shorter.
func (c *Cache) Get(ctx context.Context, key string) (Result, error) {
	if err := checkKey(key); err != nil {
		return Result{}, err
	}
	seen, err := c.read(ctx, key)
	switch {
	case err == nil && seen.isLive():
		c.hits.Add(1)
		return seen.result(true), nil
	case err != nil && (c.options.Load == nil || ctx.Err() != nil || errors.Is(err, driver.ErrNewerFormat)):
		return Result{}, err
	}
	c.misses.Add(1)
	if c.options.Load == nil {
		return Result{}, nil
	}
	// Gets share a load only if they saw the same entry: a load that began before a delete is too old for a Get that began after.
	flight := "bypass " + key
	if err == nil {
		flight = fmt.Sprint(seen.head.generation, seen.stamp, " ", key)
	}
	return share(ctx, &c.flights, flight, func() (Result, error) { return c.fill(key) })
}

// read reads an entry. If a Loader can answer instead, the timeout is short, and a table that is down is not asked.
func (c *Cache) read(ctx context.Context, key string) (seen snapshot, err error) {
	timeout := tableTimeout
	if c.options.Load != nil {
		if err := c.readSlots.Acquire(ctx, 1); err != nil {
			return seen, err
		}
		defer c.readSlots.Release(1)
		if c.down.Load() {
			return seen, errDown
		}
		timeout = c.timing.readTimeout
	}
	err = c.ask(ctx, timeout, func(ctx context.Context) (err error) {
		seen, err = c.readEntry(ctx, key)
		return err
	})
	return seen, err
}

// fill loads a key, and stores the answer if it can.
func (c *Cache) fill(key string) (Result, error) {
	began := stampNow()
	seen, readErr := c.read(c.life, key) // a load may have ended since the caller looked
	if readErr == nil && seen.isLive() {
		return seen.result(false), nil
	}
	loaded, err := c.load(key)
	if err != nil {
		c.loadFailures.Add(1)
		return Result{}, fmt.Errorf("cache %s: %w: %w", c.options.Name, ErrLoad, err)
	}
	if readErr == nil {
		// The stamp beats what was seen, and its eviction, but no Put or Delete that has come since.
		loaded.stamp = max(seen.stamp+2, began-maxSkew.Microseconds())
		ttl := c.options.TTL
		if !loaded.holdsValue() {
			ttl = min(ttl, c.timing.missing)
		}
		c.warn("a loaded value could not be cached", c.ask(c.life, c.timing.readTimeout, func(ctx context.Context) error {
			return c.store(ctx, seen.head, key, loaded, ttl)
		}))
	}
	return loaded.result(false), nil
}

// load gives the Loader its full time however long the queue was. Otherwise, under overload, each call would be given up
// as soon as it began: none would succeed, and the source would be left running more of them than Concurrency.
func (c *Cache) load(key string) (entry, error) {
	wait, endWait := context.WithTimeout(c.life, c.timing.load)
	defer endWait()
	if c.loadSlots.Acquire(wait, 1) != nil {
		return entry{}, cmp.Or(c.life.Err(), ErrNoTurn)
	}
	defer c.loadSlots.Release(1)
	ctx, cancel := context.WithTimeout(c.life, c.timing.load)
	defer cancel()
	c.loads.Add(1)
	value, found, err := c.options.Load(ctx, key)
	switch {
	case err != nil:
		return entry{}, err
	case ctx.Err() != nil: // too late to be sure of losing to a delete
		return entry{}, ctx.Err()
	case !found:
		return entry{kind: kindMissing}, nil
	case len(value) > MaxValueBytes:
		return entry{}, ErrTooLarge
	default:
		return entry{kind: kindOf(value), value: value}, nil
	}
}
