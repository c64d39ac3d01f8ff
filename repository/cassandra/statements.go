package cassandra

// entryTable holds the statements of events or of lookups, which have the same columns.
type entryTable struct {
	name string
	// The puts are UPDATEs, which unlike INSERTs write no row marker. Each value that is bound costs the server time,
	// so the usual put has no TTL and no large body.
	put, putExpiring, putLarge string
	remove                     string
	read, readLarge, scan      string
}

func newEntryTable(name string) *entryTable {
	const row = " WHERE partition=? AND key=?"
	return &entryTable{
		name:        name,
		put:         "UPDATE " + name + " SET body=?" + row,
		putExpiring: "UPDATE " + name + " USING TTL ? SET body=?" + row,
		putLarge:    "UPDATE " + name + " USING TTL ? SET large=?, body=?" + row,
		remove:      "DELETE FROM " + name + row,
		read:        "SELECT partition, key, body FROM " + name + " WHERE partition=? AND key>=? AND key<? LIMIT ?",
		readLarge:   "SELECT large FROM " + name + row,
		scan:        "SELECT partition, key, body FROM " + name + " WHERE token(partition)>? AND token(partition)<=?",
	}
}

var (
	eventsTable  = newEntryTable("events")
	lookupsTable = newEntryTable("lookups")
)

const (
	// With no LIMIT the server reads one bucket after another, and stops when the page is full.
	readBuckets = "SELECT partition, key, body FROM lookups WHERE partition IN ? AND key>=? AND key<?"

	listBucket    = "INSERT INTO buckets (retention, partition, start) VALUES (?, ?, ?) USING TTL ?"
	listedBuckets = "SELECT start FROM buckets WHERE partition=? AND start>=? AND start<=?"

	cellWhere  = " WHERE family=? AND key=? AND field=?"
	getCell    = "SELECT value FROM cells" + cellWhere
	sliceCells = "SELECT field, value FROM cells WHERE family=? AND key=? AND field>? LIMIT ?"
	setCell    = "UPDATE cells USING TTL ? SET value=?" + cellWhere
	swapCell   = setCell + " IF value=?"
	removeCell = "DELETE FROM cells" + cellWhere
)

// batchedStatements lists those that the driver routes by itself.
func batchedStatements() []string {
	statements := []string{listBucket, setCell, removeCell}
	for _, t := range []*entryTable{eventsTable, lookupsTable} {
		statements = append(statements, t.put, t.putExpiring, t.putLarge, t.remove)
	}
	return statements
}
