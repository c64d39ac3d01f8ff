package mysqlrow

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	// inert matches texts, quoted names and comments, but not the comments that a server runs: /*! and /*M!.
	inert = regexp.MustCompile(`(?s)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|` + "`[^`]*`" + `|/\*\*/|/\*(?:[^!M]|M[^!]).*?\*/|(?:#|--\s)[^\n]*`)
	reads = regexp.MustCompile(`(?i)^[\s(]*(?:SELECT|WITH)\b`)
	// A read-only transaction would let INTO OUTFILE and shared locks through. After a dot, these words are names.
	writesOrLocks = regexp.MustCompile(`(?i)(?:^|[^\w$.]|\d\.)(?:INTO|UPDATE|DELETE|LOCK|FOR\s+SHARE)\b|;\s*\S|/\*`)
)

// Check says what is wrong with the form of a query, without asking a server.
func Check(query string) error {
	switch code := inert.ReplaceAllString(query, " "); {
	case !reads.MatchString(code):
		return errors.New("must be a SELECT, such as SELECT name FROM campaigns WHERE id = ?")
	case writesOrLocks.MatchString(code):
		return errors.New("must be one statement that only reads, with no INTO, UPDATE, DELETE, lock or /*! comment")
	case strings.Count(code, "?") != 1:
		return errors.New("must have exactly one ?, outside quotes, which stands for the key")
	}
	return nil
}

// bind returns the query and its arguments for a key.
//
// MySQL 5.7 truncates a parameter to a number without the warning that wasMangled looks for, but does warn about a
// literal. On that server the key therefore goes into the query's text, in hexadecimal.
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
