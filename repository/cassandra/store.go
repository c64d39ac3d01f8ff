// Package cassandra keeps events in Cassandra: a partition for each user, and a copy of each event in every lookup.
package cassandra

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gocql/gocql"
	"golang.org/x/sync/semaphore"

	"github.com/crossfade/crossfade/repository/driver"
)

// Options say which cluster to use and how to lay events out in it.
type Options struct {
	// Hosts are nodes of any data centre, as host or host:port. The others are discovered.
	Hosts    []string
	Keyspace string
	// LocalDC is the only data centre that is spoken to, until Use names others. It may be empty if the cluster has just one.
	LocalDC string
	// Replication is the number of copies in each data centre. It defaults to three in LocalDC, or one on each node
	// if there are fewer. Only Init and AddPods use it.
	Replication map[string]int
	// Buckets gives, by index name, the period after which a value's entries go to a new partition.
	// Changing it hides the entries that the index already has.
	Buckets            map[string]time.Duration
	Username, Password string
	// TLS, if not nil, encrypts every connection.
	TLS *tls.Config

	timeout   time.Duration              // of a request, if requestTimeout is too short
	agreement time.Duration              // how long DDL waits for every node, if the driver's default is too long
	counted   func(nodes map[string]int) // if not nil, gets the node counts of each visit to the cluster
}

// Store is a driver.Backend on one keyspace.
type Store struct {
	*client
	route atomic.Pointer[route]
}

// client is what a store shares with its views of other data centres.
type client struct {
	options       Options
	life          context.Context
	close         context.CancelFunc
	bucketHints   map[string]*bucketHint // of each index with buckets
	probes        probeCounts
	senders       *semaphore.Weighted
	inFlight      *semaphore.Weighted // in bytes
	lastTimestamp atomic.Int64
	nodes         atomic.Pointer[map[string]int] // by data centre, as of the last visit

	mu         sync.Mutex
	connectors map[string]*connector // of each data centre that has been asked for
}

var _ driver.Backend = (*Store)(nil)

// keyspaceName is narrow because the name becomes part of statements.
var keyspaceName = regexp.MustCompile(`^[A-Za-z0-9_]{1,48}$`)

// Open checks the options and nothing else. The store connects on first use, and again whenever it has to.
func Open(options Options) (*Store, error) {
	if len(options.Hosts) == 0 {
		return nil, errors.New("cassandra: no hosts are given")
	}
	if !keyspaceName.MatchString(options.Keyspace) {
		return nil, fmt.Errorf("cassandra: keyspace %q must be 1 to 48 letters, digits or underscores", options.Keyspace)
	}
	for dc, copies := range options.Replication {
		if copies < 1 {
			return nil, fmt.Errorf("cassandra: replication in %q is %d, but must be 1 or more", dc, copies)
		}
	}
	c := &client{
		options: options, bucketHints: map[string]*bucketHint{}, connectors: map[string]*connector{},
		senders: semaphore.NewWeighted(maxSenders), inFlight: semaphore.NewWeighted(maxBytesInFlight),
	}
	for index, width := range options.Buckets {
		if width != 0 && width < time.Second {
			return nil, fmt.Errorf("cassandra: the bucket of index %q is %s, but must be a second or more", index, width)
		}
		c.bucketHints[index] = new(bucketHint)
	}
	c.options.Buckets = maps.Clone(options.Buckets)
	c.life, c.close = context.WithCancel(context.Background())
	return c.view(options.LocalDC), nil
}

// Name returns "cassandra".
func (s *Store) Name() string { return "cassandra" }

// Table returns the keyspace's wide-row table. A read in one data centre sees a write in another.
func (s *Store) Table() driver.Table { return cellTable{s, gocql.Quorum, gocql.Serial} }

// Close drops the connections. Calls that are under way fail.
func (s *Store) Close() error {
	s.close()
	return nil
}

// use runs an operation on the current session and explains its failure.
func (s *Store) use(ctx context.Context, operation func(*session) error) error {
	route := s.route.Load()
	if route.refusal != nil {
		return route.refusal
	}
	session, err := route.session(ctx)
	if err != nil {
		return s.explain(err)
	}
	defer time.AfterFunc(checkAfter, session.requestCheck).Stop()
	return s.explain(session.run(operation))
}

// explain names the cluster, and marks the error of a missing table.
func (s *Store) explain(err error) error {
	if err == nil {
		return nil
	}
	if isCode(err, gocql.ErrCodeInvalid, "does not exist") || isCode(err, gocql.ErrCodeInvalid, "unconfigured table") {
		err = fmt.Errorf("%w: %w", driver.ErrNoTables, err)
	}
	return fmt.Errorf("cassandra keyspace %s on %s: %w", s.options.Keyspace, strings.Join(s.options.Hosts, ","), err)
}

// isCode reports whether the server answered with the code, and with text in its message. The protocol has few codes,
// so many causes show only in the message.
func isCode(err error, code int, text string) bool {
	refusal, ok := errors.AsType[gocql.RequestError](err)
	return ok && refusal.Code() == code && strings.Contains(refusal.Message(), text)
}

// nextTimestamp returns a write timestamp above all earlier ones, so that a clock that steps back cannot reorder writes.
// It ignores a jump forward, as no other process could delete or replace what was stamped in the future.
func (s *Store) nextTimestamp() int64 {
	for {
		last := s.lastTimestamp.Load()
		next := max(driver.Steady(time.Now()).UnixMicro(), last+1)
		if s.lastTimestamp.CompareAndSwap(last, next) {
			return next
		}
	}
}

// Now returns the time on one of the nodes. A node's clock counts milliseconds, but it fills the microseconds of a
// timeuuid with a counter, so that its answers can order writes.
func (s *Store) Now(ctx context.Context) (time.Time, error) {
	var now gocql.UUID
	err := s.use(ctx, func(session *session) error {
		return session.Query("SELECT now() FROM system.local").WithContext(ctx).Scan(&now)
	})
	return now.Time(), err
}
