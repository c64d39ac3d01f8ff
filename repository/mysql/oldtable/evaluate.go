package oldtable

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	mysqldriver "github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/repository/mysql"
)

const (
	imagesPerQuery = 250
	// queryBytes is well below any server's max_allowed_packet. One image may take more.
	queryBytes = 256 << 10
)

// evaluator has the server do what only it can do exactly: evaluate the filter, and convert uncommon character sets.
// It selects what a scan selects, from a derived table of literals that takes the table's name. It never reads the table.
type evaluator struct {
	*layout
	inputs    []evaluatorInput
	converted []int  // the cells of the values that the server converts
	head      string // the query, up to the first image
	// readsUnixTime is set if the filter calls UNIX_TIMESTAMP, which tells a zero TIMESTAMP from a zero literal.
	readsUnixTime bool
}

type evaluatorInput struct {
	*logColumn
	place int // in an image
}

// answer is what the server said of an image.
type answer struct {
	excluded  bool
	converted []cell
}

// answers has those of each row's images, before and after. It is nil if there was nothing to ask.
type answers []*answer

func (a answers) of(image int) answer {
	if a == nil || a[image] == nil {
		return answer{}
	}
	return *a[image]
}

func newEvaluator(l *layout, columns []*logColumn) (*evaluator, error) {
	e := &evaluator{layout: l, readsUnixTime: slices.Contains(l.filterTokens(), "unix_timestamp")}
	selections := []string{"crossfade_image", "IF(" + l.filter + ",1,NULL)"}
	// The first row gives the columns their names and types. With it, even one image makes a UNION, whose columns act
	// as those of a table do.
	first := []string{"-1 crossfade_image"}
	filtered := l.filterColumns()
	for i, c := range columns {
		converts := c.onServer && c.valueCell >= 0
		if converts {
			selections, e.converted = append(selections, c.selection()), append(e.converted, c.valueCell)
		}
		if converts || slices.Contains(filtered, c.column) {
			e.inputs, first = append(e.inputs, evaluatorInput{c, i}), append(first, c.typed("NULL")+" "+c.sql)
		}
	}
	e.head = selectAll(selections) + " FROM (" + selectAll(first)
	return e, l.checkFilter()
}

func (e *evaluator) isIdle() bool { return e.filter == always && len(e.inputs) == 0 }

// try returns a *Mismatch if the server cannot evaluate images, or would need more than an image for it.
func (e *evaluator) try(ctx context.Context) error {
	if e.isIdle() {
		return nil
	}
	routines, err := records(ctx, e.db, "SELECT ROUTINE_NAME name FROM information_schema.ROUTINES WHERE ROUTINE_TYPE='FUNCTION' AND ROUTINE_SCHEMA<>'sys'")
	if err != nil {
		return err
	}
	text := " " + strings.ReplaceAll(strings.Join(e.filterTokens(), " "), "`", "")
	for _, r := range routines {
		if strings.Contains(text, " "+strings.ToLower(r["name"])+" (") {
			return mismatchf("where calls the stored function %s, whose result may change without a change to the row", r["name"])
		}
	}
	return e.ask(ctx, nil, nil)
}

func (e *evaluator) evaluate(ctx context.Context, rows []rowImages) (answers, error) {
	if e.isIdle() {
		return nil, nil
	}
	all := make(answers, 2*len(rows))
	known := map[string]*answer{} // by the literals, which are often the same: a filter reads few columns
	var literals, union []byte
	var waiting []*answer
	for i := range all {
		values := [...]image{rows[i/2].before, rows[i/2].after}[i%2]
		if values == nil {
			continue
		}
		var err error
		if literals, err = e.appendLiterals(literals[:0], values); err != nil {
			return nil, err
		}
		if all[i] = known[string(literals)]; all[i] != nil {
			continue
		}
		if len(waiting) == imagesPerQuery || len(waiting) > 0 && len(union)+len(literals) > queryBytes {
			if err := e.ask(ctx, union, waiting); err != nil {
				return nil, err
			}
			union, waiting = union[:0], waiting[:0]
		}
		union = fmt.Appendf(union, " UNION ALL SELECT %d%s", len(waiting), literals)
		all[i] = &answer{}
		known[string(literals)], waiting = all[i], append(waiting, all[i])
	}
	if len(waiting) == 0 {
		return all, nil
	}
	return all, e.ask(ctx, union, waiting)
}

