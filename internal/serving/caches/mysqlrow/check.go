package mysqlrow

import (
	"errors"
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
