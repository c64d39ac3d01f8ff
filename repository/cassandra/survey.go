package cassandra

import (
	"context"

	"github.com/gocql/gocql"
)

// Survey is a look at a cluster that changes nothing, and needs neither the keyspace nor a local data centre.
type Survey struct {
	// Session speaks to one node, so the system tables are all that node's.
	Session *gocql.Session
	// Nodes counts them by data centre.
	Nodes    map[string]int
	Keyspace Keyspace
	// CommitLogSync is that node's commitlog_sync, or empty if the account may not see it.
	CommitLogSync string

	cluster *cluster
}

// OpenSurvey connects as a Store would.
func OpenSurvey(ctx context.Context, options Options) (*Survey, error) {
	c, err := visit(ctx, options)
	if err != nil {
		return nil, err
	}
	c.session.SetConsistency(gocql.One) // a cluster that lacks a quorum can still be looked at
	keyspace, err := c.keyspace(ctx, options.Keyspace)
	if err != nil {
		c.close()
		return nil, err
	}
	return &Survey{Session: c.session, Nodes: c.nodes, Keyspace: keyspace, CommitLogSync: c.setting(ctx, "commitlog_sync"), cluster: c}, nil
}

// Close ends the session.
func (s *Survey) Close() { s.cluster.close() }
