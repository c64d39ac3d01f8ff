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
	selection string // the query, up to the derived table
	nulls     string // its first row, which names the columns
	// apart gives each image a derived table of its own. In a UNION, MySQL 5.7 passes JSON through text and loses its types.
	apart bool
	// readsUnixTime is set if the filter calls UNIX_TIMESTAMP, which tells a zero TIMESTAMP from a zero literal.
	readsUnixTime bool
}

type evaluatorInput struct {
	*logColumn
	place int // in an image
	// yields makes the value's collation give way to another's as a column's does. One that COLLATE has set never does.
	yields bool
}

// expression gives a literal all that matters of the column.
func (c evaluatorInput) expression(literal string) string {
	if c.yields { // only an assignment keeps a collation and lowers its rank
		return fmt.Sprintf("(@crossfade_%d:=%s)", c.place, c.typed(literal))
	}
	return c.typed(literal)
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
	first := []string{"-1 crossfade_image"}
	filtered := l.filterColumns()
	for i, c := range columns {
		converts := c.onServer && c.valueCell >= 0
		if converts {
			selections, e.converted = append(selections, c.selection()), append(e.converted, c.valueCell)
		}
		if converts || slices.Contains(filtered, c.column) {
			input := evaluatorInput{c, i, l.meetsOtherCollations(c.column)}
			e.inputs, first = append(e.inputs, input), append(first, input.expression("NULL")+" "+c.sql)
			e.apart = e.apart || c.dataType == "json"
		}
	}
	e.selection, e.nulls = selectAll(selections), selectAll(first)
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
	if slices.ContainsFunc(e.inputs, func(c evaluatorInput) bool { return c.yields }) {
		const likeAColumn = "2"
		r, err := firstRecord(ctx, e.db, "SELECT COERCIBILITY(@crossfade:='') level")
		if err != nil {
			return err
		}
		if r["level"] != likeAColumn {
			return mismatchf("on this server, where can be evaluated for a changed row only if it compares text with plain constants")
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
		if e.apart {
			union = fmt.Appendf(union, " UNION ALL %s FROM (SELECT %d crossfade_image%s) %s", e.selection, len(waiting), literals, e.table)
		} else {
			union = fmt.Appendf(union, " UNION ALL SELECT %d%s", len(waiting), literals)
		}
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
	inside, after := string(union), ""
	if e.apart {
		inside, after = after, inside
	}
	query := e.selection + " FROM (" + e.nulls + inside + ") " + e.table + " WHERE crossfade_image>=0" + after
	if len(union) > queryBytes {
		limit, err := firstRecord(ctx, e.db, "SELECT @@max_allowed_packet bytes")
		if err != nil {
			return err
		}
		if int64(len(query)) >= limit.number("bytes") {
			return mismatchf("a changed row is too large for the server to filter or convert; raise max_allowed_packet above %d", len(query))
		}
	}
	err := e.answer(ctx, query, waiting)
	refusal, isRefusal := errors.AsType[*mysqldriver.MySQLError](err)
	switch {
	case !isRefusal:
		return err
	case len(waiting) == 0 && isAboutQuery(err):
		return mismatchf("the server cannot filter or convert the values that the binary log holds: %v", err)
	case len(waiting) == 0:
		return err
	}
	// The values are to blame if the server refuses them again, though it takes the query without them.
	if err := e.ask(ctx, nil, nil); err != nil {
		return err
	}
	err = e.answer(ctx, query, waiting)
	again, isRefusal := errors.AsType[*mysqldriver.MySQLError](err)
	if !isRefusal {
		return err
	}
	// The server's own message may quote a value.
	reason := fmt.Sprintf("the server cannot filter or convert a changed row: its error is number %d", again.Number)
	if again.Number != refusal.Number {
		return errors.New(reason)
	}
	return &Mismatch{Reason: reason}
}

func (e *evaluator) answer(ctx context.Context, query string, waiting []*answer) error {
	answered := 0
	err := each(ctx, e.db, query, func(cells []cell) bool {
		n, _ := strconv.Atoi(string(cells[0].value))
		*waiting[n] = answer{excluded: cells[1].null}
		for _, c := range cells[2:] {
			waiting[n].converted = append(waiting[n].converted, cell{bytes.Clone(c.value), c.null})
		}
		answered++
		return true
	})
	if err == nil && answered != len(waiting) {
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
		b = append(append(b, ','), c.expression(literal)...)
		if e.apart {
			b = append(append(b, ' '), c.sql...)
		}
	}
	return b, nil
}
