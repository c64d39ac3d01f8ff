package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql/binlog"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

const (
	logTopic = "binary log"
	// longOutage is a weekend in which no tracker runs.
	longOutage = 3 * 24 * time.Hour

	withoutLog      = "while its application writes, reads stay on MySQL"
	orPromiseAppend = "or, if rows are never updated or deleted, set append_only: true under mysql.tables"
)

// checkLog sets s.followsLog and s.logRetention. Like a table that is no longer written, one that is append_only needs no log.
func (s *server) checkLog(ctx context.Context, database *oldtable.Database, mappings []oldtable.Mapping) {
	if len(mappings) == 0 {
		return
	}
	err := s.readLog(ctx, database)
	unavailable, isUnavailable := errors.AsType[*driver.LogUnavailable](err)
	var changing []string
	for _, mapping := range mappings {
		if !mapping.AppendOnly {
			changing = append(changing, mapping.Name)
		}
	}
	switch {
	case err == nil:
		s.followsLog = true
		s.ok(logTopic, "it can be followed, so inserts, updates and deletes will reach Cassandra")
	case len(changing) == 0:
		s.ok(logTopic, "it will not be followed, and need not be, as every mapped table is append_only")
	case isUnavailable:
		s.warn(logTopic, "it cannot be followed: %s. Reads then stay on MySQL for as long as an application writes to %s; `migrator copy` needs no log",
			unavailable.Reason, strings.Join(changing, ", ")).fix("%s\n%s", strings.ReplaceAll(unavailable.Fix, "; ", "\n"), orPromiseAppend)
	default:
		s.warn(logTopic, "cannot tell whether it can be followed: %v", err).fix("mend that, and run the check again")
	}
}

func (s *server) readLog(ctx context.Context, database *oldtable.Database) error {
	options := binlog.Options{Database: database, Primary: s.primary.DB}
	switch {
	case s.Binlog == config.BinlogOff:
		return &driver.LogUnavailable{Reason: "the config has binlog: off", Fix: "remove that setting"}
	case s.replica != nil:
		options.Replica = s.replica.DB
	case s.Binlog == config.BinlogReplica:
		return errors.New("the replica cannot be used")
	}
	log, err := site.NewLog(s.Server, options)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if err := log.Check(ctx); err != nil {
		return err
	}
	end, err := log.End(ctx)
	if err != nil {
		return err
	}
	extent, err := log.Describe(ctx, end)
	s.logRetention = extent.Retention
	return err
}

// checkLogRetention needs the time of the whole backfill. A gap at any point of it, or of the verification, means verifying again.
func (s *server) checkLogRetention(backfill time.Duration) {
	if !s.followsLog {
		return
	}
	n := notes{subject: s.subject}
	switch needed := max(2*backfill, longOutage); {
	case s.logRetention == 0:
		n.ok(logTopic, "the server states no limit to how long it is kept; a hosted service may have one of its own")
	case s.logRetention >= needed:
		n.ok(logTopic, "it is kept for %s", config.Duration(s.logRetention))
	default:
		days := int((needed + 24*time.Hour - 1) / (24 * time.Hour))
		n.warn(logTopic, "it is kept for only %s, and the backfill and its verification take about %s. A follower that is down or behind for longer than the log is kept has a gap, which takes a whole verification to close",
			config.Duration(s.logRetention), 2*backfill).fix("%s\nand put the same in the server's option file", s.primary.keepLogFor(days))
	}
	after := 1 + slices.IndexFunc(s.findings, func(f Finding) bool { return f.Topic == logTopic })
	s.findings = slices.Insert(s.findings, after, n.findings...)
}

func (c *connection) keepLogFor(days int) string {
	if isOlder(c.version, 8, 0) || strings.Contains(c.version, "MariaDB") {
		return fmt.Sprintf("SET GLOBAL expire_logs_days = %d;", days)
	}
	return fmt.Sprintf("SET GLOBAL binlog_expire_logs_seconds = %d;", days*24*60*60)
}

// checkFollowing says how the table's changes will be seen.
func (t *table) checkFollowing(ctx context.Context, database *oldtable.Database) {
	omitted := ""
	if t.server.followsLog {
		definition, err := database.Define(ctx, t.mapping.Name)
		if err != nil {
			t.warn(logTopic, "cannot tell whether it holds all changes to this table: %v", err).fix("mend that, and run the check again")
			return
		}
		if omitted = definition.Unfollowable(); omitted == "" {
			t.ok(logTopic, "it holds every change to this table")
			return
		}
	}
	switch {
	case t.mapping.AppendOnly:
		t.checkFollowColumn()
	case omitted != "":
		t.warn(logTopic, "it omits changes to this table, so "+withoutLog+": %s", omitted).
			fix("change that, or stop the application's writes before the last verification,\n%s", orPromiseAppend)
	}
}

// checkFollowColumn is for an append_only table whose new rows must be found without the log.
func (t *table) checkFollowColumn() {
	const withoutFollower = "`migrator backfill --follow` cannot follow it, which matters only while its application writes"
	switch {
	case t.Follow != "":
		t.ok("indexes", "it is append_only, and `migrator backfill --follow` finds its new rows by %s", t.Follow)
	case t.mapping.Follow != "":
		t.warn("indexes", "no index starts with %s, so "+withoutFollower, t.mapping.Follow).fix("%s", t.alter(t.column(t.mapping.Follow)))
	default:
		t.warn("indexes", "it has no auto-increment column, so "+withoutFollower).fix("set follow to an indexed column that increases")
	}
}
