package cassandra

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// schemaVersion is kept in each table's comment, which also tells our tables from others of the same name.
const (
	schemaVersion = 1
	commentFormat = "crossfade format %d"
)

const entryColumns = "(partition blob, key blob, body blob, large blob, PRIMARY KEY (partition, key))" +
	" WITH CLUSTERING ORDER BY (key DESC)"

var tableDefinitions = map[string]string{
	"events":  entryColumns,
	"lookups": entryColumns,
	// Retention is in the key so that a write with a short one cannot shorten the TTL of a listing that older entries need.
	"buckets": "(partition blob, start bigint, retention bigint, PRIMARY KEY (partition, start, retention))" +
		" WITH CLUSTERING ORDER BY (start DESC, retention DESC)",
	"cells": "(family blob, key blob, field blob, value blob, PRIMARY KEY ((family, key), field))" +
		" WITH CLUSTERING ORDER BY (field ASC)",
}

// Init creates the keyspace and the tables that are missing. It never alters what exists.
func (s *Store) Init(ctx context.Context) error {
	options := s.options
	options.timeout = time.Minute // DDL waits for a flush, which on a busy node waits for others
	cluster, err := survey(ctx, options)
	if err != nil {
		return s.explain(err)
	}
	defer cluster.close()
	if err := cluster.createKeyspace(ctx, s.options.Keyspace, s.options.Replication); err != nil {
		return s.explain(err)
	}
	if err := cluster.createTables(ctx, s.options.Keyspace); err != nil {
		return s.explain(err)
	}
	return s.explain(s.connector(options.LocalDC).connect(ctx))
}

func (c *cluster) createKeyspace(ctx context.Context, keyspace string, wanted map[string]int) error {
	if err := c.checkReplication(wanted); err != nil {
		return err
	}
	existing, err := c.keyspace(ctx, keyspace)
	switch {
	case err != nil:
		return err
	case existing.Copies != nil && len(wanted) > 0 && !maps.Equal(existing.Copies, wanted):
		return errOtherReplication(existing.Copies, wanted)
	case existing.Copies != nil:
		return nil
	case len(wanted) == 0:
		wanted = map[string]int{c.localDC: min(3, len(c.addresses[c.localDC]))}
	}
	return c.define(ctx, fmt.Sprintf(`CREATE KEYSPACE IF NOT EXISTS "%s" WITH replication = %s`, keyspace, replicationCQL(wanted)))
}

func errOtherReplication(existing, wanted map[string]int) error {
	return fmt.Errorf("the keyspace has the replication %s: configure that, or ALTER KEYSPACE to %s and run a full repair",
		replicationCQL(existing), replicationCQL(wanted))
}

func (c *cluster) checkReplication(wanted map[string]int) error {
	for dc, copies := range wanted {
		if err := c.checkDataCentre("replication", dc); err != nil {
			return err
		}
		if copies > len(c.addresses[dc]) {
			return fmt.Errorf("replication asks for %d copies in %q, but its nodes can hold only %d", copies, dc, len(c.addresses[dc]))
		}
	}
	if len(wanted) > 0 && wanted[c.localDC] == 0 {
		return fmt.Errorf("replication must include the local data centre %q", c.localDC)
	}
	return nil
}

func replicationCQL(copies map[string]int) string {
	parts := []string{"'class': 'NetworkTopologyStrategy'"}
	for _, dc := range slices.Sorted(maps.Keys(copies)) {
		parts = append(parts, fmt.Sprintf("'%s': %d", strings.ReplaceAll(dc, "'", "''"), copies[dc]))
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func (c *cluster) createTables(ctx context.Context, keyspace string) error {
	missing, err := c.missingTables(ctx, keyspace)
	if err != nil {
		return err
	}
	comment := fmt.Sprintf(commentFormat, schemaVersion)
	for _, table := range missing {
		statement := fmt.Sprintf(`CREATE TABLE IF NOT EXISTS "%s".%s %s AND comment = '%s'`, keyspace, table, tableDefinitions[table], comment)
		if err := c.define(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// define runs DDL. The driver waits for the nodes to agree on it, but does not say if they never did.
func (c *cluster) define(ctx context.Context, statement string) error {
	if err := c.session.Query(statement).WithContext(ctx).Exec(); err != nil {
		return err
	}
	return c.session.AwaitSchemaAgreement(ctx)
}

// missingTables fails if a table exists that this release must not use.
func (c *cluster) missingTables(ctx context.Context, keyspace string) ([]string, error) {
	comments := map[string]string{}
	rows := c.session.Query("SELECT table_name, comment FROM system_schema.tables WHERE keyspace_name = ?", keyspace).WithContext(ctx).Iter()
	for table, comment := "", ""; rows.Scan(&table, &comment); {
		comments[table] = comment
	}
	if err := rows.Close(); err != nil {
		return nil, err
	}
	var missing []string
	for _, table := range slices.Sorted(maps.Keys(tableDefinitions)) {
		var version int
		if comment, exists := comments[table]; !exists {
			missing = append(missing, table)
		} else if _, err := fmt.Sscanf(comment, commentFormat, &version); err != nil {
			return nil, fmt.Errorf("the table %s was not made by Crossfade: use another keyspace", table)
		} else if version > schemaVersion {
			return nil, fmt.Errorf("%w: the table %s has format %d, so upgrade Crossfade", driver.ErrNewerFormat, table, version)
		}
	}
	return missing, nil
}

// checkKeyspace returns the number of copies in the local data centre.
func (c *cluster) checkKeyspace(ctx context.Context, keyspace string) (int, error) {
	missing, err := c.missingTables(ctx, keyspace)
	if err != nil {
		return 0, err
	}
	if len(missing) > 0 {
		return 0, driver.ErrNoTables
	}
	k, err := c.keyspace(ctx, keyspace)
	if err == nil && k.Copies[c.localDC] == 0 {
		err = fmt.Errorf("the keyspace has no replica in the local data centre %q", c.localDC)
	}
	return k.Copies[c.localDC], err
}
