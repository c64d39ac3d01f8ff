package oldtable

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository/mysql"
)

// structure is what the server says of a table, whatever its mapping.
type structure struct {
	db         *sql.DB
	name       string
	table      string // quoted
	definition string
	mariaDB    bool
	columns    []*column
	indexes    []index
}

type index struct {
	Index
	order order
	whole bool // it holds all of each value, and nothing but columns
}

var nextAutoIncrement = regexp.MustCompile(` AUTO_INCREMENT=\d+`)

// showCreate returns a text that changes when the table is altered, and only then.
func showCreate(ctx context.Context, db querier, name string) (string, error) {
	r, err := firstRecord(ctx, db, "SHOW CREATE TABLE "+mysql.QuoteName(name))
	switch {
	case mysql.IsError(err, errNoSuchTable):
		return "", settingErrorf("name", "the database has no table %q; if it is on other servers only, list those under servers", name)
	case r["create view"] != "", mysql.IsError(err, errTableDenied) && strings.Contains(err.Error(), "SHOW VIEW"):
		return "", settingErrorf("name", "%q is a view, which has no key to page by; map its table, with where and columns", name)
	case err != nil:
		return "", err
	}
	return nextAutoIncrement.ReplaceAllString(r["create table"], ""), nil
}

var unsafeModes = regexp.MustCompile(`NO_ZERO_|PAD_CHAR|ANSI|EMPTY_STRING|ORACLE`)

func (t *Table) discover(ctx context.Context, db *sql.DB) (*layout, error) {
	s, err := inspect(ctx, db, t.mapping.Name, t.zone)
	if err != nil {
		return nil, err
	}
	l, err := newLayout(s, t.server, t.mapping)
	if err != nil || l.filter == always {
		return l, err
	}
	_, err = records(ctx, db, "SELECT 1 FROM "+s.table+" WHERE "+l.filter+" LIMIT 0")
	if mysql.IsError(err, errSyntax, errUnknownColumn) {
		err = settingErrorf("where", "%v", err)
	}
	return l, err
}

// checkSession refuses a pool that was not set up as mysql.OpenPool does it. Each kind of server runs only its own comments.
func checkSession(ctx context.Context, db *sql.DB) (mariaDB bool, err error) {
	session, err := firstRecord(ctx, db, `SELECT VERSION() version, @@time_zone zone, @@character_set_results charset, @@sql_mode mode,
		@@sql_select_limit row_limit /*!50720 , @@transaction_isolation level */ /*M! , @@tx_isolation level */ LIMIT 1`)
	switch {
	case err != nil:
		return false, err
	case session["zone"] != "+00:00" || session["charset"] != "utf8mb4" || unsafeModes.MatchString(session["mode"]):
		return false, errors.New("its connections would change values: they need charset=utf8mb4, time_zone='+00:00' and sql_mode='STRICT_ALL_TABLES'")
	case session["level"] == "READ-UNCOMMITTED" || session.number("row_limit") < math.MaxInt32:
		return false, errors.New("its connections would show uncommitted rows, or cut results at sql_select_limit: open them with mysql.OpenPool")
	}
	return strings.Contains(session["version"], "MariaDB"), nil
}

func inspect(ctx context.Context, db *sql.DB, name string, zone *time.Location) (*structure, error) {
	mariaDB, err := checkSession(ctx, db)
	if err != nil {
		return nil, err
	}
	s := &structure{db: db, name: name, table: mysql.QuoteName(name), mariaDB: mariaDB}
	// The definition comes first, so that a change in between makes it an old one.
	if s.definition, err = showCreate(ctx, db, s.name); err != nil {
		return nil, err
	}
	columns, err := records(ctx, db, "SELECT * FROM information_schema.COLUMNS WHERE "+s.inCatalog()+" ORDER BY ORDINAL_POSITION")
	if err != nil {
		return nil, err
	}
	for _, r := range columns {
		s.columns = append(s.columns, s.newColumn(r, zone))
	}
	parts, err := records(ctx, db, "SHOW INDEX FROM "+s.table)
	s.addIndexes(parts)
	return s, err
}

// inCatalog picks the table's rows in information_schema.
func (s *structure) inCatalog() string {
	return "TABLE_SCHEMA=DATABASE() AND TABLE_NAME=_utf8mb3 " + hexLiteral(s.name)
}

// statistics selects from the table's row in information_schema.TABLES.
func (s *structure) statistics(ctx context.Context, selections string) (record, error) {
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	// Or MySQL 8 answers from a cache that lasts a day. Other servers have none, and skip the comment.
	if _, err := conn.ExecContext(ctx, "/*!80003 SET SESSION information_schema_stats_expiry=0 */"); err != nil {
		return nil, err
	}
	return firstRecord(ctx, conn, "SELECT "+selections+" FROM information_schema.TABLES WHERE "+s.inCatalog())
}

// addIndexes keeps the indexes that a query can follow in order, each as far as it consists of columns.
func (s *structure) addIndexes(parts []record) {
	for _, r := range parts {
		name, c := r["key_name"], s.column(r["column_name"])
		if r["visible"] == "NO" || r["ignored"] == "YES" || r["index_type"] != "BTREE" && name != "PRIMARY" {
			continue
		}
		if r["seq_in_index"] == "1" {
			s.indexes = append(s.indexes, index{Index: Index{Name: name, Unique: r["non_unique"] == "0"}, whole: true})
		}
		x := &s.indexes[len(s.indexes)-1]
		if c == nil || r.number("seq_in_index") != int64(len(x.order)+1) { // an expression, or what follows one
			x.Unique, x.whole = false, false
			continue
		}
		x.Columns, x.order = append(x.Columns, c.Name), append(x.order, part{c, r["collation"] == "D"})
		x.whole = x.whole && r["sub_part"] == ""
	}
	s.indexes = slices.DeleteFunc(s.indexes, func(x index) bool { return len(x.order) == 0 })
}

// column returns nil if there is none of that name.
func (s *structure) column(name string) *column {
	for _, c := range s.columns {
		if strings.EqualFold(c.Name, name) {
			return c
		}
	}
	return nil
}

// find returns the column that a setting names.
func (s *structure) find(setting, name string) (*column, error) {
	if c := s.column(name); c != nil {
		return c, nil
	}
	var names []string
	for _, c := range s.columns {
		names = append(names, c.Name)
	}
	return nil, settingErrorf(setting, "the table has no column %q, only %s", name, strings.Join(names, ", "))
}

// rowKey returns the index that tells rows apart. Ids derive from it, so every copy of the table must choose the same.
func (s *structure) rowKey() (key index, err error) {
	for _, x := range s.indexes {
		switch {
		case x.Name == "PRIMARY":
			return x, nil
		case !x.Unique || slices.ContainsFunc(x.order, func(p part) bool { return p.Nullable }):
		case key.Name == "" || x.whole && !key.whole: // the first, so that adding another changes no id
			key = x
		}
	}
	if key.Name == "" {
		return key, errors.New("it has no primary key, and no unique key of NOT NULL columns, so its rows cannot be told apart; add one")
	}
	return key, nil
}

// indexOn returns the name of the shortest index that starts with c, or "".
func (s *structure) indexOn(c *column) (name string) {
	shortest := 0
	for _, x := range s.indexes {
		if x.order[0].column == c && (name == "" || len(x.order) < shortest) {
			name, shortest = x.Name, len(x.order)
		}
	}
	return name
}
