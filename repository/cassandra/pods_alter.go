package cassandra

import (
	"context"
	"fmt"
	"maps"
	"math"
	"strings"
	"time"

	"github.com/gocql/gocql"
)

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
				copies[dc], added = n, added+n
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
	return s.view(s.options.LocalDC).use(ctx, func(session *session) error { return session.spreadCells(ctx) })
}

// requireAnswers keeps a data centre that is down out of Table's quorum.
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
	options.patience, options.agreement = time.Minute, 3*time.Second // a node that is down never agrees
	c, err := survey(ctx, options)
	if err != nil {
		return s.explain(err)
	}
	defer c.close()
	before, err := c.replication(ctx, options.Keyspace)
	if err != nil || before == nil {
		return s.explain(err)
	}
	after := maps.Clone(before)
	if err := change(c, after); err != nil || maps.Equal(before, after) {
		return s.explain(err)
	}
	statement := fmt.Sprintf(`ALTER KEYSPACE "%s" WITH replication = %s`, options.Keyspace, replicationCQL(after))
	err = c.session.Query(statement).WithContext(ctx).Exec()
	if err != nil && strings.Contains(err.Error(), "not in normal state") { // the protocol has no code for this
		err = fmt.Errorf("%w: start those nodes or let them finish joining, or else remove them with `nodetool removenode`; then run this again", err)
	}
	return s.explain(err)
}

// spreadCells reads every cell from a quorum of each data centre, which makes the server repair those that lack it.
// It goes by narrow ranges, as one read may pass only so many expired cells.
func (s *session) spreadCells(ctx context.Context) error {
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
