package binlog

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// Check fails with a *driver.LogUnavailable that lists all the settings and rights that are missing.
func (l *Log) Check(ctx context.Context) error {
	servers := []*inspection{{log: l, db: l.options.Primary, role: "the server", isSource: true}}
	if l.options.OnReplica {
		// A replica cannot log more than its primary tells it.
		servers = []*inspection{
			{log: l, db: l.options.Primary, role: "the primary"},
			{log: l, db: l.options.Replica, role: "the replica", isSource: true, isReplica: true},
		}
	}
	var reasons, fixes []string
	for _, server := range servers {
		if err := server.run(ctx); err != nil {
			return l.name(err)
		}
		reasons, fixes = append(reasons, server.reasons...), append(fixes, server.fixes...)
	}
	if len(reasons) == 0 {
		return nil
	}
	return &driver.LogUnavailable{Reason: strings.Join(reasons, "; "), Fix: strings.Join(fixes, "; ")}
}

// inspection finds what one server lacks.
type inspection struct {
	log                 *Log
	db                  *sql.DB
	role                string
	isSource, isReplica bool

	version, account, database string
	rights                     []string // that are missing
	reasons, fixes             []string
}

func (i *inspection) lacks(reason, fix string) {
	if i.log.options.OnReplica {
		fix = "on " + i.role + ", " + fix
	}
	i.reasons, i.fixes = append(i.reasons, reason), append(i.fixes, fix)
}

func (i *inspection) run(ctx context.Context) error {
	if err := i.db.QueryRowContext(ctx, "SELECT VERSION(), CURRENT_USER(), DATABASE()").Scan(&i.version, &i.account, &i.database); err != nil {
		return err
	}
	for _, check := range []func(context.Context) error{i.checkSettings, i.checkStatus, i.checkDump, i.checkReplication} {
		if err := check(ctx); err != nil {
			return err
		}
	}
	if len(i.rights) > 0 {
		at := max(strings.LastIndexByte(i.account, '@'), 0)
		account := mysql.QuoteName(i.account[:at]) + "@" + mysql.QuoteName(i.account[at+1:])
		i.lacks(fmt.Sprintf("the account lacks %s on %s", strings.Join(i.rights, " and "), i.role),
			fmt.Sprintf("GRANT %s ON *.* TO %s", strings.Join(i.rights, ", "), account))
	}
	return nil
}

// needs notes a right if an error is the lack of one, and returns any other error. MariaDB 10.5 split REPLICATION CLIENT.
func (i *inspection) needs(err error, right, onMariaDB string) error {
	if !mysql.IsError(err, errNeedsGrant, errAccessDenied) {
		return err
	}
	var major, minor int
	_, _ = fmt.Sscanf(i.version, "%d.%d", &major, &minor)
	if strings.Contains(i.version, "MariaDB") && (major > 10 || major == 10 && minor >= 5) {
		right = onMariaDB
	}
	if !slices.Contains(i.rights, right) {
		i.rights = append(i.rights, right)
	}
	return nil
}

func (i *inspection) checkSettings(ctx context.Context) error {
	type setting struct {
		name, want string
		applies    bool
		restart    bool
	}
	settings := []setting{
		{"log_bin", "ON", true, true},
		{"binlog_format", "ROW", true, false},
		{"binlog_row_image", "FULL", true, false},
		{"binlog_order_commits", "ON", true, false},
		{"log_replica_updates", "ON", i.isReplica, true},
		{"log_slave_updates", "ON", i.isReplica, true},
	}
	var names []string
	for _, s := range settings {
		names = append(names, s.name)
	}
	values, err := variables(ctx, i.db, names...)
	if _, renamed := values["log_replica_updates"]; renamed {
		delete(values, "log_slave_updates")
	}
	for _, s := range settings {
		value, exists := values[s.name]
		if !s.applies || !exists || value == s.want {
			continue
		}
		fix := fmt.Sprintf("SET GLOBAL %s='%s', keep that in the server's configuration, and let the application reconnect", s.name, s.want)
		if s.restart {
			fix = "add " + s.name + " to the server's configuration, and restart it"
		}
		i.lacks(fmt.Sprintf("%s is %s on %s", s.name, value, i.role), fix)
	}
	return err
}

// checkStatus refuses any filter by database. It also drops a statement about our tables from a session that uses another.
func (i *inspection) checkStatus(ctx context.Context) error {
	status, err := oldtable.LogStatus(ctx, i.db, i.version)
	for _, filter := range []string{"binlog_do_db", "binlog_ignore_db"} {
		if status[filter] != "" {
			i.lacks(fmt.Sprintf("%s keeps changes out of the binary log of %s", filter, i.role),
				"remove "+filter+" from the server's configuration, and restart it")
		}
	}
	return i.needs(err, "REPLICATION CLIENT", "BINLOG MONITOR")
}

// checkDump asks for the log. If the account may not see which files there are, it asks for the first.
func (i *inspection) checkDump(ctx context.Context) error {
	if !i.isSource {
		return nil
	}
	h, err := i.log.head(ctx)
	if err != nil && !mysql.IsError(err, errNeedsGrant, errNoBinaryLog) {
		return err
	}
	if _, err := i.log.created(ctx, h.place); !mysql.IsError(err, errCannotSend) {
		return i.needs(err, "REPLICATION SLAVE", "REPLICATION SLAVE")
	}
	return nil
}

func (i *inspection) checkReplication(ctx context.Context) error {
	if !i.isReplica {
		return nil
	}
	channels, err := oldtable.Channels(ctx, i.db)
	for _, channel := range channels {
		for _, filter := range []string{
			"replicate_do_db", "replicate_ignore_db", "replicate_rewrite_db",
			"replicate_do_table", "replicate_ignore_table", "replicate_wild_do_table", "replicate_wild_ignore_table",
		} {
			if rules := channel[filter]; rules != "" && mayOmit(filter, strings.Split(rules, ","), i.database) {
				i.lacks(filter+" may keep changes from the replica", "remove "+filter+", or else set binlog: primary")
			}
		}
	}
	return i.needs(err, "REPLICATION CLIENT", "SLAVE MONITOR")
}

// mayOmit reports whether a replication filter can leave out a change to some table of a database.
func mayOmit(filter string, rules []string, database string) bool {
	fromLike := strings.NewReplacer(`\_`, "_", `\%`, "%", "%", "*", "_", "?")
	isOurs := func(rule string) bool {
		pattern, _, _ := strings.Cut(rule, ".")
		return oldtable.Matches(fromLike.Replace(pattern), database)
	}
	switch filter {
	case "replicate_ignore_table", "replicate_wild_ignore_table":
		return slices.ContainsFunc(rules, isOurs)
	case "replicate_wild_do_table":
		return !slices.ContainsFunc(rules, func(rule string) bool { return isOurs(rule) && strings.HasSuffix(rule, ".%") })
	}
	return true
}
