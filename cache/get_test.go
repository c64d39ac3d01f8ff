//go:build linux

package cache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

func testHerd(t *testing.T, table driver.Table) {
	a, _ := pair(t, table, Options{Load: func(context.Context, string) ([]byte, bool, error) { return []byte("v"), true, nil }})
	var herd sync.WaitGroup
	for range 1000 {
		herd.Go(func() { expect(t, a, "k", "v") })
	}
	herd.Wait()
	if stats := a.Stats(); stats.Loads != 1 || stats.Hits+stats.Misses != 1000 {
		t.Errorf("counted %+v", stats)
	}
}

func testRaces(t *testing.T, table driver.Table) {
	for name, change := range map[string]func(*Cache) error{
		"delete": func(c *Cache) error { return c.Delete(t.Context(), "k") },
		"put":    func(c *Cache) error { return c.Put(t.Context(), "k", []byte("new"), 0) },
		"clear":  func(c *Cache) error { return c.Clear(t.Context()) },
	} {
		for _, readMeanwhile := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " ", readMeanwhile), func(t *testing.T) {
				var calls atomic.Int32
				loading, proceed := make(chan struct{}), make(chan struct{})
				a, b := pair(t, table, Options{Load: func(context.Context, string) ([]byte, bool, error) {
					if calls.Add(1) > 1 {
						return []byte("new"), true, nil
					}
					close(loading)
					<-proceed
					return []byte("old"), true, nil
				}})
				var slow sync.WaitGroup
				slow.Go(func() { expect(t, a, "k", "old") })
				<-loading
				must(t, change(b))
				if readMeanwhile {
					expect(t, a, "k", "new") // and so does not join the load
				}
				close(proceed)
				slow.Wait()
				expect(t, a, "k", "new")
				expect(t, b, "k", "new")
			})
		}
	}
}

func testMissing(t *testing.T, table driver.Table) {
	var exists, broken atomic.Bool
	a, b := pair(t, table, Options{Load: func(context.Context, string) ([]byte, bool, error) {
		if broken.Load() {
			return nil, false, repotest.ErrInjected
		}
		return []byte("v"), exists.Load(), nil
	}})
	broken.Store(true)
	if _, err := a.Get(t.Context(), "k"); !errors.Is(err, repotest.ErrInjected) {
		t.Errorf("got %v", err)
	}
	broken.Store(false)
	brief := generousTiming
	brief.missing = 100 * time.Millisecond
	expect(t, a, "k", none)
	expect(t, openWith(t, table, a.options, brief), "brief", none)
	exists.Store(true)
	expect(t, b, "k", none)
	time.Sleep(brief.missing)
	expect(t, b, "brief", "v")
}

func TestOutage(t *testing.T) {
	for _, fault := range []repotest.Fault{repotest.Down, repotest.Hung} {
		t.Run(fmt.Sprint(fault), func(t *testing.T) {
			t.Parallel()
			const concurrency, readers = 3, 200
			table, shortTiming, proceed := &faultyTable{Table: embeddedTable(t)}, generousTiming, make(chan struct{})
			shortTiming.readTimeout = 200 * time.Millisecond
			c := openWith(t, table, Options{Name: "c", TTL: time.Hour, Concurrency: concurrency, Load: func(_ context.Context, key string) ([]byte, bool, error) {
				<-proceed
				return []byte(key), true, nil
			}}, shortTiming)
			put(t, c, "k", "stored", 0)

			table.fault.Store(int32(fault))
			var reads sync.WaitGroup
			for i := range readers {
				reads.Go(func() { expect(t, c, fmt.Sprint(i), fmt.Sprint(i)) })
			}
			testenv.Await(t, "every read to miss", func() bool { return c.Stats().Misses == readers && c.Stats().Loads >= concurrency })
			if stats := c.Stats(); stats.Loads != concurrency || stats.Available {
				t.Errorf("counted %+v", stats)
			}
			close(proceed)
			for _, change := range []func(context.Context) error{c.Clear, func(ctx context.Context) error { return c.Delete(ctx, "k") }} {
				reads.Go(func() {
					if change(t.Context()) == nil {
						t.Error("a change that was not stored succeeded")
					}
				})
			}
			reads.Wait()

			table.fault.Store(int32(repotest.Healthy))
			testenv.Await(t, "the cache to be used again", func() bool { return value(t, c, "k") == "stored" })
		})
	}
}

func TestACallerThatLeavesDoesNotEndTheLoad(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	proceed := make(chan struct{})
	c, _ := pair(t, embeddedTable(t), Options{Load: func(ctx context.Context, _ string) ([]byte, bool, error) {
		leave()
		<-proceed
		return []byte("v"), true, ctx.Err()
	}})
	if _, err := c.Get(ctx, "k"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	close(proceed)
	expect(t, c, "k", "v")
	if c.Stats().Loads != 1 {
		t.Errorf("counted %+v", c.Stats())
	}
}

func TestALoadThatQueuedStillGetsItsTime(t *testing.T) {
	table := embeddedTable(t)
	synctest.Test(t, func(t *testing.T) {
		const takes = LoadTimeout * 7 / 10
		c := openWith(t, table, Options{Name: "c", TTL: time.Hour, Concurrency: 1, Load: func(ctx context.Context, key string) ([]byte, bool, error) {
			return []byte(key), true, periodic.Sleep(ctx, takes)
		}}, usualTiming)
		var reads sync.WaitGroup
		for _, key := range []string{"first", "second"} {
			reads.Go(func() { expect(t, c, key, key) })
			synctest.Wait()
		}
		if _, err := c.Get(t.Context(), "third"); !errors.Is(err, ErrNoTurn) || !errors.Is(err, ErrLoad) {
			t.Errorf("got %v", err)
		}
		reads.Wait()
	})
}
