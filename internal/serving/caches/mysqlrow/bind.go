package mysqlrow

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
)

// bind returns the query and its arguments for a key. MySQL 5.7 cuts a parameter to a number without the warning that
// wasMangled looks for, but does warn of a literal. So there the key goes into the text, in hexadecimal.
func (s *Source) bind(ctx context.Context, tx *sql.Tx, query, key string) (string, []any, error) {
	silent := s.cutsSilently.Load()
	if silent == nil {
		silent = new(bool)
		if err := tx.QueryRowContext(ctx, "SELECT TRUE /*!80000 AND FALSE */ /*M! AND FALSE */").Scan(silent); err != nil {
			return "", nil, err
		}
		s.cutsSilently.Store(silent)
	}
	if !*silent {
		return query, []any{key}, nil
	}
	code := inert.ReplaceAllStringFunc(query, func(text string) string { return strings.Repeat(" ", len(text)) })
	at := strings.IndexByte(code, '?')
	return fmt.Sprintf("%s _utf8mb4 X'%x' %s", query[:at], key, query[at+1:]), nil, nil
}
