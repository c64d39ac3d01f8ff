package binlog

import (
	"slices"
	"strings"
)

// alteration gathers the clauses of one ALTER TABLE.
type alteration struct {
	*statement
	subject string
	// vacated and introduced are the names that columns give up and take, in lower case.
	vacated, introduced        []string
	extends, populates, alters bool
	renamed                    bool
	newName                    string
}

func (s *statement) alter() {
	s.skip("ONLINE", "OFFLINE")
	ignores := s.take("IGNORE")
	if !s.take("TABLE") {
		return
	}
	s.take("IF", "EXISTS")
	a := alteration{statement: s, subject: s.table()}
	s.skipWait()
	for rest := s.cursor; len(rest) > 0; {
		if s.cursor = rest; a.partitionClause() {
			break // it comes last, and has commas of its own
		}
		s.cursor = rest.until(",")
		a.clause()
	}

	switch {
	case a.renamed:
		s.add(removed, a.subject)
		s.add(arrived, a.newName)
	case ignores:
		s.addGap(obscured, a.subject, "ALTER IGNORE TABLE may have deleted or changed rows")
	case slices.ContainsFunc(a.vacated, func(name string) bool { return slices.Contains(a.introduced, name) }):
		s.addGap(obscured, a.subject, "ALTER TABLE gave one column's name to another")
	case a.alters:
		s.add(altered, a.subject)
	case a.populates:
		s.add(populated, a.subject)
	case a.extends:
		s.add(extended, a.subject)
	}
}

// partitionClause handles the clauses that move rows in bulk, and reports whether it met one about partitions.
func (a *alteration) partitionClause() bool {
	switch {
	case a.take("DROP", "PARTITION"), a.take("TRUNCATE", "PARTITION"), a.take("DISCARD"):
		a.add(emptied, a.subject)
	case a.take("IMPORT"):
		a.replace(a.subject)
	case a.take("EXCHANGE", "PARTITION"):
		a.seek("WITH", "TABLE")
		a.replace(a.subject)
		a.replace(a.table())
	case a.take("CONVERT", "PARTITION"):
		a.seek("TO", "TABLE")
		a.add(emptied, a.subject)
		a.add(arrived, a.table())
	case a.take("CONVERT", "TABLE"):
		a.add(removed, a.table())
		a.add(filled, a.subject)
	case a.take("REORGANIZE", "PARTITION"):
		if a.has("VALUES", "IN") { // rows that no new list holds are lost
			a.add(emptied, a.subject)
		}
	case a.take("REPAIR", "PARTITION"):
		a.addGap(written, a.subject, "REPAIR PARTITION may have lost or changed rows")
	default:
		return a.take("ADD", "PARTITION") || a.peek().is("COALESCE", "ANALYZE", "OPTIMIZE", "REBUILD")
	}
	return true
}

func (a *alteration) replace(table string) {
	a.add(emptied, table)
	a.add(filled, table)
}

func (a *alteration) clause() {
	switch {
	case a.peek().is("ALGORITHM", "LOCK", "DISABLE", "ENABLE"), a.take("WITH", "VALIDATION"), a.take("WITHOUT", "VALIDATION"):
	case a.take("ADD"):
		a.addClause()
	case a.take("DROP", "INDEX"), a.take("DROP", "KEY"), a.take("RENAME", "INDEX"), a.take("RENAME", "KEY"):
		a.extends = true
	case a.take("DROP"):
		a.alters = true
		if !a.peek().is("PRIMARY", "FOREIGN", "CONSTRAINT", "CHECK") {
			a.vacated = append(a.vacated, a.column())
		}
	case a.take("CHANGE"), a.take("RENAME", "COLUMN"):
		a.alters = true
		from := a.column()
		a.skip("TO")
		if to := a.column(); to != from {
			a.vacated, a.introduced = append(a.vacated, from), append(a.introduced, to)
		}
	case a.take("RENAME"):
		a.skip("TO", "AS", "=")
		a.renamed, a.newName = true, a.table()
	default:
		a.alters = true
	}
}

func (a *alteration) addClause() {
	switch {
	case a.peek().is("INDEX", "KEY", "FULLTEXT", "SPATIAL"):
		return
	case a.has("REFERENCES"), a.has("SYSTEM", "VERSIONING"): // from then on the log may omit changes
		a.alters = true
	}
	a.extends = true
	if a.peek().is("PRIMARY", "FOREIGN", "CONSTRAINT", "CHECK", "UNIQUE") {
		return
	}
	a.skip("COLUMN", "IF", "NOT", "EXISTS", "(")
	for rest := a.cursor; len(rest) > 0; { // without any of these words, the column is NULL in every row
		t := rest.next()
		a.populates = a.populates || t.is("NOT", "AS", "AUTO_INCREMENT", "SERIAL", "TIMESTAMP") || t.is("DEFAULT") && !rest.peek().is("NULL")
	}
	for len(a.cursor) > 0 {
		a.introduced = append(a.introduced, a.column())
		a.until(",")
	}
}

func (a *alteration) column() string {
	a.skip("COLUMN", "IF", "EXISTS")
	return strings.ToLower(a.next().text)
}
