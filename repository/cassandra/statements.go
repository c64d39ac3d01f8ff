package cassandra

// entryTable holds the statements of events or of lookups, which have the same columns.
type entryTable struct {
	name string
	// The usual put has no cell. One that expires gets an empty cell in place of a row marker, which the server would
	// count as a tombstone for ten days after its end.
	put, putExpiring, putBody, putLarge, remove statement
	read, readLarge, scan                       string
}

func newEntryTable(name string) *entryTable {
	// A body may follow the key, so one key is a range.
	const row, rows = " WHERE partition=? AND key=?", " WHERE partition=? AND key>=? AND key<?"
	return &entryTable{
		name:        name,
		put:         statement{name, "INSERT INTO " + name + " (partition, key) VALUES (?, ?)"},
		putExpiring: statement{name, "UPDATE " + name + " USING TTL ? SET body=0x" + row},
		putBody:     statement{name, "UPDATE " + name + " USING TTL ? SET body=?" + row},
		putLarge:    statement{name, "UPDATE " + name + " USING TTL ? SET large=?" + row},
		remove:      statement{name, "DELETE FROM " + name + row},
		read:        "SELECT partition, key, body FROM " + name + rows,
		readLarge:   "SELECT large FROM " + name + row,
		scan:        "SELECT partition, key, body FROM " + name + " WHERE token(partition)>? AND token(partition)<=?",
	}
}

var (
	eventsTable  = newEntryTable("events")
	lookupsTable = newEntryTable("lookups")

	listBucket    = statement{"buckets", "INSERT INTO buckets (retention, partition, start) VALUES (?, ?, ?) USING TTL ?"}
	batchedSet    = statement{"cells", setCell}
	batchedRemove = statement{"cells", "DELETE FROM cells" + cellWhere}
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

// batchedStatements lists those that the driver routes by itself.
func batchedStatements() []string {
	statements := []string{listBucket.text, batchedSet.text, batchedRemove.text}
	for _, t := range []*entryTable{eventsTable, lookupsTable} {
		statements = append(statements, t.put.text, t.putExpiring.text, t.putBody.text, t.putLarge.text, t.remove.text)
	}
	return statements
}
