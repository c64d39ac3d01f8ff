package cassandra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gocql/gocql"

	"github.com/crossfade/crossfade/repository/driver"
)

// pods holds a connector for each data centre that has been asked for. A store and all its views share it.
type pods struct {
	options Options
	life    context.Context
	close   context.CancelFunc
	nodes   atomic.Pointer[map[string]int] // as of the last survey

	mu         sync.Mutex
	connectors map[string]*connector
}

func newPods(options Options) *pods {
	p := &pods{options: options, connectors: map[string]*connector{}}
	p.life, p.close = context.WithCancel(context.Background())
	p.options.counted = func(nodes map[string]int) { p.nodes.Store(&nodes) }
	return p
}

func (p *pods) connector(dc string) *connector {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.connectors[dc] == nil {
		options := p.options
		options.LocalDC = dc
		p.connectors[dc] = &connector{options: options, life: p.life, pause: remotePause}
		if dc == p.options.LocalDC {
			p.connectors[dc].pause = redialPause
		}
	}
	return p.connectors[dc]
}

// visitFastest lets the hosts' attempts overlap. The driver tries them in turn, and would wait out each of a lost pod.
func visitFastest(ctx context.Context, options Options) (_ *cluster, first error) {
	const headStart = 250 * time.Millisecond
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		cluster *cluster
		err     error
	}
	results := make(chan result)
	attempt := func(one Options) {
		c, err := visit(ctx, one)
		select {
		case results <- result{c, err}:
		case <-ctx.Done():
			if err == nil {
				c.close()
			}
		}
	}
	for order, failed := rand.Perm(len(options.Hosts)), 0; failed < len(options.Hosts); {
		if len(order) > 0 {
			one := options
			one.Hosts, order = []string{options.Hosts[order[0]]}, order[1:]
			go attempt(one)
		}
		select {
		case r := <-results:
			if r.err == nil {
				return r.cluster, nil
			}
			first, failed = cmp.Or(first, r.err), failed+1
		case <-time.After(headStart):
		case <-ctx.Done():
			return nil, fmt.Errorf("connect: %w", ctx.Err())
		}
	}
	return nil, first
}

// route is the data centres that a store may use, best first, or why it may use none.
type route struct {
	connectors []*connector
	refusal    error
}

// session returns one on the first data centre that is not known to be away. Every request then stays within that one.
func (s *Store) session(ctx context.Context, r *route) (_ *session, first error) {
	if r == nil {
		return s.connector.session(ctx)
	}
	for _, c := range r.connectors {
		session, err := c.session(ctx)
		if err == nil {
			return session, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

// Use sends later requests to the first of the data centres that can be connected to, where they meet their local quorum.
// With none, they fail with refusal.
func (s *Store) Use(dataCentres []string, refusal error) {
	r := &route{}
	for _, dc := range dataCentres {
		r.connectors = append(r.connectors, s.pods.connector(dc))
	}
	if len(dataCentres) == 0 {
		r.refusal = refusal
	}
	s.route.Store(r)
}

// Pod returns the store as one data centre has it, whatever Use says. Its Table is that data centre's LocalTable.
func (s *Store) Pod(dc string) driver.Backend { return podView{s.view(dc)} }

type podView struct{ *Store }

func (v podView) Table() driver.Table { return v.LocalTable() }

// Anywhere returns a view that uses the local data centre, or else any of Replication. It suits Table, whose quorums
// are the same everywhere. Closing it closes the store.
func (s *Store) Anywhere() *Store {
	view := s.view(s.options.LocalDC)
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(s.options.Replication)), func(dc string) bool { return dc == s.options.LocalDC })
	view.Use(append([]string{s.options.LocalDC}, others...), nil)
	return view
}

func (s *Store) view(dc string) *Store {
	c := s.pods.connector(dc)
	return &Store{options: c.options, connector: c, pods: s.pods, hunches: s.hunches, senders: s.senders, inFlight: s.inFlight}
}

// LacksQuorum reports whether a read failed because too few replicas answered.
func LacksQuorum(err error) bool {
	refusal, ok := errors.AsType[gocql.RequestError](err)
	return ok && (refusal.Code() == gocql.ErrCodeUnavailable || refusal.Code() == gocql.ErrCodeReadTimeout)
}

// Nodes counts a data centre's nodes, and those that this process can reach.
func (s *Store) Nodes(ctx context.Context, dc string) (all, up int) {
	if session, err := s.pods.connector(dc).session(ctx); err == nil {
		for next := session.router.policy.Pick(nil); next() != nil; {
			up++
		}
	}
	if nodes := s.pods.nodes.Load(); nodes != nil {
		all = (*nodes)[dc]
	}
	return max(all, up), up
}
