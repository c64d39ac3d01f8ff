package ingest

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/events"
)

// The tests run on synctest's clock, so their minutes take no time.

var errDown = errors.New("the store is down")

type store struct {
	gate chan struct{} // if set, each write waits to receive from it

	mu      sync.Mutex
	err     error
	windows []int
	ids     map[string]bool
}

func (s *store) Write(ctx context.Context, batch []events.Event) error {
	s.mu.Lock()
	s.windows = append(s.windows, len(batch))
	s.mu.Unlock()
	slices.Reverse(batch) // a writer may reorder
	if s.gate != nil {
		select {
		case <-s.gate:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return s.err
	}
	for _, e := range batch {
		s.ids[e.ID] = true
	}
	return nil
}

func (s *store) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = err
}

func start(t *testing.T, s *store) (*Pipeline, *bytes.Buffer) {
	s.ids = map[string]bool{}
	logs := new(bytes.Buffer)
	p := New(s, slog.New(slog.NewTextHandler(logs, nil)))
	t.Cleanup(p.Close)
	return p, logs
}

func clicks(prefix string, count int) []events.Event {
	batch := make([]events.Event, count)
	for i := range batch {
		id := prefix + strconv.Itoa(i)
		batch[i] = events.Event{ID: id, UserID: id}
	}
	return batch
}

func submit(ctx context.Context, t *testing.T, p *Pipeline, batch []events.Event) *Receipt {
	t.Helper()
	receipt, err := p.Submit(ctx, batch)
	if err != nil {
		t.Fatal(err)
	}
	synctest.Wait()
	return receipt
}

func TestIdlePipelineWritesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{}
		p, _ := start(t, s)
		began := time.Now()
		err := errors.Join(p.Write(t.Context(), nil), p.Write(t.Context(), clicks("a", 1)))
		if err != nil || time.Since(began) != 0 || !slices.Equal(s.windows, []int{1}) {
			t.Fatalf("error %v after %v, windows %v", err, time.Since(began), s.windows)
		}
	})
}

func TestSubmissionsCoalesceBehindTwoWindows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{}
		p, _ := start(t, s)
		submit(t.Context(), t, p, clicks("first writes are small", windowEvents))
		s.gate, s.windows, s.ids = make(chan struct{}), nil, map[string]bool{}
		for i := range 32 {
			batch := clicks(strconv.Itoa(i)+"-", 1000)
			submit(t.Context(), t, p, batch)
			clear(batch) // the caller may reuse it
		}
		for range 4 {
			s.gate <- struct{}{}
			synctest.Wait()
		}
		if want := []int{1000, 1000, 20_000, 10_000}; !slices.Equal(s.windows, want) || len(s.ids) != 32_000 {
			t.Fatalf("windows %v, want %v; %d events", s.windows, want, len(s.ids))
		}
		if stats := p.Stats(); stats.Written != windowEvents+32_000 || stats.PendingBytes != 0 {
			t.Fatalf("%+v", stats)
		}
	})
}

func TestStalledStoreHoldsSubmittersBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{gate: make(chan struct{})}
		p, _ := start(t, s)
		batch := clicks("a", 200)
		large := events.StoredAttributes(`{"a":"` + strings.Repeat("x", 500_000) + `"}`)
		for i := range batch {
			batch[i].Attributes = large
		}
		done := make(chan error, 1)
		go func() { done <- p.Write(t.Context(), batch) }()
		time.Sleep(time.Hour)
		if pending := p.Stats().PendingBytes; len(done) != 0 || pending < windowBytes || pending > maxPendingBytes {
			t.Fatalf("%d bytes pending, %d results", pending, len(done))
		}
		close(s.gate)
		if err := <-done; err != nil || len(s.ids) != len(batch) || slices.Max(s.windows) > 17 {
			t.Fatalf("error %v, %d events, windows %v", err, len(s.ids), s.windows)
		}
	})
}

func TestOutageIsRetriedQuietly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{err: errDown}
		p, logs := start(t, s)
		began := time.Now()
		receipt := submit(t.Context(), t, p, clicks("a", 3))
		time.Sleep(time.Minute)
		stats := p.Stats()
		if stats.Failure != errDown.Error() || !stats.FailingSince.Equal(began) || stats.FailedAttempts < 45 || stats.FailedAttempts > 90 {
			t.Fatalf("%+v", stats)
		}
		s.fail(nil)
		if err := receipt.Wait(t.Context()); err != nil || time.Since(began) > time.Minute+1300*time.Millisecond {
			t.Fatalf("error %v after %v", err, time.Since(began))
		}
		if stats := p.Stats(); stats.Failure != "" || stats.Written != 3 {
			t.Fatalf("%+v", stats)
		}
		if text := logs.String(); strings.Count(text, "\n") > 8 || !strings.Contains(text, "succeed again") {
			t.Fatal(text)
		}
	})
}

func TestSubmitterWhoGivesUpLeavesTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{err: errDown, gate: make(chan struct{})}
		p, _ := start(t, s)
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for range windowsInFlight { // stalled writes, which end with their submitter
			submit(brief, t, p, clicks("stalled", 1))
		}
		longer, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		impatient := submit(longer, t, p, clicks("impatient", 2))
		patient := submit(t.Context(), t, p, clicks("patient", 1))
		time.Sleep(2 * time.Second)
		close(s.gate)
		if err := impatient.Wait(t.Context()); !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, errDown) {
			t.Fatalf("got %v, want the deadline and the store's error", err)
		}
		time.Sleep(2 * time.Second)
		s.fail(nil)
		if err := patient.Wait(t.Context()); err != nil || len(s.ids) != 1 || !s.ids["patient0"] || p.Stats().PendingBytes != 0 {
			t.Fatalf("error %v, stored %v, %+v", err, s.ids, p.Stats())
		}
	})
}

func TestCloseFailsWhatIsUnwritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := start(t, &store{gate: make(chan struct{})})
		results := make(chan error)
		for range 20 { // in flight, queued and held back
			go func() { results <- p.Write(t.Context(), clicks("a", windowEvents)) }()
		}
		synctest.Wait()
		p.Close()
		for range 20 {
			if err := <-results; !errors.Is(err, ErrClosed) {
				t.Errorf("got %v, want ErrClosed", err)
			}
		}
	})
}

func TestHotUserIsNamedAndThenForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := start(t, &store{})
		batch := clicks("u", 100_000)
		for i := 0; i < len(batch); i += 4 {
			batch[i].UserID = "undefined"
		}
		for few := range slices.Chunk(batch, 10) {
			submit(t.Context(), t, p, few)
		}
		time.Sleep(hotPeriod)
		hot := p.Stats().HotUsers
		if len(hot) != 1 || hot[0].UserID != "undefined" || hot[0].Share < 0.15 || hot[0].Share > 0.35 || hot[0].Events < 15_000 {
			t.Fatalf("%+v", hot)
		}
		time.Sleep(hotPeriod)
		if hot := p.Stats().HotUsers; len(hot) != 0 {
			t.Fatalf("%+v", hot)
		}
	})
}
