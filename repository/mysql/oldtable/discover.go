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

	"github.com/crossfade/crossfade/repository/driver"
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
	hashedKeys int // MariaDB's unique keys on long values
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
		return "", gone{settingErrorf("name", "the database has no table %q; if it is on other servers only, list those under servers", name)}
	case r["create view"] != "", mysql.IsError(err, errTableDenied) && strings.Contains(err.Error(), "SHOW VIEW"):
		return "", view{settingErrorf("name", "%q is a view, which has no key to page by; map its table, with where and columns", name)}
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
	if err != nil && t.pattern != "" && !t.hasFit.Load() && !s.canHoldEvents(t.mapping) {
		return nil, gone{noEvents{err}} // a summary or a backup whose name happens to match must not fail every read
	}
	if err != nil || l.filter == always {
		return l, err
	}
	_, err = records(ctx, db, "SELECT 1 FROM "+s.table+" WHERE "+l.filter+" LIMIT 0")
	if mysql.IsError(err, errSyntax, errUnknownColumn) {
		err = settingErrorf("where", "%v", err)
	}
	return l, err
}

// ErrNoEvents means that a table exists, but cannot hold events. To a pattern it is also gone.
var ErrNoEvents = errors.New("the table cannot hold events")

// noEvents is an error that counts as ErrNoEvents.
type noEvents struct{ error }

func (n noEvents) Unwrap() []error { return []error{n.error, ErrNoEvents} }

// canHoldEvents reports whether the table has a key, and the mapping's user and time.
func (s *structure) canHoldEvents(m Mapping) bool {
	_, err := s.rowKey()
	return err == nil && s.column(m.UserID) != nil && s.column(m.Time) != nil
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
	// Read the definition first. If the table is altered meanwhile, use then sees that the definition is out of date.
	if s.definition, err = showCreate(ctx, db, s.name); err != nil {
		return nil, err
	}
	columns, err := records(ctx, db, "SELECT c.*, COLUMN_DEFAULT IS NOT NULL has_default FROM information_schema.COLUMNS c WHERE "+
		s.inCatalog()+" ORDER BY ORDINAL_POSITION")
	if err != nil {
		return nil, err
	}
	for _, r := range columns {
		s.columns = append(s.columns, s.newColumn(s.declare(r), zone))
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
	// Otherwise MySQL 8 answers from a cache that lasts a day. Other servers have none, and skip the comment.
	if _, err := conn.ExecContext(ctx, "/*!80003 SET SESSION information_schema_stats_expiry=0 */"); err != nil {
		return nil, err
	}
	return firstRecord(ctx, conn, "SELECT "+selections+" FROM information_schema.TABLES WHERE "+s.inCatalog())
}

// addIndexes keeps the indexes that a query can follow in order, each as far as it consists of columns.
func (s *structure) addIndexes(parts []record) {
	for _, r := range parts {
		name := r["key_name"]
		c := s.column(r["column_name"])
		if s.mariaDB && r["index_type"] == "HASH" && r["seq_in_index"] == "1" {
			s.hashedKeys++
		}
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
		x.Columns = append(x.Columns, c.Name)
		x.order = append(x.order, part{c, r["collation"] == "D"})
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
		return key, noEvents{errors.New("it has no primary key, and no unique key of NOT NULL columns, so its rows cannot be told apart; add one")}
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

// Column is a column as the server describes it.
type Column struct {
	Name          string
	Type          string // in full, such as varchar(64) or int unsigned
	Collation     string // empty unless it holds text
	Nullable      bool
	AutoIncrement bool
	// Attribute is the attribute that the column becomes, if any.
	Attribute string
}

// Index is one of the table's indexes that a query can use.
type Index struct {
	Name    string
	Columns []string
	Unique  bool
}

// Description is what a table looks like.
type Description struct {
	Columns []Column
	Indexes []Index
	// Key lists the columns that rows are paged by and ids derive from. It is empty if no key tells the rows apart.
	Key []string
	// Follow is the column that Tail follows, or empty if it has none.
	Follow string
	// Rows and Bytes, of the data without its indexes, are the server's estimates.
	Rows, Bytes int64
}

// Inspect describes a table that need not be mapped. It leaves every Attribute empty.
func Inspect(ctx context.Context, db *sql.DB, table string) (Description, error) {
	s, err := inspect(ctx, db, table, time.UTC)
	if err != nil {
		return Description{}, err
	}
	l := &layout{structure: s}
	l.key, _ = s.rowKey()
	_ = l.chooseFollow("") // fails only for a name
	return l.describe(ctx)
}

// Describe describes the table on the primary. It fails if the mapping does not fit.
func (t *Table) Describe(ctx context.Context) (Description, error) {
	return use(ctx, t, t.primary, func(l *layout) (Description, error) { return l.describe(ctx) })
}

func (l *layout) describe(ctx context.Context) (Description, error) {
	d := Description{Key: l.key.Columns}
	for _, c := range l.columns {
		described := c.Column
		for _, a := range l.attributes {
			if a.column == c {
				described.Attribute = a.name
			}
		}
		d.Columns = append(d.Columns, described)
	}
	for _, x := range l.indexes {
		d.Indexes = append(d.Indexes, x.Index)
	}
	if l.canFollow() {
		d.Follow = l.follow.Name
	}
	size, err := l.statistics(ctx, "TABLE_ROWS n, DATA_LENGTH bytes")
	d.Rows, d.Bytes = size.number("n"), size.number("bytes")
	return d, err
}

// Sample converts the rows with the highest keys, on the primary. It reads the given number, up to 4,000, and returns
// those that pass the filter.
func (t *Table) Sample(ctx context.Context, rows int) (driver.ScanPage, error) {
	return use(ctx, t, t.primary, func(l *layout) (driver.ScanPage, error) {
		w := l.keyWalk()
		w.order = w.order.reversed()
		page, err := w.page(ctx, nil, max(1, min(rows, pageRows)), driver.PageBytes)
		page.Next = nil
		return page, err
	})
}
