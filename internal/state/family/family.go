// Package family lists all that Crossfade keeps in a Table. The names are part of the stored format.
package family

import (
	"slices"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// Family is a kind of wide row.
type Family struct {
	Name string
	// TTL is how long its cells are kept. It is zero if they stay until they are removed, or each has a TTL of its own.
	TTL      time.Duration
	OnRetire Retirement
}

// Retirement is what becomes of a family when the control state moves from MySQL to Cassandra.
type Retirement int

const (
	// Leave is for what is not needed afterwards, or does not lie in the control table.
	Leave Retirement = iota
	// CopyCells copies the row with the empty key, whose cells are written by Set.
	CopyCells
	// CopyDocuments copies the row with the empty key, whose cells are written by Swap.
	CopyDocuments
	// Transfer is for what its owner must move, because it is in use throughout or has many rows.
	Transfer
)

// The migration.
var (
	State         = register("control", 0, Transfer)
	History       = register("history", 0, CopyCells)
	Site          = register("site", 0, Leave) // in each store: the site's id, and in Cassandra a backup of the state
	Leases        = register("leases", 0, Leave)
	StandbyLeases = register("standby-leases", 0, Leave)
	Debt          = register("debt", 0, Leave)
	DebtKeys      = register("owed", 0, Leave)
	Mismatches    = register("mismatches", 7*24*time.Hour, Leave)
	WriteJournal  = register("journal", 0, Leave)
	TableMarks    = register("marks", 0, Leave)
	Probes        = register("probes", time.Minute, Leave)
)

// Jobs. The rows from CopyCheckpoints on have a job's id as their key.
var (
	WorkLeases             = register("turns", 0, Leave)
	Throttle               = register("throttle", 0, CopyDocuments)
	Jobs                   = register("jobs", 0, Leave)
	CopyCheckpoints        = register("copy", 0, Leave)
	FingerprintCheckpoints = register("fingerprint", 0, Leave)
	LocateCheckpoints      = register("locate", 0, Leave)
	Sketches               = register("sketches", 0, Leave)
	Suspects               = register("suspects", 0, Leave)
	Quarantine             = register("quarantine", 0, Leave)
)

// Following the binary log. Barrier lies on every MySQL server.
var (
	Followers      = register("followers", 0, Leave)
	LogDefinitions = register("log-definitions", 0, Leave)
	Barrier        = register("barrier", 0, Leave)
)

// Rows that have vanished from old tables. Kept and KeptLists lie in Cassandra, and hold whole events.
var (
	CopiedTables = register("copied-tables", 0, Leave)
	Purges       = register("purges", 7*24*time.Hour, Leave)
	Kept         = register("kept", 0, Leave)
	KeptLists    = register("kept-lists", 0, Leave)
)

// RemovedKeys lies in Cassandra, and is a sample of the keys that have tombstones. It lasts for the default gc_grace_seconds.
var RemovedKeys = register("removed", 10*24*time.Hour, Leave)

// Departures lies in Cassandra, and has a user's id as its key. It names the lookups that the user's events have left,
// and lasts as long as RemovedKeys.
var Departures = register("departures", RemovedKeys.TTL, Leave)

// EmptiedBuckets lies in Cassandra, and names the buckets that an erasure has emptied and could not yet take off their list.
var EmptiedBuckets = register("emptied-buckets", 0, Leave)

// The list of erased users. Its copies lie in Cassandra, which cannot mix Swap and Set on one cell.
var (
	ErasureList       = register("erasure-list", 0, Transfer)
	ErasureListCopies = register("erasure-list-copies", 0, Leave)
)

// Requests for erasure. ErasureUsers has a request's id as its key, and is the only family of these that names users.
var (
	OpenErasures     = register("erasures-open", 0, Transfer)
	ErasureUsers     = register("erasure-users", 0, Transfer)
	ErasureReceipts  = register("erasure-receipts", 0, CopyCells)
	UnsweptErasures  = register("erasures-unswept", 0, CopyCells)
	ErasureSweep     = register("erasure-sweep", 0, Leave)
	SweepCheckpoints = register("sweep", 0, Leave)
)

// Corrections.
var (
	Corrected       = register("corrected", 31*24*time.Hour, Transfer)
	CorrectedIDs    = register("corrected-ids", Corrected.TTL, Transfer)
	CorrectedRows   = register("corrected-rows", 0, Transfer)
	CorrectedRowIDs = register("corrected-rows-ids", 0, Transfer)
	UrgentBacklog   = register("urgent", 0, Transfer)
	RoutineBacklog  = register("routine", 0, Transfer)
	Bookmarks       = register("bookmarks", 0, Leave)
	FormatOneNotes  = register("unsettled", 0, Transfer)
)

// Analytics.
var (
	Rollups     = register("rollups", 0, Transfer)
	RollupHeads = register("rollup-heads", 0, Transfer)
	RollupPages = register("rollup-pages", 0, Transfer)
	RollupKeys  = register("rollup-keys", 0, Transfer)
	RollupMarks = register("rollup-marks", 0, Transfer)
	RollupSpool = register("rollup-spool", 0, Leave)
	Alerts      = register("alerts", 0, Transfer)
)

// Caches, which lie in Cassandra. Each cache has its own: see Of.
var (
	CacheEntries = register("cache", 0, Leave)
	CacheJournal = register("cache-journal", 0, Leave)
	CacheState   = register("cache-state", 0, Leave)
)

var all []Family

func register(name string, ttl time.Duration, onRetire Retirement) Family {
	f := Family{Name: name, TTL: ttl, OnRetire: onRetire}
	all = append(all, f)
	return f
}

// All returns every family.
func All() []Family { return slices.Clone(all) }

// Of returns the family of one named user of f.
func (f Family) Of(user string) Family {
	f.Name += ":" + user
	return f
}

// Row returns the address of one of the family's rows.
func (f Family) Row(key string) driver.Address { return driver.Address{Family: f.Name, Key: key} }
