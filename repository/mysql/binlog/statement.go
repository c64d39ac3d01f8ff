package binlog

import (
	"slices"
	"unicode/utf8"
)

// effect is what a statement did to one table of the old tables' database, or to any if the table is empty.
type effect struct {
	kind   effectKind
	table  string
	reason string // of a gap
}

type effectKind int

const (
	created      effectKind = iota // empty
	maybeCreated                   // empty, unless it was there already
	arrived                        // with rows
	removed                        // with its rows
	emptied                        // some or all of its rows are gone
	filled                         // it has been given rows
	extended                       // its definition has changed, in a way that loses nothing
	populated                      // it was extended by a column that has a value in every row
	altered                        // its definition has changed
	written                        // any of its rows may have changed
	obscured                       // any of its rows, and its definition, may have changed
	granted                        // the account may have been given the right to read it
)

const (
	reasonStatement = "a session logged a write as a statement, and not as rows; give every session binlog_format=ROW"
	reasonIndirect  = "a session logged a write as a statement, which may have reached the table through a trigger, a view or a function;" +
		" give every session binlog_format=ROW"
	reasonObscure = "a statement that Crossfade does not understand may have changed the table"
)

// statement works out the effects of one statement.
type statement struct {
	cursor
	ours    database
	current string // the session's database
	// mapped reports whether a table of ours is an old table.
	mapped func(name string) bool

	effects []effect
	unclear bool
}

// analyze returns the effects of a statement that does not start or end a transaction.
func analyze(q query, ours database, mapped func(name string) bool) []effect {
	s := &statement{cursor: q.tokens, ours: ours, current: q.database, mapped: mapped}
	if s.take("SET", "STATEMENT") {
		s.until("FOR")
	}
	if s.take("ANALYZE", "FORMAT", "=") { // MariaDB runs the statement that it analyzes
		s.next()
	} else if !s.has("TABLE") && !s.has("TABLES") {
		s.take("ANALYZE")
	}
	switch verb := s.next(); {
	case verb.is("INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD", "WITH", "SELECT", "DO", "CALL", "("):
		s.write(verb, q)
		return s.effects
	case verb.is("CREATE"):
		s.create()
	case verb.is("ALTER"):
		s.alter()
	case verb.is("DROP"):
		s.drop()
	case verb.is("RENAME"):
		s.rename()
	case verb.is("TRUNCATE"):
		s.skip("TABLE")
		s.add(emptied, s.table())
	case verb.is("REPAIR"):
		s.mentioned(q.tokens, written, "REPAIR TABLE may have lost or changed rows")
	case verb.is("GRANT"):
		return []effect{{kind: granted}}
	case verb.is("ANALYZE", "OPTIMIZE", "FLUSH", "REVOKE", "SET", "INSTALL", "UNINSTALL"), verb.kind == end:
		return nil
	default:
		s.unclear = true
	}
	if !s.unclear && (len(s.effects) == 0 || q.whole && !q.failed) {
		return s.effects
	}
	s.effects = nil
	s.mentioned(q.tokens, obscured, reasonObscure)
	return s.effects
}

// table passes a table's name. It returns "" for a table of another database.
func (s *statement) table() string {
	database, name := s.current, s.next()
	if s.take(".") {
		database, name = name.text, s.next()
	}
	s.unclear = s.unclear || !name.isName() || !utf8.ValidString(database)
	if !s.ours.is(database) {
		return ""
	}
	s.unclear = s.unclear || !utf8.ValidString(name.text)
	return name.text
}

func (s *statement) add(kind effectKind, table string) { s.addGap(kind, table, "") }

func (s *statement) addGap(kind effectKind, table, reason string) {
	if table != "" && s.mapped(table) {
		s.effects = append(s.effects, effect{kind, table, reason})
	}
}

