package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/crossfade/crossfade/repository/mysql"
)

// probes are statements that need a privilege each. They are only prepared, never run. The server then judges roles,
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
	at := strings.LastIndex(c.account, "@")
	return fmt.Sprintf("GRANT %s ON %s.%s TO %s@%s;", privileges, mysql.QuoteName(c.database), mysql.QuoteName(table), mysql.QuoteName(c.account[:max(at, 0)]), mysql.QuoteName(c.account[at+1:]))
}
