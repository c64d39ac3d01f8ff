package cassandra

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gocql/gocql"

	"github.com/crossfade/crossfade/repository/driver"
)

func (c *client) connector(dc string) *connector {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.connectors[dc] == nil {
		options := c.options
		options.LocalDC = dc
		options.counted = func(nodes map[string]int) { c.nodes.Store(&nodes) }
		c.connectors[dc] = &connector{options: options, life: c.life, pause: remotePause}
		if dc == c.options.LocalDC {
			c.connectors[dc].pause = redialPause
		}
	}
	return c.connectors[dc]
}

// route is the data centres that a store may use, best first, or why it may use none.
type route struct {
	connectors []*connector
	refusal    error
}

// session returns a session on the first data centre that is not known to be down. Every request then stays within that one.
func (r *route) session(ctx context.Context) (_ *session, first error) {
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
		r.connectors = append(r.connectors, s.connector(dc))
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
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(s.options.Replication)), func(dc string) bool { return dc == s.options.LocalDC })
	return s.view(append([]string{s.options.LocalDC}, others...)...)
}

func (c *client) view(dataCentres ...string) *Store {
	view := &Store{client: c}
	view.Use(dataCentres, nil)
	return view
}

// LacksQuorum reports whether a read failed because too few replicas answered.
func LacksQuorum(err error) bool {
	return isCode(err, gocql.ErrCodeUnavailable, "") || isCode(err, gocql.ErrCodeReadTimeout, "")
}

// Nodes counts a data centre's nodes, and those that this process can reach.
func (s *Store) Nodes(ctx context.Context, dc string) (all, up int) {
	if session, err := s.connector(dc).session(ctx); err == nil {
		for next := session.router.policy.Pick(nil); next() != nil; {
			up++
		}
	}
	if nodes := s.nodes.Load(); nodes != nil {
		all = (*nodes)[dc]
	}
	return max(all, up), up
}

// AddPods gives an existing keyspace the data centres of Replication that it lacks, and copies the cells there.
// It copies no events. Every data centre must be up.
func (s *Store) AddPods(ctx context.Context) error {
	existed := false
	err := s.alter(ctx, func(c *cluster, copies map[string]int) error {
		existed = true
		if copies[c.localDC] == 0 {
			return fmt.Errorf("%q has no replica yet: run this with the config of a pod that has the events", c.localDC)
		}
		var had, added int
		for _, n := range copies {
			had += n
		}
		for dc, n := range s.options.Replication {
			if copies[dc] == 0 {
				copies[dc] = n
				added += n
			}
		}
		if added > had {
			return fmt.Errorf("%d new replicas beside %d would form a quorum that knows nothing: add at most %d at a time", added, had, had)
		}
		if !maps.Equal(copies, s.options.Replication) {
			return errOtherReplication(copies, s.options.Replication)
		}
		if err := c.checkReplication(copies); err != nil {
			return err
		}
		return s.requireAnswers(ctx, c)
	})
	if err != nil || !existed {
		return err
	}
	return s.view(s.options.LocalDC).use(ctx, func(session *session) error { return session.replicateCells(ctx) })
}

// requireAnswers fails if a data centre is down, since adding it would make it count towards Table's quorum.
func (s *Store) requireAnswers(ctx context.Context, c *cluster) error {
	for dc := range s.options.Replication {
		options := s.options
		options.Hosts = c.addresses[dc]
		there, err := visit(ctx, options)
		if err != nil {
			return fmt.Errorf("a pod is added only while all of cassandra.replication answer, and %q does not: %w", dc, err)
		}
		there.close()
	}
	return nil
}

// DropPods takes data centres out of the keyspace's replication, and so out of Table's quorum. They may be down.
func (s *Store) DropPods(ctx context.Context, dataCentres ...string) error {
	return s.alter(ctx, func(c *cluster, copies map[string]int) error {
		for _, dc := range dataCentres {
			delete(copies, dc)
		}
		if copies[c.localDC] == 0 {
			return fmt.Errorf("the local data centre %q would have no replica: run this with the config of a pod that stays", c.localDC)
		}
		return nil
	})
}

// alter changes the replication of the keyspace, if that exists.
func (s *Store) alter(ctx context.Context, change func(*cluster, map[string]int) error) error {
	options := s.options
	options.timeout = time.Minute
	options.agreement = 3 * time.Second // a node that is down never agrees
	c, err := survey(ctx, options)
	if err != nil {
		return s.explain(err)
	}
	defer c.close()
	before, err := c.keyspace(ctx, options.Keyspace)
	if err != nil || before.Copies == nil {
		return s.explain(err)
	}
	after := maps.Clone(before.Copies)
	if err := change(c, after); err != nil || maps.Equal(before.Copies, after) {
		return s.explain(err)
	}
	statement := fmt.Sprintf(`ALTER KEYSPACE "%s" WITH replication = %s`, options.Keyspace, replicationCQL(after))
	err = c.session.Query(statement).WithContext(ctx).Exec()
	if err != nil && strings.Contains(err.Error(), "not in normal state") { // the protocol has no code for this
		err = fmt.Errorf("%w: start those nodes or let them finish joining, or else remove them with `nodetool removenode`; then run this again", err)
	}
	return s.explain(err)
}

// replicateCells reads every cell from a quorum of each data centre, which makes the server repair those that lack it.
// It reads narrow token ranges, since the server fails a read that meets too many expired cells.
func (s *session) replicateCells(ctx context.Context) error {
	const (
		statement = "SELECT value FROM cells WHERE token(family, key)>=? AND token(family, key)<=?"
		width     = int64(1) << 57
	)
	for i := math.MinInt64 / width; i <= math.MaxInt64/width; i++ {
		rows := s.Query(statement, i*width, i*width+(width-1)).WithContext(ctx).Consistency(gocql.EachQuorum).PageSize(cellPageRows).Iter()
		for value := view(nil); rows.Scan(&value); {
		}
		if err := rows.Close(); err != nil {
			return fmt.Errorf("copy the cells to every data centre, all of which must be up: %w", err)
		}
	}
	return nil
}
