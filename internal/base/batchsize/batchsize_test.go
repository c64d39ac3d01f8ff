package batchsize

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// The tests run on synctest's clock.

// send moves one batch over a link, and returns how long that took.
func send(t *testing.T, s *Sizer, latency time.Duration, bytesPerSecond int) time.Duration {
	start, bytes := time.Now(), s.Bytes()
	err := s.Do(t.Context(), 1, func(context.Context) (int, error) {
		time.Sleep(latency + time.Duration(bytes)*time.Second/time.Duration(bytesPerSecond))
		return bytes, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return time.Since(start)
}

func TestTransfersSettleNearTheAimWithoutOvershooting(t *testing.T) {
	for _, speed := range []int{20_000, 100_000, 1_000_000, 10_000_000} {
		synctest.Test(t, func(t *testing.T) {
			s := NewSizer(time.Second)
			var took time.Duration
			for range 12 {
				took = send(t, s, time.Millisecond, speed)
				if took > 2500*time.Millisecond {
					t.Fatalf("a transfer at %d bytes a second took %s", speed, took)
				}
			}
			if took < 900*time.Millisecond {
				t.Errorf("transfers at %d bytes a second take only %s", speed, took)
			}
		})
	}
}

func TestLatencyAloneKeepsNoTransferSmall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewSizer(time.Second)
		for _, latency := range []time.Duration{time.Millisecond, 3 * time.Second} {
			for range 20 {
				send(t, s, latency, 1e9)
			}
			if s.Bytes() != largest {
				t.Errorf("%d bytes at a latency of %s", s.Bytes(), latency)
			}
		}
	})
}

func TestASlowSmallTransferShrinksNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewSizer(time.Second)
		for range 4 {
			send(t, s, time.Millisecond, 1e9)
		}
		err := s.Do(t.Context(), 1, func(context.Context) (int, error) {
			time.Sleep(3 * time.Second)
			return 600, nil
		})
		if err != nil || s.Bytes() != largest {
			t.Errorf("%d bytes, %v", s.Bytes(), err)
		}
	})
}

func TestALatencyThatVariesKeepsNoTransferSmall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewSizer(time.Second)
		for i := range 20 { // as on a link that others keep full
			send(t, s, time.Duration(2+i%2)*1200*time.Millisecond, 1_000_000)
		}
		if s.Bytes() < 500_000 {
			t.Errorf("only %d bytes", s.Bytes())
		}
	})
}

func TestFullSizeReturnsSoonAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, down := NewSizer(time.Second), errors.New("down")
		for range 2 {
			for range 4 {
				send(t, s, time.Millisecond, 1e9)
			}
			if s.Bytes() != largest {
				t.Fatalf("%d bytes after four quick transfers", s.Bytes())
			}
			err := s.Do(t.Context(), 1, func(context.Context) (int, error) { return 0, down })
			if !errors.Is(err, down) || s.Bytes() != Smallest {
				t.Fatalf("%d bytes after %v", s.Bytes(), err)
			}
		}
	})
}

func TestOversizedItemsTakeTurnsAndGetTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const item, takes = 900_000, 27 * time.Second // with two lookups at 100 kB/s
		s, start := NewSizer(time.Second), time.Now()
		var senders sync.WaitGroup
		for range 3 {
			senders.Go(func() {
				_ = s.Do(t.Context(), item, func(ctx context.Context) (int, error) {
					if Extra(ctx) < takes {
						t.Errorf("only %s more", Extra(ctx))
					}
					time.Sleep(takes)
					return item, nil
				})
			})
		}
		senders.Wait()
		if time.Since(start) != 3*takes {
			t.Errorf("they overlapped, and ended after %s", time.Since(start))
		}
	})
}
