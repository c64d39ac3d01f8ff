package cassandra

import (
	"context"
	"time"
)

const (
	// A request that moves more than largeRequestBytes can occupy a slow link for seconds.
	largeRequestBytes   = 256 << 10
	largeRequestTimeout = time.Minute
)

// forLarge returns the connector for the large requests of a session, which lasts as long as life. It dials on first use.
func (c *connector) forLarge(life context.Context) *connector {
	options := c.options
	options.patience = largeRequestTimeout
	return &connector{options: options, life: life, pause: c.pause}
}

// carry runs requests that move about that many bytes. Large ones get connections of their own, since heartbeats and
// pings would wait behind them, and a session whose ping is late is given up with all its requests.
func (s *session) carry(ctx context.Context, bytes int, requests func(*session) error) error {
	if bytes <= largeRequestBytes || s.large == nil {
		return requests(s)
	}
	carrier, err := s.large.session(ctx)
	if err != nil {
		return requests(s)
	}
	if err = requests(carrier); isSilence(err) {
		carrier.doubt()
	}
	return err
}
