package oldtable

import (
	"context"
	"database/sql"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Values go into statements as hexadecimal or as checked numbers and dates, never as parameters: a server converts a
// parameter to a type of its own choosing, which can lose digits, fail on a character, or rule out an index.

const (
	always = "TRUE"
	never  = "FALSE"
)

func allOf(conditions ...string) string { return combine(conditions, " AND ", always, never) }
func anyOf(conditions ...string) string { return combine(conditions, " OR ", never, always) }

func combine(conditions []string, operator, neutral, decisive string) string {
	if slices.Contains(conditions, decisive) {
		return decisive
	}
	conditions = slices.DeleteFunc(slices.Clone(conditions), func(c string) bool { return c == neutral })
	if len(conditions) == 0 {
		return neutral
	}
	return "(" + strings.Join(conditions, operator) + ")"
}

func hexLiteral(value string) string { return "X'" + hex.EncodeToString([]byte(value)) + "'" }
func textLiteral(text string) string { return "_utf8mb4 " + hexLiteral(text) }

// The server's error numbers.
const (
	errUnknownColumn = 1054
	errSyntax        = 1064
	errTableDenied   = 1142
	errNoSuchTable   = 1146
	errNeedsGrant    = 1227
)

// cell is one value of a result as text or bytes. The next row reuses its memory.
type cell struct {
	value []byte
	null  bool
}

func (c *cell) Scan(value any) error {
	c.value, c.null = c.value[:0], value == nil
	switch value := value.(type) {
	case nil:
	case []byte:
		c.value = append(c.value, value...)
	case int64:
		c.value = strconv.AppendInt(c.value, value, 10)
	case float32:
		c.value = jsontext.AppendFloat(c.value, float64(value), 32)
	case float64:
		c.value = jsontext.AppendFloat(c.value, value, 64)
	default:
		return fmt.Errorf("the driver returned an unexpected %T", value)
	}
	return nil
}

// querier is a pool or one of its connections.
type querier interface {
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// each calls visit for the rows of a query until it returns false.
func each(ctx context.Context, db querier, query string, visit func([]cell) bool) error {
	// Only a prepared statement is answered in the binary protocol. The text protocol cuts a FLOAT to six digits.
	statement, err := db.PrepareContext(ctx, query)
	if err != nil {
		return err
	}
	defer statement.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rows, err := statement.QueryContext(ctx)
	if err != nil {
		return err
	}
	defer rows.Close()
	defer cancel() // runs before Close, which would otherwise read all the remaining rows
	return eachRow(rows, func(_ []string, cells []cell) bool { return visit(cells) })
}

// eachRow scans every column into a T, and calls visit with the columns' names until it returns false.
func eachRow[T any](rows *sql.Rows, visit func(names []string, values []T) bool) error {
	names, err := rows.Columns()
	if err != nil {
		return err
	}
	values, targets := make([]T, len(names)), make([]any, len(names))
	for i := range values {
		targets[i] = &values[i]
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil || !visit(names, values) {
			return err
		}
	}
	return rows.Err()
}

// record is a row of a small result, by its columns' names in lower case. NULL is empty.
type record map[string]string

func (r record) number(name string) int64 {
	n, _ := strconv.ParseInt(r[name], 10, 64)
	return n
}

// records is for what the server says about itself, where the columns differ from one version to the next.
func records(ctx context.Context, db querier, query string) (all []record, err error) {
	rows, err := db.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	err = eachRow(rows, func(names []string, values []sql.NullString) bool {
		r := record{}
		for i, name := range names {
			r[strings.ToLower(name)] = values[i].String
		}
		all = append(all, r)
		return true
	})
	return all, err
}

// firstRecord returns nil if the result is empty.
func firstRecord(ctx context.Context, db querier, query string) (record, error) {
	all, err := records(ctx, db, query)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	return all[0], nil
}
