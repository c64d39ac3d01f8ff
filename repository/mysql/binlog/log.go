// Package binlog reads the changes to old tables from the binary log of a MySQL or MariaDB server.
//
// A stream yields the events of a connection. A follower gathers them into transactions, and hands those that commit to
// its catalog of definitions and to oldtable's converters. A reader holds the batches until they are asked for.
package binlog

import (
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"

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
type Log struct {
	options Options
	source  *sql.DB
	config  *mysqldriver.Config
	tls     *tls.Config

	patience patience
	// Tests lower this.
	heldBytes int
}

var _ driver.ChangeLog = (*Log)(nil)

// New checks the options. It does not contact the server.
func New(options Options) (*Log, error) {
	l := &Log{options: options, source: options.Primary, heldBytes: heldBytes}
	if options.OnReplica {
		l.source = options.Replica
	}
	if options.Database == nil || options.Primary == nil || l.source == nil {
		return nil, fmt.Errorf("the binary log of %s needs the old tables, and connections to the server that it is read from", options.Source.Name)
	}
	var err error
	if l.config, err = options.Source.Config(); err != nil {
		return nil, err
	}
	l.tls = l.config.TLS.Clone()
	if host, _, err := net.SplitHostPort(l.config.Addr); err == nil && l.tls != nil && l.tls.ServerName == "" {
		l.tls.ServerName = host
	}
	return l, nil
}

// Server returns the server's name.
func (l *Log) Server() string { return l.options.Database.Server() }

// Start returns the end of the log, with the tables' present definitions.
func (l *Log) Start(ctx context.Context) (driver.LogPosition, error) {
	if err := l.Check(ctx); err != nil {
		return driver.LogPosition{}, err
	}
	position, err := l.start(ctx)
	return position, l.explain(ctx, err)
}

func (l *Log) start(ctx context.Context) (none driver.LogPosition, _ error) {
	at, err := l.end(ctx)
	if err != nil {
		return none, err
	}
	c := newCatalog(l, at.database)
	if err := c.defineAll(ctx); err != nil {
		return none, err
	}
	tables, err := encodeState(c.snapshot().tables, nil)
	return driver.LogPosition{Offset: at.text(), Tables: tables}, err
}

// End returns the end of the log. On a replica it first waits for all that the primary has committed.
func (l *Log) End(ctx context.Context) (driver.LogOffset, error) {
	end, err := l.latest(ctx)
	if err == nil {
		if end.Created, err = l.created(ctx, end.place); mysql.IsError(err, errNeedsGrant, errAccessDenied) {
			err = nil // an account that only asks where the log ends need not be able to read it
		}
	}
	if err != nil {
		return "", l.explain(ctx, err)
	}
	return end.text(), nil
}

// Reached compares two offsets of one server by their files, and those of two servers by their GTIDs.
func (l *Log) Reached(at, target driver.LogOffset) bool {
	from, fromErr := parseOffset(at)
	to, toErr := parseOffset(target)
	return fromErr == nil && toErr == nil && from.reached(to)
}

// Describe counts the bytes on each side of an offset. All are unread if the offset is not in this server's files.
func (l *Log) Describe(ctx context.Context, at driver.LogOffset) (extent driver.LogExtent, _ error) {
	o, err := parseOffset(at)
	if err != nil {
		return extent, err
	}
	h, err := l.head(ctx)
	if err != nil {
		return extent, l.explain(ctx, err)
	}
	files, err := l.files(ctx)
	if err != nil {
		return extent, l.explain(ctx, err)
	}
	for _, end := range files {
		var read uint64
		switch {
		case o.Server != h.Server || o.compare(h.place) > 0:
		case end.File == o.File:
			read = min(o.Position, end.Position)
		case end.compare(o.place) < 0:
			read = end.Position
		}
		extent.RetainedBytes += int64(read)
		extent.UnreadBytes += int64(end.Position - read)
	}
	settings, err := variables(ctx, l.source, "binlog_expire_logs_seconds", "expire_logs_days", "binlog_expire_logs_auto_purge")
	seconds, _ := strconv.ParseFloat(settings["binlog_expire_logs_seconds"], 64)
	if days, _ := strconv.ParseFloat(settings["expire_logs_days"], 64); seconds == 0 {
		seconds = days * 24 * 60 * 60
	}
	if settings["binlog_expire_logs_auto_purge"] != "OFF" {
		extent.Retention = time.Duration(seconds) * time.Second
	}
	return extent, l.explain(ctx, err)
}

// explain names the server, and turns a refusal into the list of what is missing.
func (l *Log) explain(ctx context.Context, err error) error {
	if mysql.IsError(err, errNeedsGrant, errAccessDenied, errNoBinaryLog) {
		if unavailable, ok := errors.AsType[*driver.LogUnavailable](l.Check(ctx)); ok {
			return unavailable
		}
	}
	return l.name(err)
}

func (l *Log) name(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the binary log of %s: %w", l.Server(), err)
}
