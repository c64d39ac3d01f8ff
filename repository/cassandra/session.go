package cassandra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gocql/gocql"
)

const (
	connectTimeout = 3 * time.Second
	pingTimeout    = 2 * time.Second
	// checkAfter is how long an operation may run before the session is checked.
	checkAfter = time.Second
	// requestTimeout is above the server's own timeouts, whose errors say more.
	requestTimeout = 11 * time.Second
)

// session is a driver session on the keyspace, with what was learnt of the cluster when it began.
type session struct {
	*gocql.Session
	router *router
	// batchBytes is the most that a batch over several partitions may hold without a warning.
	batchBytes int
	// listedRows is the most keys that one IN may hold without a warning.
	listedRows int
	// large leads to a second session, for the requests that would hold up all others.
	large  *connector
	checks chan struct{}
	end    context.CancelFunc
	// orphaned is set once the keyspace has left this data centre.
	orphaned atomic.Bool
	// refusesFiltering is set once a guardrail has refused a scan by keys.
	refusesFiltering atomic.Bool
}

// requestCheck asks for a check that the session still answers.
func (s *session) requestCheck() {
	select {
	case s.checks <- struct{}{}:
	default:
	}
}

// run asks for a check if the operation's failure may mean that the connections are dead.
func (s *session) run(operation func(*session) error) error {
	err := operation(s)
	if errors.Is(err, gocql.ErrNoConnections) || errors.Is(err, gocql.ErrTimeoutNoResponse) || errors.Is(err, context.DeadlineExceeded) {
		s.requestCheck()
	}
	return err
}

func (s *session) ping(ctx context.Context) error {
	if s.orphaned.Load() {
		return errors.New("the keyspace has left this data centre")
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	return s.Query("SELECT key FROM system.local").WithContext(ctx).Exec()
}

// dial returns a session on the local data centre, if the keyspace there is fit for use.
func dial(ctx context.Context, options Options) (*session, error) {
	cluster, err := survey(ctx, options)
	if err != nil {
		return nil, err
	}
	defer cluster.close()
	copies, err := cluster.checkKeyspace(ctx, options.Keyspace)
	if err != nil {
		return nil, err
	}

	s := &session{batchBytes: cluster.batchBytes(ctx), listedRows: cluster.listedRows(ctx), checks: make(chan struct{}, 1)}
	policy := ownKeyspacePolicy{
		gocql.TokenAwareHostPolicy(gocql.DCAwareRoundRobinPolicy(cluster.localDC), gocql.ShuffleReplicas()),
		options.Keyspace, s,
	}
	if len(cluster.addresses) > 1 { // the filter below rejects a contact point in another data centre
		options.Hosts = cluster.addresses[cluster.localDC]
	}
	config := driverConfig(options)
	config.Keyspace = options.Keyspace
	config.PoolConfig.HostSelectionPolicy = policy
	// The policy alone would fall back to another data centre, and a local quorum would then be met there.
	config.HostFilter = gocql.DataCentreHostFilter(cluster.localDC)
	if s.Session, err = createSession(ctx, config); err != nil {
		return nil, err
	}
	s.router = &router{session: s.Session, policy: policy, copies: copies}
	if err := s.learnRouting(ctx); err != nil {
		go s.Close()
		return nil, err
	}
	return s, nil
}

// learnRouting has the driver find each batched statement's partition key now. If it first tried during an outage,
// it would remember the failure and route that statement at random from then on.
func (s *session) learnRouting(ctx context.Context) error {
	statements := []*statement{listBucket, batchedSet, batchedRemove}
	for _, t := range []*entryTable{eventsTable, lookupsTable} {
		statements = append(statements, t.put, t.putExpiring, t.putBody, t.putLarge, t.remove)
	}
	for _, statement := range statements {
		unbound := make([]any, strings.Count(statement.text, "?"))
		if _, err := s.Query(statement.text, unbound...).WithContext(ctx).GetRoutingKey(); err != nil {
			return err
		}
	}
	return nil
}

func driverConfig(options Options) *gocql.ClusterConfig {
	config := gocql.NewCluster(options.Hosts...)
	// The driver dials this port, not the contact point's, on a node that does not announce its own.
	if _, port, err := net.SplitHostPort(options.Hosts[0]); err == nil {
		config.Port, _ = strconv.Atoi(port) // the driver reports a port that is not a number
	}
	config.ProtoVersion = 4
	config.NumConns = 1 // to each node, so that one system call brings several answers
	config.Consistency = gocql.LocalQuorum
	config.ConnectTimeout = connectTimeout
	config.Timeout = max(requestTimeout, options.timeout)
	config.ReconnectInterval = time.Second
	config.ReconnectionPolicy = &gocql.ConstantReconnectionPolicy{MaxRetries: 1}
	config.MaxPreparedStmts = 1 << 16 // each statement counts once for each node and size of batch
	config.WriteCoalesceWaitTime = 0
	config.MaxWaitSchemaAgreement = cmp.Or(options.agreement, config.MaxWaitSchemaAgreement)
	config.Logger = log.New(io.Discard, "", 0) // callers get the failures as errors
	config.Authenticator = login{username: options.Username, password: options.Password}
	if options.TLS != nil {
		config.SslOpts = &gocql.SslOptions{Config: options.TLS}
	}
	return config
}

// createSession is the driver's CreateSession, but gives up with ctx, or when the driver has deadlocked.
func createSession(ctx context.Context, config *gocql.ClusterConfig) (*gocql.Session, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout+connectTimeout*time.Duration(len(config.Hosts)))
	defer cancel()
	type result struct {
		session *gocql.Session
		err     error
	}
	created := make(chan result)
	go func() {
		session, err := config.CreateSession()
		select {
		case created <- result{session, err}:
		case <-ctx.Done():
			if err == nil {
				session.Close()
			}
		}
	}()
	select {
	case r := <-created:
		if r.err != nil && config.SslOpts == nil && hangUp.MatchString(r.err.Error()) {
			return nil, fmt.Errorf("%w (if the node is up, it may need cassandra.tls)", r.err)
		}
		return r.session, r.err
	case <-ctx.Done():
		return nil, fmt.Errorf("connect: %w", ctx.Err())
	}
}

