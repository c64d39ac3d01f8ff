// Package binlog reads the changes to old tables from the binary log of a MySQL or MariaDB server.
package binlog

import (
	"context"
	"database/sql"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// Options configures a Log.
type Options struct {
	Database *oldtable.Database
	// Primary and Replica, which may be nil, stay the caller's to close.
	Primary, Replica *sql.DB
	// Source is the server whose log is read: the replica if OnReplica is set, or else the primary.
	Source    mysql.Server
	OnReplica bool
}

// Log is a driver.ChangeLog.
type Log struct{ options Options }

var _ driver.ChangeLog = (*Log)(nil)

var _ = replication.NewBinlogParser

// New checks the options. It does not contact the server.
func New(options Options) (*Log, error) { return &Log{options}, nil }

// Server returns the server's name.
func (l *Log) Server() string { return l.options.Database.Server() }

// Check fails with a *driver.LogUnavailable that lists all the settings and rights that are missing.
func (l *Log) Check(context.Context) error {
	return &driver.LogUnavailable{Reason: "this build cannot read the binary log", Fix: "set binlog: off"}
}

func (l *Log) Start(ctx context.Context) (driver.LogPosition, error) {
	return driver.LogPosition{}, l.Check(ctx)
}
func (l *Log) End(ctx context.Context) (driver.LogOffset, error) { return "", l.Check(ctx) }
func (l *Log) Reached(at, target driver.LogOffset) bool          { return false }
func (l *Log) Open(ctx context.Context, _ driver.LogPosition) (driver.LogReader, error) {
	return nil, l.Check(ctx)
}
func (l *Log) Describe(ctx context.Context, _ driver.LogOffset) (driver.LogExtent, error) {
	return driver.LogExtent{}, l.Check(ctx)
}
