package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/repository/mysql"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// table is the check of one mapped table on one server.
type table struct {
	notes
	oldtable.Description
	server  *server
	mapping oldtable.Mapping
}

func (t *table) check(ctx context.Context, database *oldtable.Database, engine string) {
	opened, err := t.server.open(t.mapping)
	if err == nil {
		t.Description, err = opened.Describe(ctx)
	}
	switch {
	case mysql.IsError(err, errTableDenied, errColumnDenied):
		t.fail("privileges", "%v", err).fix("%s", t.server.primary.grant("SELECT", t.mapping.Name))
		return
	case err != nil:
		t.fail("mapping", "%v", err).fix("correct it under mysql.tables, or list a table that a pattern should not match under mysql.ignore")
		return
	}
	if engine != "" && engine != "InnoDB" {
		t.warn("mapping", "its engine is %s, where a scan may hold up the application's writes", engine).fix("scan a replica, or convert the table to InnoDB")
	}
	t.checkID()
	t.checkIndexes()
	t.checkFollowing(ctx, database)
	if t.server.replica != nil {
		t.checkMark(ctx, opened)
	}
	sample, err := t.scan(ctx, opened)
	if err != nil {
		t.fail("rows", "%v", err).fix("a backfill would meet the same error: mend it, and run the check again")
		return
	}
	t.server.estimates = append(t.server.estimates, sample.estimate())
	t.checkRows(sample)
	t.checkPartitions(sample)
	t.checkTwins(ctx)
}

// checkMark tries what a job does first, for which the primary may need a privilege too.
func (t *table) checkMark(ctx context.Context, opened *oldtable.Table) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if _, err := opened.Mark(ctx); err != nil && ctx.Err() == nil {
		t.fail("replication", "%v", err).fix("mend that, or remove the setting replica to scan the primary")
	} else if err != nil {
		t.warn("replication", "the replica did not catch up in %s, and a job would wait for that", answerTimeout).fix("make sure that it follows this primary")
	}
}

func (t *table) column(name string) oldtable.Column {
	if i := slices.IndexFunc(t.Columns, func(c oldtable.Column) bool { return strings.EqualFold(c.Name, name) }); i >= 0 {
		return t.Columns[i]
	}
	return oldtable.Column{}
}

// checkID looks for a unique index that keeps two rows from having the same user, time and id.
func (t *table) checkID() {
	if t.mapping.ID == "" {
		return
	}
	id := t.column(t.mapping.ID).Name
	identity := []string{id, t.column(t.mapping.UserID).Name, t.column(t.mapping.Time).Name}
	isOther := func(column string) bool { return !slices.Contains(identity, column) }
	if !slices.ContainsFunc(t.Indexes, func(x oldtable.Index) bool { return x.Unique && !slices.ContainsFunc(x.Columns, isOther) }) {
		t.warn("ids", "%s has no unique index, so rows with the same user, time and id become one event", id).
			fix("unless such rows are duplicates, remove the setting id before the first backfill or copy, or add a unique index on %s", id)
	}
}

func (t *table) checkIndexes() {
	t.checkIndex("a user's history", t.column(t.mapping.UserID))
	for _, index := range t.server.cfg.Indexes {
		t.checkLookup(index)
	}
}

func (t *table) checkLookup(index config.Index) {
	read := "a lookup in " + index.Name
	for _, c := range t.Columns {
		if c.Attribute == index.Field {
			t.checkIndex(read, c)
			return
		}
		if c.Attribute != "" && strings.HasPrefix(index.Field, c.Attribute+".") {
			t.warn("indexes", "%s may read the whole table, as %s is a path into JSON", read, index.Field).
				fix("add an indexed generated column with that value, and make it the index's field")
			return
		}
	}
	if name := map[string]string{"id": t.mapping.ID, "type": t.mapping.Type, "user_id": t.mapping.UserID}[index.Field]; name != "" {
		t.checkIndex(read, t.column(name))
	} else if index.Field != "id" && index.Field != "type" {
		t.ok("indexes", "%s finds none of its rows, as no column becomes the attribute %s", read, index.Field)
	}
}

func (t *table) checkIndex(read string, by oldtable.Column) {
	when := t.column(t.mapping.Time)
	examines := "the whole table"
	for _, index := range t.Indexes {
		if index.Columns[0] != by.Name {
			continue
		}
		examines = "all rows with the value"
		// No index puts times that are text in order.
		if len(index.Columns) > 1 && index.Columns[1] == when.Name || len(index.Columns) == 1 && index.Unique || when.Collation != "" {
			t.ok("indexes", "%s uses the index %s", read, index.Name)
			return
		}
	}
	t.warn("indexes", "each page of %s examines %s while MySQL serves reads", read, examines).fix("%s", t.alter(by, when))
}

// alter returns the statement that adds an index while the application goes on writing.
func (t *table) alter(columns ...oldtable.Column) string {
	const longestKey = 191 // characters of four bytes that fit any row format
	var parts []string
	for _, c := range slices.Compact(columns) {
		part := mysql.QuoteName(c.Name)
		length := 0
		kind, rest, _ := strings.Cut(c.Type, "(")
		_, _ = fmt.Sscan(strings.TrimSuffix(rest, ")"), &length) // most types have none
		if strings.HasSuffix(kind, "text") || strings.HasSuffix(kind, "blob") || length > 2*longestKey {
			part += fmt.Sprintf("(%d)", longestKey)
		}
		parts = append(parts, part)
	}
	return fmt.Sprintf("ALTER TABLE %s ADD INDEX (%s), ALGORITHM=INPLACE, LOCK=NONE;", mysql.QuoteName(t.mapping.Name), strings.Join(parts, ", "))
}

func (t *table) checkRows(s *sample) {
	if s.rows == 0 {
		t.warn("rows", "it yields no rows%s", s.scope()).fix("if it should, check the database in the dsn, and the setting where")
		return
	}
	t.ok("rows", "%s rows%s", s.total(s.rows), s.scope()).showing(s.events)
	if s.expired > 0 {
		t.warn("rows", "%s rows are older than the retention of %s, so they are hidden and not copied", s.total(s.expired), t.server.cfg.Retention).
			fix("to keep them, raise or remove retention")
	}
	slices.SortStableFunc(s.causes, func(a, b *cause) int { return cmp.Compare(b.rows, a.rows) })
	for _, c := range s.causes {
		level := Warning
		if s.rejected == s.rows {
			level = Failure
		}
		t.add(level, "rejected", "%s rows cannot be events, and will be quarantined: %s", s.total(c.rows), c.text).showing(c.examples).
			fix("correct the rows or the mapping, leave them out with where, or accept their loss after the backfill with `migrator quarantine accept`")
	}
}
