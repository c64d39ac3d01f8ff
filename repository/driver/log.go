package driver

import (
	"context"
	"time"
)

// ChangeLog is one server's record of the changes to its foreign tables, in the order of their commits.
// Every method that asks the server fails with a *LogUnavailable if a setting or a missing right rules the log out.
type ChangeLog interface {
	// Server returns the name with which its tables' names start.
	Server() string
	// Start returns a position from which Open delivers every change that is logged from now on.
	Start(ctx context.Context) (LogPosition, error)
	// End returns the offset after all that the primary has logged so far.
	End(ctx context.Context) (LogOffset, error)
	// Reached reports whether a reader at one offset has delivered all that lies before another. It asks no server.
	Reached(at, target LogOffset) bool
	// Open reads from a position until the reader is closed. If the log no longer holds all that follows the position,
	// the reader delivers a Gap, and goes on from a new Start.
	Open(ctx context.Context, from LogPosition) (LogReader, error)
	// Describe says how much of the log lies on each side of an offset.
	Describe(ctx context.Context, at LogOffset) (LogExtent, error)
}

// LogOffset is a place between two transactions. It is opaque, but for being text that an operator can read.
type LogOffset string

// LogPosition is all that a reader needs to resume.
type LogPosition struct {
	Offset LogOffset
	// Tables is the tables' definitions at the offset, in a form that only the log knows. It rarely changes.
	Tables []byte
}

// LogReader reads ahead of its caller, in bounded memory.
type LogReader interface {
	// Next returns what has been read since the last call, up to about PageBytes of rows. If there are no changes and no
	// events, it waits for some, and after a second at most returns a batch without any. A failed reader must be closed.
	Next(ctx context.Context) (LogBatch, error)
	Close() error
}

// LogBatch holds only what was committed. A SELECT may not see it yet, as a server logs a transaction before it shows it.
type LogBatch struct {
	Changes []RowChange
	// Events happened after all of Changes.
	Events []TableEvent
	// Unfollowable gives the reason for each table, by server/table, of which the log omits changes by its nature.
	Unfollowable map[string]string
	// Next resumes after this batch, or at the start of a transaction that it holds only a part of.
	Next LogPosition
	// CaughtUp is a time on this machine such that all that the primary had logged by then lies before Next.
	// It is zero until the reader knows of such a time.
	CaughtUp time.Time
}

// RowChange is an insert, update or delete, with the rows that a scan would have given before and after it.
type RowChange struct {
	Table string // server/table
	// Before and After are nil where there was no row, or one that is rejected or filtered out.
	Before, After *Row
	// Deleted is set if the row was removed from its table.
	Deleted bool
	// Rejected is set if the row cannot be an event after the change.
	Rejected *Rejected
	// Time is when the change was made, by the server's clock.
	Time time.Time
}

// IsPurge reports whether the change is housekeeping, in a table with that ForeignTraits.PurgedAfter.
func (c RowChange) IsPurge(purgedAfter time.Duration) bool {
	return c.Deleted && c.Before != nil && purgedAfter > 0 && c.Time.Sub(time.UnixMicro(c.Before.Key.Time)) > purgedAfter
}

// TableEvent is a change that the log does not list row by row.
type TableEvent struct {
	Kind TableEventKind
	// Table is server/table. It is empty for a Gap that may concern any table of the server.
	Table string
	// Reason tells an operator what happened, and how to keep it from happening again where that is possible.
	Reason string
}

// TableEventKind says what a TableEvent means for the copies of a table's rows.
type TableEventKind int

const (
	// Gap means that any row may have been inserted, updated or deleted.
	Gap TableEventKind = iota
	// Rewritten means that rows may have been added, or changed in all but their user, time and id. A table that appears
	// with rows is Rewritten, and so is one whose new definition changes its events.
	Rewritten
	// Dropped means that rows went with their table or partition, by DROP, TRUNCATE or RENAME.
	Dropped
)

// LogExtent says where an offset lies in the log.
type LogExtent struct {
	// UnreadBytes lie after the offset, and RetainedBytes before it. The server may purge the latter without harm.
	UnreadBytes, RetainedBytes int64
	// Retention is how long the server keeps its log, or zero if it sets no limit or does not say.
	Retention time.Duration
}

// LogUnavailable says why a server's log cannot be used. It does not mend itself, as an outage does.
type LogUnavailable struct {
	Reason string `json:"reason"`
	// Fix is the GRANT or the setting that makes the log usable.
	Fix string `json:"fix"`
}

func (e *LogUnavailable) Error() string { return e.Reason + "; to mend that: " + e.Fix }
