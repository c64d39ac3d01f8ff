package mysql

import (
	"context"
	"crypto/rand"
	sqldriver "database/sql/driver"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// parallelKills is how many connections a pool may open beside its own, each for one KILL.
	parallelKills = 4
	killTimeout   = 3 * time.Second
	// closeTimeout is how long a closing pool waits for its kills.
	closeTimeout = 500 * time.Millisecond
)

// connector opens sessions, and ends on the server those that were abandoned. The driver cancels a statement by
// closing its socket, which a server notices only once it has rows to send.
type connector struct {
	sqldriver.Connector
	timeLimits []time.Duration
	kills      *semaphore.Weighted
}

// Connect implements driver.Connector.
func (c *connector) Connect(ctx context.Context) (sqldriver.Conn, error) {
	// Queueing behind the kills keeps callers from abandoning statements faster than they are ended.
	if err := c.kills.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	c.kills.Release(1)

	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	s := &session{driverConn: conn, connector: c, name: "crossfade " + rand.Text()}
	if err := s.start(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return s, nil
}

func (c *connector) dial(ctx context.Context) (driverConn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return conn.(driverConn), nil
}

// kill ends the session that holds a named lock. Its connection id would not do: after a restart or a failover, or
// behind a load balancer, that may be somebody else's. If this fails, the session's time limit ends its statement.
func (c *connector) kill(name string) {
	ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
	started := c.kills.TryAcquire(1) // before Close can look
	go func() {
		defer cancel()
		if !started && c.kills.Acquire(ctx, 1) != nil {
			return
		}
		defer c.kills.Release(1)
		conn, err := c.dial(ctx)
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = conn.ExecContext(ctx, "KILL IS_USED_LOCK('"+name+"')", nil)
	}()
}

// Close gives the last kills a moment, since the process may be about to exit.
func (c *connector) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if c.kills.Acquire(ctx, parallelKills) == nil {
		c.kills.Release(parallelKills)
	}
	return nil
}
