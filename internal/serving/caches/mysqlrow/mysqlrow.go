// Package mysqlrow loads a cache's values from a MySQL or MariaDB query: one row for a key, as a JSON object.
package mysqlrow

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"
	mysqldriver "github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/cache"
	"github.com/crossfade/crossfade/repository/mysql"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// ErrUnfit marks an answer that cannot be a value. Such an error does not name the server.
var ErrUnfit = errors.New("the query's answer cannot be cached")

// The server's error numbers.
const (
	errMixedCollations = 1267
	errTruncatedValue  = 1292
	errCannotConvert   = 3988
)

// Source is a pool of up to 16 connections to one server, which only loads use.
type Source struct {
	name string
	db   *sql.DB

	cutsSilently atomic.Pointer[bool] // nil until the server has been asked
}

// Open checks the server's DSN. It connects on first use.
func Open(server mysql.Server) (*Source, error) {
	config, err := server.Config()
	if err != nil {
		return nil, err
	}
	config.ParseTime = false      // which would move impossible dates
	config.RejectReadOnly = false // which would take the refusal of a write for a failover
	if err := config.Apply(mysqldriver.TinyInt1IsBool(false)); err != nil {
		return nil, err
	}
	db, err := mysql.OpenPool(config)
	if err != nil {
		return nil, err
	}
	return &Source{name: server.Name, db: db}, nil
}

// Close drops the connections.
func (s *Source) Close() error { return s.db.Close() }

// Loader returns a loader that runs the query in a read-only transaction, with the key bound to its one "?".
func (s *Source) Loader(query string) (cache.Loader, error) {
	if err := Check(query); err != nil {
		return nil, fmt.Errorf("the query %w", err)
	}
	return func(ctx context.Context, key string) ([]byte, bool, error) {
		row, err := s.load(ctx, query, key)
		if errors.Is(err, ErrUnfit) {
			return nil, false, err
		} else if err != nil && !isBeyondCharset(err) {
			return nil, false, fmt.Errorf("mysql server %s: %w", s.name, err)
		}
		return row, row != nil, nil
	}, nil
}

// isBeyondCharset reports whether the key has a character that its column cannot hold. MariaDB reports this as a mix
// of collations, in which the key's is called coercible.
func isBeyondCharset(err error) bool {
	return mysql.IsError(err, errCannotConvert) || mysql.IsError(err, errMixedCollations) && strings.Contains(err.Error(), "COERCIBLE")
}

func (s *Source) load(ctx context.Context, query, key string) ([]byte, error) {
	tx, err := s.db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Rollback() }()
	query, args, err := s.bind(ctx, tx, query, key)
	if err != nil {
		return nil, err
	}
	// The text protocol, which a query without arguments would get, cuts a FLOAT to six digits.
	statement, err := tx.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer statement.Close()
	row, err := onlyRow(ctx, statement, args)
	if row == nil || err != nil {
		return nil, err
	}
	if mangled, err := wasMangled(ctx, tx, key); mangled || err != nil {
		return nil, err
	}
	return row, nil
}

// onlyRow returns nil if there is none.
func onlyRow(ctx context.Context, statement *sql.Stmt, args []any) (row []byte, err error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	rows, err := statement.QueryContext(ctx, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		if row != nil {
			hangUp() // or closing the rows would read all the rest
			return nil, fmt.Errorf("%w: it has several rows, so add LIMIT 1, or gather them with JSON_ARRAYAGG", ErrUnfit)
		}
		if row, err = rowJSON(rows); err != nil {
			return nil, err
		}
	}
	if err := rows.Err(); err != nil {
		return nil, err
	}
	return row, nil
}

// wasMangled reports whether the server cut the key to make a number or a date of it, as it makes 17 of "17abc".
func wasMangled(ctx context.Context, tx *sql.Tx, key string) (mangled bool, err error) {
	warnings, err := tx.QueryContext(ctx, "SHOW WARNINGS")
	if err != nil {
		return false, err
	}
	defer warnings.Close()
	for warnings.Next() {
		var level, message string
		var number int
		if err := warnings.Scan(&level, &number, &message); err != nil {
			return false, err
		}
		mangled = mangled || number == errTruncatedValue && strings.Contains(message, "'"+quotedStart(key))
	}
	return mangled, warnings.Err()
}

// quotedStart returns as much of a key as a warning is sure to repeat: it cuts long values, and escapes odd bytes.
func quotedStart(key string) string {
	const most = 32
	for i := range len(key) {
		if i == most || key[i] < ' ' || key[i] > '~' {
			return key[:i]
		}
	}
	return key + "'"
}

const tooSlow = "MySQL did not answer in time"

// Cause describes a loader's failure in words that are safe to show: they quote neither the server nor the query.
func Cause(err error) string {
	refusal, refused := errors.AsType[*mysqldriver.MySQLError](err)
	if errors.Is(err, context.DeadlineExceeded) {
		return tooSlow
	} else if !refused {
		return "MySQL cannot be reached"
	}
	switch refusal.Number {
	case 1064:
		return "load.query has a syntax error"
	case 1049, 1054, 1146, 1305:
		return "a database, table, column or function that it names does not exist"
	case 1044, 1045, 1142, 1143, 1370:
		return "MySQL denies the account access"
	case 1792:
		return "load.query tries to write"
	case 1040, 1203, 1226:
		return "MySQL has too many connections"
	case 1969, 3024:
		return tooSlow
	default:
		return fmt.Sprint("MySQL refused it with error ", refusal.Number)
	}
}

// rowJSON returns the current row as an object, with the columns in their order.
func rowJSON(rows *sql.Rows) ([]byte, error) {
	columns, err := rows.ColumnTypes()
	if err != nil {
		return nil, err
	}
	values, targets := make([]sql.Null[[]byte], len(columns)), make([]any, len(columns))
	for i := range values {
		targets[i] = &values[i]
	}
	if err := rows.Scan(targets...); err != nil {
		return nil, err
	}
	b := []byte{'{'}
	for i, column := range columns {
		if slices.ContainsFunc(columns[:i], func(earlier *sql.ColumnType) bool { return earlier.Name() == column.Name() }) {
			return nil, fmt.Errorf("%w: two columns are called %q, so rename one with AS", ErrUnfit, column.Name())
		}
		if b, err = jsontext.AppendQuote(b, column.Name()); err == nil {
			b, err = appendValue(append(b, ':'), column, values[i])
		}
		if err != nil {
			return nil, fmt.Errorf("%w: column %q: %w", ErrUnfit, column.Name(), err)
		}
		b = append(b, ',')
	}
	b[len(b)-1] = '}'
	return b, nil
}

func appendValue(b []byte, column *sql.ColumnType, value sql.Null[[]byte]) ([]byte, error) {
	dataType := strings.TrimPrefix(strings.ToLower(column.DatabaseTypeName()), "unsigned ")
	text := value.V
	switch {
	case !value.Valid:
		return append(b, "null"...), nil
	case dataType == "json":
		document := jsontext.Value(text)
		err := document.Compact()
		return append(b, document...), err
	case dataType == "bit":
		text = new(big.Int).SetBytes(text).Append(nil, 10)
	case dataType == "decimal": // which ZEROFILL pads
		text = bytes.TrimLeft(text, "0")
		if len(text) == 0 || text[0] == '.' {
			text = append([]byte{'0'}, text...)
		}
	}
	return oldtable.AppendJSON(b, dataType, text)
}
