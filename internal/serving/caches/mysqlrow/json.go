package mysqlrow

import (
	"bytes"
	"database/sql"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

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
	dataType, text := strings.TrimPrefix(strings.ToLower(column.DatabaseTypeName()), "unsigned "), value.V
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
