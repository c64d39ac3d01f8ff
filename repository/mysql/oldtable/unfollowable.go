package oldtable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// These read SHOW CREATE TABLE.
var (
	tableEngine    = regexp.MustCompile(`(?m)^\).*? ENGINE=(\w+)`)
	versionedTable = regexp.MustCompile(`(?m)^\).* WITH SYSTEM VERSIONING$`)
	foreignKey     = regexp.MustCompile(`(?m)^  CONSTRAINT .* FOREIGN KEY (\(.*\)) REFERENCES .*\)((?: ON [A-Z ]+)?),?$`)
	changingAction = regexp.MustCompile(`ON (DELETE|UPDATE) (CASCADE|SET NULL|SET DEFAULT)`)
)

// loggedEngines change their rows only by statements on the table itself, which the server logs.
var loggedEngines = []string{"innodb", "myisam", "aria", "archive", "rocksdb", "tokudb"}

// whyUnfollowable returns "" if the log shows every change to the table's events.
func whyUnfollowable(ctx context.Context, l *layout, s shape) (string, error) {
	converter, err := newConverter(l, s)
	if err == nil {
		err = converter.server.try(ctx)
	}
	if mismatch, ok := errors.AsType[*Mismatch](err); ok {
		return mismatch.Reason, nil
	}
	return cmp.Or(l.unloggedEngine(), l.unloggedCascade()), err
}

func (l *layout) unloggedEngine() string {
	engine := "unknown"
	if match := tableEngine.FindStringSubmatch(l.definition); match != nil {
		engine = match[1]
	}
	if slices.Contains(loggedEngines, strings.ToLower(engine)) {
		return ""
	}
	return "its engine is " + engine + ", whose rows can change without a trace in the binary log"
}

func (l *layout) unloggedCascade() string {
	for _, key := range foreignKey.FindAllStringSubmatch(l.definition, -1) {
		columns, actions := key[1], key[2]
		changesEvents := slices.ContainsFunc(l.columns, func(c *column) bool {
			inKey := func(c *column) bool { return strings.Contains(columns, c.sql) }
			return (inKey(c) || slices.ContainsFunc(l.inputs(c), inKey)) && l.uses(c)
		})
		for _, action := range changingAction.FindAllString(actions, -1) {
			if changesEvents || action == "ON DELETE CASCADE" {
				return fmt.Sprintf("its foreign key on %s has %s, and the binary log omits the changes that this makes", columns, action)
			}
		}
	}
	return ""
}

// sessionCall finds the functions whose results depend on a session's time zone, language or first day of the week.
var sessionCall = regexp.MustCompile(`(?i)\b(from_unixtime|unix_timestamp|week|dayname|monthname|to_char)\(|\bdate_format\(.*%[abMW]`)

// whyInexact says why a column's images may not give the values that a scan gives, or returns "".
func (l *layout) whyInexact(c *column) string {
	if c.declared.Garbled {
		return fmt.Sprintf("the binary log has only numbers for the members of column %s, and the server may show some of them wrongly,"+
			" as it does emoji (by a question mark) and binary data", c.Name)
	}
	if !c.declared.Virtual {
		return ""
	}
	for _, input := range append(l.inputs(c), c) {
		expression := input.declared.Expression
		if input.kind == kindTimestamp || input.declared.Virtual && (sessionCall.MatchString(expression) || volatileCall.MatchString(expression)) {
			return fmt.Sprintf("the value of the virtual column %s depends on who reads it, or when; exclude it, or make it STORED", c.Name)
		}
	}
	return ""
}

// mayBeGarbled reports whether the members of an ENUM or SET may have been changed on their way into the catalog.
// That holds only characters of up to three bytes. MySQL 5.7 also cuts a member at a zero byte, which can show in the
// characters that the longest value has.
func mayBeGarbled(d declaration, longestValue int) bool {
	longest, together := 0, -1
	for _, member := range membersOf(d.Type) {
		characters := utf8.RuneCountInString(member)
		longest, together = max(longest, characters), together+len(",")+characters
	}
	if d.DataType == "set" {
		longest = together
	}
	fitsCatalog := slices.Contains([]string{"latin1", "utf8", "utf8mb3"}, d.Charset)
	isBinary := d.Charset == "" || d.Charset == "binary"
	hasHexMember := strings.Contains(memberForm.ReplaceAllString(d.Type, ""), "x")
	return longest != longestValue || !utf8.ValidString(d.Type) || hasHexMember ||
		!fitsCatalog && strings.Contains(d.Type, "?") || isBinary && !isASCII([]byte(d.Type))
}