// mentioned adds an effect for each old table whose name appears among some tokens.
func (s *statement) mentioned(tokens cursor, kind effectKind, reason string) {
	for len(tokens) > 0 {
		database, name := s.current, tokens.next()
		if name.isName() && tokens.take(".") {
			database, name = name.text, tokens.next()
		}
		switch {
		case !name.isName():
		case !utf8.ValidString(database) || s.ours.is(database) && !utf8.ValidString(name.text):
			s.effects = []effect{{kind, "", reason}} // the session's character set is not UTF-8, so it may be any table
			return
		case s.ours.is(database) && !slices.Contains(s.effects, effect{kind, name.text, reason}):
			s.addGap(kind, name.text, reason)
		}
	}
}

// write handles a change of rows that was logged as a statement. An account that may only read is shown no triggers,
// so a write to any table of our database may have changed any other.
func (s *statement) write(verb token, q query) {
	s.skip("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO")
	var targets cursor
	switch {
	case verb.is("INSERT", "REPLACE"), verb.is("LOAD") && s.seek("INTO", "TABLE"):
		targets = s.cursor
		s.table()
		targets = targets[:len(targets)-len(s.cursor)]
	case verb.is("UPDATE"):
		targets = s.until("SET")
	case verb.is("DELETE"):
		s.skip("FROM")
		targets = s.until("WHERE", "ORDER", "LIMIT")
	default:
		targets = s.cursor
	}
	s.cursor = targets
	single := s.table()
	isSingle := len(s.cursor) == 0 && !s.unclear

	namesOurs := func(t token) bool { return t.isName() && s.ours.is(t.text) }
	switch {
	case isSingle && single != "" && s.mapped(single):
		// Its triggers may have written to other old tables too.
		s.addGap(written, single, reasonStatement)
		s.effects = append(s.effects, effect{written, "", reasonIndirect})
	case isSingle && single != "",
		!isSingle && (s.ours.is(s.current) || slices.ContainsFunc(targets, namesOurs)),
		// The server lists the databases that a statement used. Ours may only have been read, if the statement names it.
		slices.ContainsFunc(q.used, s.ours.is) && !s.ours.is(s.current) && !slices.ContainsFunc(q.tokens, namesOurs):
		s.effects = append(s.effects, effect{written, "", reasonIndirect})
	}
}

func (s *statement) create() {
	replaces := s.take("OR", "REPLACE")
	s.skip("ONLINE", "OFFLINE")
	switch {
	case s.take("TABLE"):
		kind := created
		if s.take("IF", "NOT", "EXISTS") {
			kind = maybeCreated
		}
		table := s.table()
		if s.hasQuery() {
			kind = arrived
		}
		if replaces {
			s.add(removed, table)
		}
		s.add(kind, table)
	case s.take("UNIQUE"): // such an index can become the table's key
		s.seek("ON")
		s.add(extended, s.table())
	case replaces && (s.take("DATABASE") || s.take("SCHEMA")):
		s.dropDatabase()
	}
}

// hasQuery reports whether CREATE TABLE fills the table. If the rows are logged, the statement is logged without its query.
func (s *statement) hasQuery() bool {
	return s.has("SELECT") || s.has("TABLE") || s.has("VALUES", "ROW") || s.has("VALUES", "(")
}

func (s *statement) drop() {
	s.skip("ONLINE", "OFFLINE")
	switch {
	case s.take("TABLE"), s.take("TABLES"):
		s.take("IF", "EXISTS")
		for more := true; more; more = s.take(",") {
			s.add(removed, s.table())
		}
	case s.take("INDEX"):
		s.seek("ON")
		s.add(extended, s.table())
	case s.take("DATABASE"), s.take("SCHEMA"):
		s.take("IF", "EXISTS")
		s.dropDatabase()
	}
}

func (s *statement) dropDatabase() {
	if name := s.next(); s.ours.is(name.text) {
		s.effects = append(s.effects, effect{kind: removed})
	}
}

func (s *statement) rename() {
	if !s.take("TABLE") && !s.take("TABLES") {
		return
	}
	s.take("IF", "EXISTS")
	for more := true; more; more = s.take(",") {
		s.add(removed, s.table())
		s.skipWait()
		s.unclear = s.unclear || !s.take("TO")
		s.add(arrived, s.table())
	}
}

// skipWait passes MariaDB's limit on the wait for a lock.
func (s *statement) skipWait() {
	if s.skip("NOWAIT"); s.take("WAIT") {
		s.next()
	}
}