// hangUp is for an error's message, since the driver keeps only the text of the cause.
var hangUp = regexp.MustCompile("connection reset|EOF")

// ownKeyspacePolicy hides other keyspaces from the driver, which panics on one that lives only in another data centre.
type ownKeyspacePolicy struct {
	gocql.HostSelectionPolicy
	keyspace string
	session  *session
}

func (p ownKeyspacePolicy) KeyspaceChanged(event gocql.KeyspaceUpdateEvent) {
	if event.Keyspace != p.keyspace {
		return
	}
	defer func() {
		if recover() != nil { // ours has just become such a keyspace
			p.session.orphaned.Store(true)
			p.session.requestCheck()
		}
	}()
	p.HostSelectionPolicy.KeyspaceChanged(event)
}

// AddHosts keeps the token-aware policy's way of building its ring once, not once for each node.
func (p ownKeyspacePolicy) AddHosts(hosts []*gocql.HostInfo) {
	p.HostSelectionPolicy.(interface{ AddHosts([]*gocql.HostInfo) }).AddHosts(hosts)
}

// login answers any authenticator with SASL PLAIN. The driver's own knows only a list of names, which protects
// nothing, since a server can claim any: it is TLS that proves who gets the password.
type login struct {
	username, password string
	sent               bool
}

// Challenge implements gocql.Authenticator. The first challenge is the authenticator's name.
func (l login) Challenge(challenge []byte) ([]byte, gocql.Authenticator, error) {
	if l.sent {
		return nil, nil, errors.New("the cluster's authenticator asks for more than a password, which is all that Crossfade can give")
	}
	// Mutual TLS checks the certificate, and accepts any answer.
	if l.username == "" && !strings.Contains(strings.ToLower(string(challenge)), "tls") {
		return nil, nil, fmt.Errorf("authentication required by %q: set cassandra.username and password", challenge)
	}
	return []byte("\x00" + l.username + "\x00" + l.password), login{sent: true}, nil
}

func (login) Success([]byte) error { return nil }
