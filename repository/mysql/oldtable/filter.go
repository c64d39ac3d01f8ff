package oldtable

import (
	"regexp"
	"slices"
	"strings"
)

// A filter is evaluated on literals that stand for an image's values. This file finds the columns that it reads, and
// the filters for which that could give another result than a scan gets.

var sqlToken = regexp.MustCompile(`(?is)/\*.*?\*/|(?:--\s|#)[^\n]*|[bx]?'(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.|"")*"|` +
	"`(?:[^`]|``)*`" + `|[\w$\x{80}-\x{10ffff}]+|&&|\|\||\S`)

// volatileCall finds what can give another result though the row stays the same.
var volatileCall = regexp.MustCompile(`(?i)\b(now|sysdate|curdate|curtime|rand|random_bytes|uuid\w*|sys_guid|user|session_user|system_user|` +
	`connection_id|last_insert_id|row_count|found_rows|rownum|load_file|nextval|lastval|\w+_lock)\s*\(|\bunix_timestamp\s*\(\s*\)|` +
	`(^|[^\w` + "`" + `])(current_(date|time|timestamp|user|role)|localtime|localtimestamp|utc_(date|time|timestamp))\b`)

// filterTokens splits the filter into words in lower case and signs. It drops comments, and empties strings.
func (l *layout) filterTokens() (tokens []string) {
	if l.filter == always {
		return nil
	}
	for _, token := range sqlToken.FindAllString(strings.ToLower(l.filter), -1) {
		switch {
		case strings.HasPrefix(token, "/*!"), strings.HasPrefix(token, "/*m!"):
			token = "/*!"
		case strings.HasPrefix(token, "/*"), strings.HasPrefix(token, "--"), token[0] == '#':
			continue
		case token[0] == '\'', token[0] == '"':
			token = "''"
		}
		tokens = append(tokens, token)
	}
	return tokens
}

// named returns the column that a token names, or nil.
func (l *layout) named(tokens []string, i int) *column {
	name := tokens[i]
	if i+1 < len(tokens) && (tokens[i+1] == "(" || tokens[i+1] == ".") {
		return nil
	}
	if len(name) > 1 && name[0] == '`' {
		name = strings.ReplaceAll(name[1:len(name)-1], "``", "`")
	}
	return l.column(name)
}

func (l *layout) filterColumns() (columns []*column) {
	tokens := l.filterTokens()
	for i := range tokens {
		if c := l.named(tokens, i); c != nil && !slices.Contains(columns, c) {
			columns = append(columns, c)
		}
	}
	return columns
}

// checkFilter returns a *Mismatch unless the filter depends on the row alone, and treats literals as it treats the columns.
func (l *layout) checkFilter() error {
	tokens := l.filterTokens()
	readsMore := slices.ContainsFunc(tokens, func(t string) bool { return t == "select" || t == "table" || t == "@" || t == "/*!" })
	if readsMore || volatileCall.MatchString(strings.Join(tokens, " ")) {
		return mismatchf("where depends on more than the row, such as the time or another table, so events can come and go without a change to their rows")
	}
	for _, condition := range conditions(tokens) {
		for i := range condition {
			if c := l.named(condition, i); c != nil && !l.literalWillDo(c, condition) {
				return mismatchf("where uses the %s column %s in a way that only the table itself can evaluate; compare it with plain constants", c.dataType, c.Name)
			}
		}
	}
	return nil
}

// conditions splits a filter at its logical operators.
func conditions(tokens []string) (parts [][]string) {
	start, inBetween := 0, false
	for i, token := range tokens {
		switch token {
		case "between":
			inBetween = true
		case "and", "or", "xor", "&&", "||":
			if !inBetween {
				parts, start = append(parts, tokens[start:i]), i+1
			}
			inBetween = false
		}
	}
	return append(parts, tokens[start:])
}

const comparing = `[()=<>!,]|not|in|is|null|between|and`

var (
	textToken   = regexp.MustCompile(`^(` + comparing + `|''|like|regexp|rlike|find_in_set|lower|upper)$`)
	numberToken = regexp.MustCompile(`^(` + comparing + `|[-+*/%&|^~.]|\d+(e\d*)?|div|mod|abs|true|false)$`)
	bitToken    = regexp.MustCompile(numberToken.String() + `|^b'[01]+'$`)
	yearToken   = regexp.MustCompile(`^(` + comparing + `|\d{4})$`)
)

// hasOnly reports whether a condition consists of one column and of allowed tokens.
func (l *layout) hasOnly(c *column, condition []string, allowed *regexp.Regexp) bool {
	qualifies := func(i int) bool {
		return i >= 0 && i+2 < len(condition) && condition[i+1] == "." && l.named(condition, i+2) == c
	}
	for i, token := range condition {
		if l.named(condition, i) != c && !allowed.MatchString(token) && !qualifies(i) && !qualifies(i-1) {
			return false
		}
	}
	return true
}

// meetsOtherCollations reports whether the filter may compare a column's text with more than plain constants.
func (l *layout) meetsOtherCollations(c *column) bool {
	for _, condition := range conditions(l.filterTokens()) {
		for i := range condition {
			if c.Collation != "" && l.named(condition, i) == c && !l.hasOnly(c, condition, textToken) {
				return true
			}
		}
	}
	return false
}

// literalWillDo reports whether a literal can stand for a column in a condition. Some types act as text in one place
// and as a number in another, or have their own rules of comparison, and no literal does the same.
func (l *layout) literalWillDo(c *column, condition []string) bool {
	hasOnly := func(allowed *regexp.Regexp) bool { return l.hasOnly(c, condition, allowed) }
	switch {
	case c.kind == kindChoice:
		return hasOnly(textToken) && (slices.Contains(condition, "''") || slices.Contains(condition, "null"))
	case c.dataType == "year":
		return c.Type != "year(2)" && hasOnly(yearToken)
	case c.dataType == "bit":
		return hasOnly(bitToken)
	case (c.kind == kindFloat || c.kind == kindDouble) && strings.Contains(c.Type, ","): // compared only to its decimals
		return false
	case c.kind == kindFloat, c.kind.isNumber() && strings.Contains(c.Type, "zerofill"):
		return hasOnly(numberToken)
	}
	return true
}
