package cassandra

import "strings"

// statement is a write on one row of a table, or the replacement of one row by another in its partition.
type statement struct {
	text string
	// batches holds the text of a batch that repeats the statement, by its number of rows.
	batches map[int]string
	// listed, if not empty, does the same with a list in place of each clustering key.
	listed string
	// order, if not nil, says which of the values that a plan holds goes to each marker of the text.
	order []int
	// replacing, on a put, also removes a row. Its values are the put's, with the key to remove before the last.
	replacing *statement
	// remove and put are the two halves of a replacing statement.
	remove, put *statement
}

func unlogged(statements string) string { return "BEGIN UNLOGGED BATCH " + statements + "APPLY BATCH" }

// newStatement has batches of only the usual sizes, since each that is used takes room in every node's statement cache.
func newStatement(text string) *statement {
	const longest = batchRows / 4
	s := &statement{text: text, batches: map[int]string{}}
	all := strings.Repeat(text+";", batchRows)
	for rows := 1; rows <= batchRows; rows++ {
		if rows <= longest || rows == batchRows {
			s.batches[rows] = unlogged(all[:rows*(len(text)+1)])
		}
	}
	return s
}

// newReplacing joins a removal and a put. The order gives the values of the removal's markers and then of the put's.
func newReplacing(remove, put *statement, order ...int) *statement {
	s := newStatement(remove.text + ";" + put.text)
	s.remove, s.put, s.order = remove, put, order
	if put.listed != "" {
		s.listed = unlogged(remove.listed + ";" + put.listed + ";")
	}
	return s
}

// entryTable holds the statements of events or of lookups, which have the same columns.
type entryTable struct {
	name string
	// The usual put has no cell. One that expires gets an empty cell in place of a row marker, which the server would
	// count as a tombstone for ten days after its end.
	put, putExpiring, putBody, putLarge, remove, erase *statement
	read, readLarge, scan, scanKeys                    string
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
		erase:       newStatement("DELETE FROM " + name + rows),
		read:        "SELECT partition, key, body FROM " + name + rows,
		readLarge:   "SELECT large FROM " + name + row,
		scan:        "SELECT partition, key, body FROM " + name + " WHERE token(partition)>? AND token(partition)<=?",
	}
	// The server seeks to the keys in each partition, although it calls that filtering.
	t.scanKeys = t.scan + " AND key>=? AND key<? ALLOW FILTERING"
	// Only an UPDATE takes several keys, which saves the server more than its empty cells cost.
	const listedRows = " SET body=0x WHERE partition=? AND key IN ?"
	t.put.listed, t.putExpiring.listed = "UPDATE "+name+listedRows, "UPDATE "+name+" USING TTL ?"+listedRows
	t.remove.listed = "DELETE FROM " + name + " WHERE partition=? AND key IN ?"

	// A plan holds these values: partition, [removed key], key.
	t.put.replacing = newReplacing(t.remove, t.put, 0, 1, 0, 2)
	// TTL, partition, [removed key], key.
	t.putExpiring.replacing = newReplacing(t.remove, t.putExpiring, 1, 2, 0, 1, 3)
	// TTL, partition, key, [removed key], body.
	for _, put := range []*statement{t.putBody, t.putLarge} {
		put.order = []int{0, 3, 1, 2}
		put.replacing = newReplacing(t.remove, put, 1, 3, 0, 4, 1, 2)
	}
	return t
}

var (
	eventsTable  = newEntryTable("events")
	lookupsTable = newEntryTable("lookups")

	// A listing is stamped with the present, whatever its batch's time, so that the latest TTL is the one that holds.
	listBucket    = newStatement("INSERT INTO buckets (retention, partition, start) VALUES (?, ?, ?) USING TIMESTAMP ? AND TTL ?")
	batchedSet    = newStatement(setCell)
	batchedRemove = newStatement("DELETE FROM cells" + cellWhere)

	batchedRemoveBetween = newStatement("DELETE FROM cells" + betweenWhere)
)

const (
	// The server reads one bucket after another, and stops when the page is full.
	readBuckets = "SELECT partition, key, body FROM lookups WHERE partition IN ? AND key>=? AND key<?"

	listedBuckets = "SELECT start FROM buckets WHERE partition=? AND start>=? AND start<=?"
	unlistBucket  = "DELETE FROM buckets WHERE partition=? AND start=?"
	anyLookup     = "SELECT key FROM lookups WHERE partition=? LIMIT 1"

	cellWhere  = " WHERE family=? AND key=? AND field=?"
	getCell    = "SELECT value FROM cells" + cellWhere
	sliceCells = "SELECT field, value FROM cells WHERE family=? AND key=? AND field>? LIMIT ?"
	lastFields = "SELECT field FROM cells WHERE family=? AND key=? AND field>? AND field<? ORDER BY field DESC LIMIT ?"
	setCell    = "UPDATE cells USING TTL ? SET value=?" + cellWhere
	swapCell   = setCell + " IF value=?"

	betweenWhere = " WHERE family=? AND key=? AND field>? AND field<?"
	cellsBetween = "SELECT field, value FROM cells" + betweenWhere + " LIMIT ?"
)
