package ingest

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/batchsize"
)

// link is a store whose writes share a rate, and have the deadline that a lease gives them.
type link struct {
	mu             sync.Mutex
	bytesPerSecond int
	free           time.Time // when what has been sent will have arrived
	stored         map[string]int
	timeouts       int
}

func (l *link) Write(ctx context.Context, batch []events.Event) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second+batchsize.Extra(ctx))
	defer cancel()
	const packet = 32 << 10
	left := sizeOf(batch)
	for ; left > 0 && ctx.Err() == nil; left -= packet {
		time.Sleep(l.reserve(min(left, packet)))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if ctx.Err() != nil {
		l.timeouts++
		return ctx.Err()
	}
	for i := range batch {
		l.stored[batch[i].ID]++
	}
	return nil
}

func (l *link) reserve(bytes int) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.free.Before(time.Now()) {
		l.free = time.Now()
	}
	l.free = l.free.Add(time.Duration(bytes) * time.Second / time.Duration(l.bytesPerSecond))
	return time.Until(l.free)
}

func sizeOf(batch []events.Event) (bytes int) {
	for i := range batch {
		bytes += Size(&batch[i])
	}
	return bytes
}

func TestBacklogDrainsOnceTheLinkTurnsSlow(t *testing.T) {
	for _, speed := range []int{1_000_000, 100_000, 40_000} {
		for _, size := range []int{2000, 900_000} {
			t.Run(fmt.Sprint(speed, " bytes a second, events of ", size), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					l := &link{bytesPerSecond: 1e9, stored: map[string]int{}}
					p := New(l, slog.New(slog.DiscardHandler))
					defer p.Close()
					backlog := clicks("a", 30_000_000/size)
					attributes := events.StoredAttributes(`{"a":"` + strings.Repeat("x", size) + `"}`)
					for i := range backlog {
						backlog[i].Attributes = attributes
					}
					least := time.Duration(sizeOf(backlog)/speed) * time.Second
					ctx, cancel := context.WithTimeout(t.Context(), least+30*time.Second)
					defer cancel()
					if err := p.Write(ctx, backlog); err != nil {
						t.Fatal(err)
					}
					l.bytesPerSecond = speed
					if err := p.Write(ctx, backlog); err != nil || l.timeouts > windowsInFlight {
						t.Fatalf("error %v, %d timeouts", err, l.timeouts)
					}
					for i := range backlog {
						if times := l.stored[backlog[i].ID]; times != 2 {
							t.Fatalf("two backlogs stored event %d %d times", i, times)
						}
					}
				})
			})
		}
	}
}

func TestStoreThatNeverAnswersIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{gate: make(chan struct{})}
		p, logs := start(t, s)
		time.Sleep(time.Hour)
		for range 3 { // nobody waits long enough for an attempt to fail
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			submit(ctx, t, p, clicks("impatient", 1))
			time.Sleep(1500 * time.Millisecond)
			cancel()
		}
		synctest.Wait()
		if stats := p.Stats(); stats.Stalled != 0 {
			t.Fatalf("nothing waits, yet: %+v", stats)
		}
		receipt := submit(t.Context(), t, p, clicks("a", 1))
		time.Sleep(3 * time.Second)
		if stats := p.Stats(); stats.Stalled < stallAfter || stats.Failure != "" {
			t.Fatalf("%+v", stats)
		}
		close(s.gate)
		if err := receipt.Wait(t.Context()); err != nil || p.Stats().Stalled != 0 {
			t.Fatalf("error %v, %+v", err, p.Stats())
		}
		if text := logs.String(); !strings.Contains(text, "no write has finished") || !strings.Contains(text, "succeed again") {
			t.Fatal(text)
		}
	})
}
