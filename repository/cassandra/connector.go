package cassandra

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	redialPause = 500 * time.Millisecond
	// remotePause is longer, as every tracker of a site dials a lost pod for as long as it is away.
	remotePause = 2 * time.Second
)

var errClosed = errors.New("the store is closed")

// connector keeps a working session. The driver cannot start without a server, takes a minute to give up a silent
// connection, and takes no context when it connects or closes, so all of that happens in the background.
type connector struct {
	options Options
	life    context.Context
	pause   time.Duration

	mu      sync.Mutex
	current *session
	err     error         // why there is no current session
	dialled chan struct{} // nil unless keepDialling runs; closed once it has a first result
}

// session waits for a first attempt to connect. While the cluster is known to be unreachable it fails at once.
func (c *connector) session(ctx context.Context) (*session, error) {
	if c.life.Err() != nil {
		return nil, errClosed
	}
	c.mu.Lock()
	current := c.current
	if current == nil {
		c.startDialling()
	}
	dialled := c.dialled
	c.mu.Unlock()
	if current != nil {
		return current, nil
	}

	select {
	case <-dialled:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current, c.err
}

// startDialling needs c.mu.
func (c *connector) startDialling() {
	if c.dialled == nil {
		c.dialled = make(chan struct{})
		go c.keepDialling(c.current, c.dialled)
	}
}

// keepDialling replaces a stale session, or none, and goes on until the cluster answers.
func (c *connector) keepDialling(stale *session, dialled chan struct{}) {
	announce := sync.OnceFunc(func() { close(dialled) })
	for {
		next, err := dial(c.life, c.options)

		c.mu.Lock()
		if err == nil || c.current == nil || c.current == stale { // a failure must not undo what connect did meanwhile
			c.replace(next, err)
		}
		// Missing tables are not remembered: the first call after another process has made them must work.
		done := c.current != nil || errors.Is(err, driver.ErrNotInitialised) || c.life.Err() != nil
		if done {
			c.dialled = nil
		}
		c.mu.Unlock()

		announce()
		if done || periodic.Sleep(c.life, c.pause) != nil {
			return
		}
	}
}

// connect makes a new session now, even if recent attempts have failed.
func (c *connector) connect(ctx context.Context) error {
	next, err := dial(ctx, c.options)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.replace(next, nil)
	}
	return err
}

// replace needs c.mu.
func (c *connector) replace(next *session, err error) {
	if c.current != nil {
		go c.drain(c.current)
	}
	c.current, c.err = next, err
	if next != nil {
		ctx, end := context.WithCancel(c.life)
		next.end = end
		next.large = &connector{options: c.options, life: ctx, pause: c.pause} // dials on first use
		next.large.options.timeout = largeRequestTimeout
		go c.watch(ctx, next)
	}
}

// drain leaves a replaced session time to answer its requests. If it is dead they fail now, so that they can be repeated.
func (c *connector) drain(s *session) {
	if s.ping(c.life) == nil {
		time.AfterFunc(requestTimeout, s.end)
	} else {
		s.end()
	}
}

// watch owns a session: it has it replaced if it stops answering, and closes it in the end.
func (c *connector) watch(ctx context.Context, s *session) {
	defer s.Close()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.checks:
		}
		if s.ping(ctx) != nil {
			c.mu.Lock()
			if c.current == s {
				c.startDialling()
			}
			c.mu.Unlock()
		}
	}
}

const (
	// A request that moves more than largeRequestBytes can occupy a slow link for seconds.
	largeRequestBytes   = 256 << 10
	largeRequestTimeout = time.Minute
)

// runSized runs requests that move about that many bytes. Large ones get connections of their own, since heartbeats and
// pings would wait behind them, and a session whose ping is late is closed with all its requests.
func (s *session) runSized(ctx context.Context, bytes int, requests func(*session) error) error {
	if bytes <= largeRequestBytes || s.large == nil {
		return requests(s)
	}
	large, err := s.large.session(ctx)
	if err != nil {
		return requests(s)
	}
	return large.run(requests)
}
