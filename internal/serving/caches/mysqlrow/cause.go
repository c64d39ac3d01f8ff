package mysqlrow

import (
	"context"
	"errors"
	"fmt"

	mysqldriver "github.com/go-sql-driver/mysql"
)

const tooSlow = "MySQL did not answer in time"

// Cause names the kind of a loader's failure in words that anyone may see: they quote neither the server nor the query.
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
