package oldtable

import (
	"fmt"
	"strconv"

	logtypes "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/crossfade/crossfade/repository/mysql"
)

// literal spells an image's value in SQL.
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

// appendSQL adds an expression that builds the document. Parsing its text would lose the types of dates and decimals,
// and can round a double wrongly.
func (d *document) appendSQL(b []byte) (_ []byte, err error) {
	text := func() string { return string(d.appendText(nil, jsonStyle{})) }
	switch d.tag {
	case replication.JSONB_SMALL_OBJECT:
		b = append(b, "JSON_OBJECT("...)
	case replication.JSONB_SMALL_ARRAY:
		b = append(b, "JSON_ARRAY("...)
	case replication.JSONB_DOUBLE:
		return append(strconv.AppendFloat(append(b, "CAST("...), logFloat(d.data), 'e', -1, 64), " AS JSON)"...), nil
	case replication.JSONB_UINT16, replication.JSONB_UINT32, replication.JSONB_UINT64:
		return append(b, "CAST(CAST("+text()+" AS UNSIGNED) AS JSON)"...), nil
	case replication.JSONB_OPAQUE:
		var sqlType string
		switch d.sqlType {
		case logtypes.MYSQL_TYPE_NEWDECIMAL:
			sqlType = fmt.Sprintf("DECIMAL(65,%d)", d.data[1])
		case logtypes.MYSQL_TYPE_DATE:
			sqlType = "DATE"
		case logtypes.MYSQL_TYPE_DATETIME, logtypes.MYSQL_TYPE_TIMESTAMP: // they compare alike
			sqlType = "DATETIME(6)"
		case logtypes.MYSQL_TYPE_TIME:
			sqlType = "TIME(6)"
		default:
			return b, mismatchf("where cannot be evaluated for a JSON document that holds binary data")
		}
		return append(b, "CAST(CAST("+text()+" AS "+sqlType+") AS JSON)"...), nil
	default:
		return append(b, "CAST("+textLiteral(text())+" AS JSON)"...), nil
	}
	for i, member := range d.members {
		if i > 0 {
			b = append(b, ',')
		}
		if d.tag == replication.JSONB_SMALL_OBJECT {
			b = append(b, textLiteral(string(member.key))+","...)
		}
		if b, err = member.appendSQL(b); err != nil {
			return b, err
		}
	}
	return append(b, ')'), nil
}
