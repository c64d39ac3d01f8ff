package oldtable

import (
	"context"
	"encoding/base64"
	"regexp"
	"strconv"
	"strings"
)

// plainText means the same between quotes under every sql_mode and in every character set of a client.
var plainText = regexp.MustCompile(`^[A-Za-z0-9_.@+:/=-]+$`)

// Deletion returns a statement with which the table's owner can delete a user's rows, and counts those rows.
// It includes rows that cannot be events, and leaves out those that the mapping's where does.
func (t *Table) Deletion(ctx context.Context, userID string) (statement string, rows int64, err error) {
	rows, err = use(ctx, t, t.primary, func(l *layout) (count int64, err error) {
		found := l.user.search(value{text: userID})
		if l.user.kind == kindJSON || l.user.kind == kindOpaque { // a search may also find other users' rows there
			text := l.user.sql
			if l.user.kind == kindJSON {
				text = "JSON_UNQUOTE(" + text + ")"
			}
			found.condition = allOf(found.condition, asBytes("CONVERT("+text+" USING utf8mb4)")+"="+hexLiteral(userID))
		}
		if found.condition == never || !l.user.spells(userID) {
			return 0, nil
		}
		if plainText.MatchString(userID) { // so that the owner can read it
			found.condition = strings.ReplaceAll(found.condition, hexLiteral(userID), "'"+userID+"'")
		}
		where := " WHERE " + allOf(found.condition, l.filter)
		statement = "DELETE FROM " + l.table + where + ";"
		err = each(ctx, l.db, "SELECT COUNT(*)"+l.from(found)+where, func(cells []cell) bool {
			count, _ = strconv.ParseInt(string(cells[0].value), 10, 64)
			return true
		})
		return count, err
	})
	return statement, rows, err
}

// spells reports whether the column's values read as this very text. A search for 7.0 also finds the user 7.
func (c *column) spells(text string) bool {
	value := []byte(text)
	if c.kind == kindBinary {
		value, _ = base64.StdEncoding.DecodeString(text) // what is left of bad text reads differently
	} else if !c.kind.isNumber() {
		return true
	}
	return string(c.appendText(nil, value)) == text
}
