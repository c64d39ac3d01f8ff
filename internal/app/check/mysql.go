package check

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// The server's error numbers.
const (
	errUnknownDatabase = 1049
	errTableDenied     = 1142
	errColumnDenied    = 1143
)

// server is the check of one MySQL server and its tables.
type server struct {
	config.Server
	notes
	cfg  *config.Config
	full bool

	primary, replica *connection // nil unless it can be used
	estimates        []Estimate  // of each table, with one replica and one connection
	unmapped         []string    // sorted, and without those that are ignored
	guesses          []guess
	columns          map[string]string // of each table that has a guess

	followsLog   bool
	logRetention time.Duration // zero if the server states none
}

// connection is a server that has answered.
type connection struct {
	*sql.DB
	version, account, database, zone string
	flushAtCommit                    int
	readOnly                         bool
}

func (s *server) check(ctx context.Context) {
	mappings := s.cfg.MySQL.MappingsOn(s.Name)
	var err error
	s.primary, err = s.connect(ctx, s.DSN)
	switch {
	case mysql.IsError(err, errUnknownDatabase) && len(mappings) == 0:
		s.warn("connection", "%v", err).fix("correct the dsn, or let `migrator init` create the database")
		return
	case err != nil:
		s.fail("connection", "%v", err).fix("check the address, account, database and tls of this server in the config")
		return
	}
	defer s.primary.Close()
	s.ok("connection", "%s in the database %s", s.primary.account, s.primary.database)
	s.checkVersion("the server", s.primary.version)
	s.checkFlush(s.primary.flushAtCommit)
	s.checkPrivileges(ctx)
	if s.Replica != "" {
		if s.replica, err = s.connect(ctx, s.Replica); err != nil {
			s.fail("replication", "the replica: %v", err).fix("check the setting replica, or remove it")
			s.full = false
		} else {
			defer s.replica.Close()
			s.checkVersion("the replica", s.replica.version)
			s.checkReplica(ctx, mappings)
		}
	}
	stored, err := s.primary.tables(ctx)
	if err != nil {
		s.fail("tables", "%v", err).fix("run the check again")
		return
	}
	database, err := oldtable.NewDatabase(oldtable.Options{Server: s.Name, Primary: s.primary.DB}, mappings, s.cfg.MySQL.Ignore)
	if err != nil {
		s.fail("mapping", "%v", err).fix("correct it under mysql.tables")
		return
	}
	s.checkLog(ctx, database, mappings)
	for _, mapping := range mappings {
		for _, resolved := range s.resolve(ctx, database, mapping) {
			t := &table{server: s, mapping: resolved, notes: notes{subject: s.Name + "/" + resolved.Name}}
			t.check(ctx, database, stored[resolved.Name].engine)
			s.findings = append(s.findings, t.findings...)
			delete(stored, resolved.Name)
		}
	}
	if own := stored[site.OwnTable]; own.rows > 0 {
		copies := int64(1 + len(s.cfg.Indexes))
		s.estimates = append(s.estimates, Estimate{Rows: own.rows, Entries: own.rows * copies, Bytes: own.bytes * copies})
	}
	s.unmapped = slices.DeleteFunc(slices.Sorted(maps.Keys(stored)), func(name string) bool { return oldtable.IsIgnored(s.cfg.MySQL.Ignore, name) })
	s.guessMappings(ctx, s.unmapped)
}

// resolve returns a mapping for each table to check. Those that a pattern matches are checked even if they do not fit it.
func (s *server) resolve(ctx context.Context, database *oldtable.Database, mapping oldtable.Mapping) (resolved []oldtable.Mapping) {
	n := notes{subject: s.Name + "/" + mapping.Name}
	defer func() { s.findings = append(s.findings, n.findings...) }()
	_, err := database.Of(ctx, mapping.Name)
	switch {
	case errors.Is(err, driver.ErrTableGone) && s.isRecorded(ctx, n.subject):
		n.warn("mapping", "it has no table any more, so MySQL serves nothing of it").fix("if that is meant, leave the mapping as it is")
		return nil
	case !oldtable.IsPattern(mapping.Name):
		return []oldtable.Mapping{mapping}
	case mysql.IsError(err, errTableDenied):
		n.fail("privileges", "%v", err).fix("%s", s.primary.grantOn("SELECT", "*"))
		return nil
	case err != nil:
		n.fail("mapping", "%v", err).fix("correct it under mysql.tables")
		return nil
	}
	tables, err := database.Candidates(ctx)
	if err != nil {
		n.fail("tables", "%v", err).fix("run the check again")
	}
	for _, table := range tables {
		if table.Pattern() == mapping.Name {
			resolved = append(resolved, table.Mapping())
		}
	}
	if len(resolved) == 1 {
		n.ok("mapping", "it matches 1 table")
	} else {
		n.ok("mapping", "it matches %d tables", len(resolved))
	}
	return resolved
}