// ask fills in the answers for the rows of a union.
func (e *evaluator) ask(ctx context.Context, union []byte, waiting []*answer) error {
	query := e.head + string(union) + ") " + e.table + " WHERE crossfade_image>=0"
	if len(union) > queryBytes {
		limit, err := firstRecord(ctx, e.db, "SELECT @@max_allowed_packet bytes")
		if err != nil {
			return err
		}
		if int64(len(query)) >= limit.number("bytes") {
			return mismatchf("a changed row is too large for the server to filter or convert; raise max_allowed_packet above %d", len(query))
		}
	}
	answered := 0
	err := each(ctx, e.db, query, func(cells []cell) bool {
		n, _ := strconv.Atoi(string(cells[0].value))
		waiting[n].excluded = cells[1].null
		for _, c := range cells[2:] {
			waiting[n].converted = append(waiting[n].converted, cell{bytes.Clone(c.value), c.null})
		}
		answered++
		return true
	})
	switch {
	case isAboutQuery(err):
		return mismatchf("the server cannot filter or convert the values that the binary log holds: %v", err)
	case err == nil && answered != len(waiting):
		return fmt.Errorf("the server evaluated %d of %d row images", answered, len(waiting))
	}
	return err
}

// isAboutQuery reports whether the server would refuse a query again.
func isAboutQuery(err error) bool {
	failure, ok := errors.AsType[*mysqldriver.MySQLError](err)
	if !ok {
		return false
	}
	const (
		tooManyUserConnections, userLimitReached, tooManyStatements = 1203, 1226, 1461
		wrongArguments, collations2, collations3, collationsN       = 1210, 1267, 1270, 1271
		noFullTextIndex, noFullTextEngine                           = 1191, 1214
		invalidString, stackOverrun, wrongDataType                  = 1300, 1436, 4079
	)
	if class := string(failure.SQLState[:2]); class == "22" || class == "42" { // bad data, or a bad statement
		return !mysql.IsError(err, tooManyUserConnections, userLimitReached, tooManyStatements)
	}
	return mysql.IsError(err, wrongArguments, collations2, collations3, collationsN, noFullTextIndex, noFullTextEngine, invalidString, stackOverrun, wrongDataType)
}

func (e *evaluator) appendLiterals(b []byte, values image) ([]byte, error) {
	for _, c := range e.inputs {
		literal, err := c.literal(values[c.place])
		if err != nil {
			return b, err
		}
		if e.readsUnixTime && c.kind == kindTimestamp && strings.HasPrefix(literal, "'0000") {
			return b, mismatchf("where cannot be evaluated for a row whose column %s holds the zero time", c.Name)
		}
		b = append(append(b, ','), c.typed(literal)...)
	}
	return b, nil
}

func (c *logColumn) literal(v logValue) (string, error) {
	switch {
	case v.null:
		return "NULL", nil
	case c.dataType == "json":
		document, err := parseLogJSON(v)
		if err != nil {
			return "", err
		}
		expression, err := document.appendSQL(nil)
		return string(expression), err
	case c.kind == kindFloat || c.kind == kindDouble:
		return strconv.FormatFloat(logFloat(v.data), 'e', -1, 64), nil
	case c.kind == kindBinary || c.kind == kindOpaque:
		stored, err := c.appendStored(nil, v)
		return hexLiteral(string(stored)), err
	case c.kind == kindText || c.kind == kindJSON:
		stored, err := c.appendStored(nil, v)
		return "_" + c.charset + " " + hexLiteral(string(stored)), err
	}
	text, err := c.appendSelected(nil, v)
	switch {
	case c.kind == kindChoice:
		return textLiteral(string(text)), err
	case c.kind.isNumber():
		return string(text), err
	case c.kind.isDate() && overflowsMonth(string(text)):
		return "", mismatchf("where cannot be evaluated for a row whose column %s holds a day that its month does not have", c.Name)
	}
	return "'" + string(text) + "'", err
}

// typed gives a literal the column's type, or the nearest that an expression can have.
func (c *logColumn) typed(literal string) string {
	cast := func(sqlType string, args ...any) string {
		return "CAST(" + literal + " AS " + fmt.Sprintf(sqlType, args...) + ")"
	}
	switch {
	case c.kind == kindInteger && c.unsigned:
		return cast("UNSIGNED")
	case c.kind == kindInteger:
		return cast("SIGNED")
	case c.kind == kindDecimal:
		return cast("DECIMAL(%d,%d)", c.declared.Digits, c.decimals)
	case c.kind.isNumber():
		return literal + "*1e0"
	case c.kind == kindDateTime || c.kind == kindTimestamp:
		return cast("DATETIME(%d)", c.decimals)
	case c.kind == kindDuration:
		return cast("TIME(%d)", c.decimals)
	case c.kind == kindDate || c.kind == kindOpaque || c.dataType == "json":
		return cast("%s", c.dataType)
	case c.charset == "" || c.charset == "binary":
		return cast("BINARY")
	}
	return "CONVERT(" + literal + " USING " + c.charset + ") COLLATE " + mysql.QuoteName(c.Collation)
}
