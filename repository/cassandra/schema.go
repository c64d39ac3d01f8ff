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

// statement is a write on one row of a table.
type statement struct {
	text string
	// batches holds the text of a batch that repeats the statement, by its number of rows.
	batches map[int]string
	// listed, if not empty, does the same with a list in place of the last value.
	listed string
	// lastIsSecond is set if the last value that a plan holds is the second in the text.
	lastIsSecond bool
}

// newStatement has batches of only the usual sizes, since each that is used takes room in every node's statement cache.
func newStatement(text string) *statement {
	const longest = batchRows / 4
	s := &statement{text: text, batches: map[int]string{}}
	all := strings.Repeat(text+";", batchRows)
	for rows := 1; rows <= batchRows; rows++ {
		if rows <= longest || rows == batchRows {
			s.batches[rows] = "BEGIN UNLOGGED BATCH " + all[:rows*(len(text)+1)] + "APPLY BATCH"
		}
	}
	return s
}

// entryTable holds the statements of events or of lookups, which have the same columns.
type entryTable struct {
	name string
	// The usual put has no cell. One that expires gets an empty cell in place of a row marker, which the server would
	// count as a tombstone for ten days after its end.
	put, putExpiring, putBody, putLarge, remove *statement
	read, readLarge, scan, scanKeys             string
}

func newEntryTable(name string) *entryTable {
	// A body may follow the key, so one key is a range.
	const row, rows = " WHERE partition=? AND key=?", " WHERE partition=? AND key>=? AND key<?"
	t := &entryTable{
		name:        name,
		put:         newStatement("INSERT INTO " + name + " (partition, key) VALUES (?, ?)"),
		putExpiring: newStatement("UPDATE " + name + " USING TTL ? SET body=0x" + row),
		putBody:     newStatement("UPDATE " + name + " USING TTL ? SET body=?" + row),
		putLarge:    newStatement("UPDATE " + name + " USING TTL ? SET large=?" + row),
		remove:      newStatement("DELETE FROM " + name + row),
		read:        "SELECT partition, key, body FROM " + name + rows,
		readLarge:   "SELECT large FROM " + name + row,
		scan:        "SELECT partition, key, body FROM " + name + " WHERE token(partition)>? AND token(partition)<=?",
	}
	// The server seeks to the keys in each partition, although it calls that filtering.
	t.scanKeys = t.scan + " AND key>=? AND key<? ALLOW FILTERING"
	// Only an UPDATE takes several keys, which saves the server more than its empty cells cost.
	const listedRows = " SET body=0x WHERE partition=? AND key IN ?"
	t.put.listed, t.putExpiring.listed = "UPDATE "+name+listedRows, "UPDATE "+name+" USING TTL ?"+listedRows
	t.putBody.lastIsSecond, t.putLarge.lastIsSecond = true, true
	return t
}

var (
	eventsTable  = newEntryTable("events")
	lookupsTable = newEntryTable("lookups")

	listBucket    = newStatement("INSERT INTO buckets (retention, partition, start) VALUES (?, ?, ?) USING TTL ?")
	batchedSet    = newStatement(setCell)
	batchedRemove = newStatement("DELETE FROM cells" + cellWhere)
)

const (
	// The server reads one bucket after another, and stops when the page is full.
	readBuckets = "SELECT partition, key, body FROM lookups WHERE partition IN ? AND key>=? AND key<?"

	listedBuckets = "SELECT start FROM buckets WHERE partition=? AND start>=? AND start<=?"

	cellWhere  = " WHERE family=? AND key=? AND field=?"
	getCell    = "SELECT value FROM cells" + cellWhere
	sliceCells = "SELECT field, value FROM cells WHERE family=? AND key=? AND field>? LIMIT ?"
	setCell    = "UPDATE cells USING TTL ? SET value=?" + cellWhere
	swapCell   = setCell + " IF value=?"
)