// isRecorded reports whether `migrator init` has accepted a mapping, which then had a table. In doubt it has not.
func (s *server) isRecorded(ctx context.Context, mapping string) bool {
	stores, err := site.OpenStores(s.cfg)
	if err != nil {
		return false
	}
	defer stores.Close()
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	state, err := site.New(s.cfg, stores, slog.New(slog.DiscardHandler)).Open(ctx)
	return err == nil && slices.ContainsFunc(state.Parts(phase.Table), func(part phase.Part) bool { return part.Name == mapping })
}

func (s *server) connect(ctx context.Context, dsn string) (*connection, error) {
	encryption, err := s.TLS.Client()
	if err != nil {
		return nil, err
	}
	settings, err := mysql.Server{Name: s.Name, DSN: dsn, TLS: encryption}.Config()
	if err != nil {
		return nil, err
	}
	if s.full {
		settings.ReadTimeout = 0 // the search for twins is then one long statement
	}
	c := &connection{}
	if c.DB, err = mysql.OpenPool(settings); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	const about = `SELECT VERSION(), CURRENT_USER(), DATABASE(), IF(@@global.time_zone = 'SYSTEM', @@system_time_zone, @@global.time_zone),
		CAST(@@global.read_only AS CHAR) NOT IN ('0', 'OFF'), @@global.innodb_flush_log_at_trx_commit`
	if err := c.QueryRowContext(ctx, about).Scan(&c.version, &c.account, &c.database, &c.zone, &c.readOnly, &c.flushAtCommit); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// answerTimeout bounds a question that a healthy server answers at once.
const answerTimeout = 20 * time.Second

func (s *server) checkVersion(what, version string) {
	if isOlder(version, 5, 7) || (strings.Contains(version, "MariaDB") && isOlder(version, 10, 11)) {
		s.warn("version", "%s runs %s, on which Crossfade is not tested", what, version).fix("upgrade to MySQL 5.7, MySQL 8 or MariaDB 10.11")
	} else {
		s.ok("version", "%s runs %s", what, version)
	}
}

func (s *server) checkFlush(atCommit int) {
	if atCommit != 1 {
		s.warn("durability", "innodb_flush_log_at_trx_commit is %d, so a crash can lose events that `tracker serve` has accepted", atCommit).
			fix("set it to 1, with SET GLOBAL and in the server's option file")
	}
}

// checkReplica leaves s.replica set only if scans can use it.
func (s *server) checkReplica(ctx context.Context, mappings []oldtable.Mapping) {
	if len(mappings) == 0 {
		s.ok("replication", "the replica is not used until a table is mapped")
		return
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	table, err := s.open(mappings[0])
	var lag time.Duration
	if err == nil {
		lag, err = table.ReplicaLag(ctx)
	}
	switch limit := reconcile.DefaultLimits.ReplicaLag; {
	case err != nil:
		s.fail("replication", "%v", err).fix("mend that, or remove the setting replica to scan the primary")
		s.replica = nil
		s.full = false // a config that names a replica must not cause a full scan of the primary
	case lag > limit:
		s.warn("replication", "the replica lags by %s, and jobs wait while that is over %s", lag, limit).fix("let it catch up, or raise --max-replica-lag")
	default:
		s.ok("replication", "the replica is running, and lags by %s", lag)
	}
}

func (s *server) open(mapping oldtable.Mapping) (*oldtable.Table, error) {
	options := oldtable.Options{Server: s.Name, Primary: s.primary.DB, Mapping: mapping}
	if s.replica != nil {
		options.Replica = s.replica.DB
	}
	return oldtable.New(options)
}

// storedTable is what the catalogue says of a table. Its figures are estimates.
type storedTable struct {
	engine      string
	rows, bytes int64
}

func (c *connection) tables(ctx context.Context) (map[string]storedTable, error) {
	const catalogue = `SELECT TABLE_NAME, IFNULL(ENGINE, ''), IFNULL(TABLE_ROWS, 0), IFNULL(DATA_LENGTH, 0)
		FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE NOT IN ('VIEW', 'SEQUENCE')`
	tables := map[string]storedTable{}
	var name string
	var table storedTable
	err := c.eachRow(ctx, catalogue, []any{&name, &table.engine, &table.rows, &table.bytes}, func() { tables[name] = table })
	return tables, err
}

// eachRow scans each row of a query into the targets, and then calls visit.
func (c *connection) eachRow(ctx context.Context, query string, targets []any, visit func()) error {
	rows, err := c.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		visit()
	}
	return rows.Err()
}

// probes are statements that each need a privilege. They are only prepared, never run. The server then evaluates roles,
// wildcards and partial revokes itself, and does so before it looks for the table.
var probes = map[string]string{
	"CREATE":                    "CREATE TABLE IF NOT EXISTS %s (field INT PRIMARY KEY)",
	"CREATE, CREATE VIEW, DROP": "CREATE OR REPLACE VIEW %s AS SELECT 1",
	"SELECT":                    "SELECT 1 FROM %s WHERE FALSE",
	"INSERT":                    "INSERT INTO %s SELECT 1 FROM DUAL WHERE FALSE",
	"UPDATE":                    "UPDATE %s SET absent = 1 WHERE FALSE",
	"DELETE":                    "DELETE FROM %s WHERE FALSE",
}

var readWrite = []string{"SELECT", "INSERT", "UPDATE", "DELETE"}

// need is the privileges that a command needs on one of our tables.
type need struct {
	table      string
	privileges []string
}

var commandNeeds = []struct {
	commands string
	needs    []need
}{
	{"`migrator init`", []need{
		{"crossfade_events", []string{"CREATE", "SELECT"}}, {"crossfade_lookups", []string{"CREATE", "SELECT"}},
		{"crossfade_cells", append([]string{"CREATE"}, readWrite...)}, {"crossfade_latest", []string{"CREATE, CREATE VIEW, DROP"}},
	}},
	{"`tracker serve` and `migrator backfill`", []need{{"crossfade_events", readWrite}, {"crossfade_lookups", readWrite}, {"crossfade_cells", readWrite}}},
}

// checkPrivileges only warns, since each command may well have an account of its own.
func (s *server) checkPrivileges(ctx context.Context) {
	const copyWorks = "`migrator copy` would still work, as it needs only SELECT on the old tables"
	if s.primary.readOnly {
		s.warn("privileges", "the server is read-only, so `migrator init` and `tracker serve` would fail; "+copyWorks).
			fix("put the primary in dsn, and this server in replica")
		return
	}
	for _, command := range commandNeeds {
		var grants []string
		for _, need := range command.needs {
			lacking := slices.DeleteFunc(slices.Clone(need.privileges), func(privilege string) bool { return !s.primary.denies(ctx, privilege, need.table) })
			if len(lacking) > 0 {
				grants = append(grants, s.primary.grant(strings.Join(lacking, ", "), need.table))
			}
		}
		if len(grants) == 0 {
			s.ok("privileges", "enough for %s", command.commands)
		} else {
			s.warn("privileges", "not enough for %s; "+copyWorks, command.commands).fix("%s", strings.Join(grants, "\n"))
		}
	}
}

func (c *connection) denies(ctx context.Context, privilege, table string) bool {
	statement, err := c.PrepareContext(ctx, fmt.Sprintf(probes[privilege], table))
	if err != nil {
		return mysql.IsError(err, errTableDenied, errColumnDenied)
	}
	defer statement.Close()
	return false
}

func (c *connection) grant(privileges, table string) string {
	return c.grantOn(privileges, mysql.QuoteName(table))
}

func (c *connection) grantOn(privileges, quoted string) string {
	at := strings.LastIndex(c.account, "@")
	return fmt.Sprintf("GRANT %s ON %s.%s TO %s@%s;", privileges, mysql.QuoteName(c.database), quoted, mysql.QuoteName(c.account[:max(at, 0)]), mysql.QuoteName(c.account[at+1:]))
}
