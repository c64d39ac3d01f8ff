package httpapi

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// heavyReader gives the user "large" a page of 8 MB, and "huge" one that takes more than the whole pool to find.
type heavyReader struct {
	Reader
	holding, most atomic.Int64 // bytes of the reads under way
}

var largeEvent = repotest.Event("large", "e", 0, `{"a":%q}`, strings.Repeat("x", 100_000))

func (r *heavyReader) History(ctx context.Context, user string, _ repository.Query) (page repository.Page, _ error) {
	const size = 100_000
	for range map[string]int{"large": 80, "huge": 2 * largeReadsBytes / size}[user] {
		if err := driver.BudgetOf(ctx).Hold(size); err != nil {
			return page, err
		}
		r.most.Store(max(r.most.Load(), r.holding.Add(size)))
		defer r.holding.Add(-size)
		page.Events = append(page.Events, largeEvent)
		time.Sleep(time.Millisecond)
	}
	page.Events = page.Events[:min(len(page.Events), 80)]
	return page, nil
}

// client takes an answer at a rate, or at once if that is zero. It has deadlines, as a connection does.
type client struct {
	*httptest.ResponseRecorder
	bytesPerSecond int
	received       int
	cutOff         chan struct{}
}

func (c *client) Write(p []byte) (int, error) {
	if c.bytesPerSecond > 0 {
		select {
		case <-c.cutOff:
			return 0, net.ErrClosed
		case <-time.After(time.Duration(len(p)) * time.Second / time.Duration(c.bytesPerSecond)):
		}
	}
	c.received += len(p)
	return len(p), nil
}

func (c *client) SetWriteDeadline(deadline time.Time) error {
	if deadline.Before(time.Now()) {
		select {
		case c.cutOff <- struct{}{}:
		default:
		}
	}
	return nil
}

func fetch(t *testing.T, handler http.Handler, user string, bytesPerSecond int) (status, bytes int) {
	c := &client{ResponseRecorder: httptest.NewRecorder(), bytesPerSecond: bytesPerSecond, cutOff: make(chan struct{}, 1)}
	handler.ServeHTTP(c, httptest.NewRequestWithContext(t.Context(), "GET", "/v1/users/"+user+"/events", nil))
	return c.Code, c.received
}

func TestLargeReadsQueueAndSmallOnesPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := &heavyReader{}
		a := newAPI(Options{Reader: reader})
		handler := a.router()
		var clients sync.WaitGroup
		for range 100 {
			clients.Go(func() {
				if status, bytes := fetch(t, handler, "large", 0); status != 200 || bytes < 8_000_000 {
					t.Errorf("status %d, %d bytes", status, bytes)
				}
			})
		}
		time.Sleep(time.Second)
		start := time.Now()
		if status, _ := fetch(t, handler, "small", 0); status != 200 || time.Since(start) != 0 || reader.holding.Load() == 0 {
			t.Errorf("a small read got %d after %s, beside %d bytes of large ones", status, time.Since(start), reader.holding.Load())
		}
		clients.Wait()
		if most := reader.most.Load(); most > smallReadsBytes+largeReadsBytes {
			t.Errorf("reads held %d bytes", most)
		}
		for range 3 {
			clients.Go(func() {
				if status, _ := fetch(t, handler, "huge", 0); status != 200 {
					t.Errorf("a read that is larger than the pool got %d", status)
				}
			})
		}
		clients.Wait()
		if !a.readPools.small.TryAcquire(smallReadsBytes) || !a.readPools.large.TryAcquire(largeReadsBytes) {
			t.Fatal("a read kept its memory")
		}
		if status, _ := fetch(t, handler, "small", 0); status != 429 {
			t.Errorf("with no memory ever free, a read got %d", status)
		}
	})
}

func TestOnlyReadersBelowTheLeastRateMakeWay(t *testing.T) {
	for _, c := range []struct {
		bytesPerSecond, others int
		whole                  bool
	}{{10_000, 0, true}, {50_000, 10, true}, {10_000, 10, false}} {
		synctest.Test(t, func(t *testing.T) {
			handler := New(Options{Reader: &heavyReader{}})
			var others sync.WaitGroup
			for range c.others {
				others.Go(func() {
					time.Sleep(time.Second)
					fetch(t, handler, "large", 100_000)
				})
			}
			if _, bytes := fetch(t, handler, "large", c.bytesPerSecond); (bytes > 8_000_000) != c.whole {
				t.Errorf("%+v: got %d bytes", c, bytes)
			}
			others.Wait()
		})
	}
}

// stall sends a request's text on a connection that then neither sends nor reads.
func (t tracker) stall(request string) net.Conn {
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", t.server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	if _, err := io.WriteString(conn, request); err != nil {
		t.Fatal(err)
	}
	return conn
}

// awaitFull waits until the pool has less than that many bytes free.
func (t tracker) awaitFull(r *memoryPool, bytes int64) {
	testenv.AwaitNoError(t.T, func() error {
		if !r.TryAcquire(bytes) {
			return nil
		}
		r.Release(bytes)
		return fmt.Errorf("%d bytes are still free", bytes)
	})
}

func TestStalledUploadsMakeWay(t *testing.T) {
	t.Parallel()
	s := newTracker(t, Options{})
	head := fmt.Sprintf("POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", maxBodyBytes)
	for range 3 {
		s.stall(head) // what is only announced takes no memory
	}
	answers := make(chan string, 2)
	for range 2 {
		conn := s.stall(head + strings.Repeat("\n", maxBodyBytes-50_000))
		go func() {
			status := make([]byte, len("HTTP/1.1 408"))
			_, _ = io.ReadFull(conn, status)
			answers <- string(status)
		}()
	}
	s.awaitFull(s.postPool, 100_001)
	s.post(200, strings.Repeat(event, 5000))
	if got := <-answers; got != "HTTP/1.1 408" {
		t.Errorf("a stalled upload got %q", got)
	}
}

func TestStalledReadersMakeWay(t *testing.T) {
	t.Parallel()
	s := newTracker(t, Options{Reader: &heavyReader{}})
	for range 6 {
		s.stall("GET /v1/users/large/events HTTP/1.1\r\nHost: localhost\r\n\r\n")
	}
	s.awaitFull(s.readPools.large, largeRead)
	s.get(200, "/v1/users/small/events")
	if got := decoded[page](s, s.get(200, "/v1/users/large/events")).Events; !slices.Equal(got, slices.Repeat([]events.Event{largeEvent}, 80)) {
		t.Errorf("an answer in many chunks has %d events, or altered ones", len(got))
	}
}

func TestPostWaitsWhileTheStoreMakesProgress(t *testing.T) {
	for progressFor, want := range map[time.Duration]int{5 * time.Minute: 200, time.Minute: 503} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			handler := New(Options{
				Written: func() int64 { return int64(min(time.Since(start), progressFor) / (10 * time.Second)) },
				Writer: writerFunc(func(ctx context.Context, _ []events.Event) error {
					_ = periodic.Sleep(ctx, 5*time.Minute)
					return ctx.Err()
				}),
			})
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), "POST", "/v1/events", strings.NewReader(event)))
			if w.Code != want || time.Since(start) > progressFor+writeTimeout {
				t.Errorf("with progress for %s: %d after %s", progressFor, w.Code, time.Since(start))
			}
		})
	}
}
