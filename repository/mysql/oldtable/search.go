package oldtable

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
)

// value is a wanted text, or only its start.
type value struct {
	text string
	cut  bool
}

// lookupValue undoes what it can of driver.Lookup, which replaces the end of a long value with a hash.
func lookupValue(text string) value {
	if len(text) < driver.MaxIndexValueBytes {
		return value{text: text}
	}
	return value{text[:driver.MaxIndexValueBytes-2*sha256.Size], true}
}

func (v value) fits(text string) bool {
	return text == v.text || v.cut && strings.HasPrefix(text, v.text)
}

// search is a condition that all wanted rows meet, and maybe others.
type search struct {
	condition string
	column    *column // the one column that the condition fixes, if it does
}

func (c *column) search(wanted value) search {
	switch {
	case c.kind == kindJSON:
		return search{condition: c.documentHas(nil, wanted)}
	case wanted.cut:
		return search{condition: c.startsWith(wanted.text)}
	}
	return search{c.equals(wanted.text), c}
}

func (s search) or(other search) search {
	switch {
	case other.condition == never:
		return s
	case s.condition == never:
		return other
	}
	return search{condition: anyOf(s.condition, other.condition)}
}

// searchField mirrors Event.Field.
func (l *layout) searchField(field string, wanted value) search {
	found := search{condition: never}
	absent := always // holds where no attribute has the field's name
	for _, a := range l.attributes {
		if a.name == field {
			found = found.or(a.search(wanted))
			absent = never
			if a.Nullable {
				absent = a.sql + " IS NULL"
			}
		} else if path, inside := strings.CutPrefix(field, a.name+"."); inside && a.kind == kindJSON {
			found = found.or(search{condition: a.documentHas(strings.Split(path, "."), wanted)})
		}
	}
	own := search{condition: never}
	switch field {
	case "id":
		own = l.searchID(wanted)
	case "user_id":
		own = l.user.search(wanted)
	case "type":
		own = l.searchType(wanted)
	}
	own.condition = allOf(own.condition, absent)
	return found.or(own)
}

func (l *layout) searchType(wanted value) search {
	switch {
	case l.eventType != nil && wanted.fits(events.DefaultType):
		return l.eventType.search(wanted).or(search{condition: l.eventType.isEmpty()})
	case l.eventType != nil:
		return l.eventType.search(wanted)
	case wanted.fits(l.typeValue):
		return search{condition: always}
	}
	return search{condition: never}
}

func (l *layout) searchID(wanted value) search {
	derived := search{condition: l.keyOfID(wanted)}
	if l.id == nil {
		return derived
	}
	return l.id.search(wanted).or(derived)
}

func (c *column) isEmpty() string { return anyOf(c.sql+" IS NULL", c.equals("")) }

// from names the table and the index for a search. Without that, a server may follow an index on the time alone, or
// walk down from a user's newest row to reach a late page.
func (l *layout) from(s search) string {
	best := ""
	for _, index := range l.indexes {
		if s.column == nil || index.order[0].column != s.column {
			continue
		}
		if s.column == l.time.column || len(index.order) > 1 && index.order[1].column == l.time.column {
			return l.through(index.Name)
		}
		best = cmp.Or(best, index.Name)
	}
	return l.through(best)
}

// through names the table and, unless it is empty, the index to use.
func (l *layout) through(index string) string {
	if index == "" {
		return " FROM " + l.table
	}
	return " FROM " + l.table + " FORCE INDEX (" + mysql.QuoteName(index) + ")"
}

// The conditions below hold for every row whose value has the wanted text, and for few others.

var (
	integerForm  = regexp.MustCompile(`^(0|-?[1-9]\d{0,19})$`)
	decimalForm  = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?$`)
	dateForm     = regexp.MustCompile(`^\d{4}-(0\d|1[0-2])-([0-2]\d|3[01])( ([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?)?$`)
	durationForm = regexp.MustCompile(`^-?(\d\d|[1-7]\d\d|8[0-2]\d|83[0-8]):[0-5]\d:[0-5]\d(\.\d{1,6})?$`)
	offsetSuffix = regexp.MustCompile(`(Z|[+-]\d\d:\d\d(:\d\d)?)$`)
	plainName    = regexp.MustCompile(`^[\w.-]+$`)
)

// equals returns a condition for the rows where appendText gives text.
func (c *column) equals(text string) string {
	switch {
	case c.kind == kindBinary:
		value, err := base64.StdEncoding.DecodeString(text)
		if err != nil {
			return never
		}
		return c.bytes() + "=" + hexLiteral(string(value))
	case !utf8.ValidString(text):
		return never
	case c.kind == kindText || c.kind == kindChoice:
		// The first half can use an index. The second leaves out values that only the collation equates, such as bob for Bob.
		return allOf(c.collated("=", text), asBytes("CONVERT("+c.sql+" USING utf8mb4)")+"="+hexLiteral(text))
	case c.kind.isDate():
		text = strings.Replace(offsetSuffix.ReplaceAllString(text, ""), "T", " ", 1)
	}
	if !c.accepts(text) {
		return never
	}
	return c.compare("=", text)
}

// startsWith returns a condition for the rows where appendText starts with prefix, which may end inside a character.
func (c *column) startsWith(prefix string) string {
	pattern := strings.NewReplacer("!", "!!", "%", "!%", "_", "!_").Replace
	switch c.kind {
	case kindText, kindChoice:
		return c.collated(" LIKE ", pattern(strings.ToValidUTF8(prefix, ""))+"%")
	case kindBinary:
		value, err := base64.StdEncoding.DecodeString(prefix[:len(prefix)/4*4])
		if err != nil {
			return never
		}
		return c.bytes() + " LIKE " + hexLiteral(pattern(string(value))+"%") + " ESCAPE '!'"
	}
	return always
}

// bytes casts a geometry or the like, which the server will not compare with bytes as it is.
func (c *column) bytes() string {
	if strings.HasSuffix(c.dataType, "binary") || strings.HasSuffix(c.dataType, "blob") {
		return c.sql
	}
	return asBytes(c.sql)
}

// twoCodes lists the character sets in which several codes stand for one Unicode character.
var twoCodes = []string{"big5", "cp932", "eucjpms", "sjis", "ujis"}

// collated compares the column with text by the column's own collation, as its indexes do. A character that the column
// cannot hold becomes "?", where a plain comparison would fail.
func (c *column) collated(operator, text string) string {
	if slices.Contains(twoCodes, c.charset) && strings.ContainsFunc(text, func(r rune) bool { return r >= '~' || r == '\\' }) {
		return always
	}
	condition := c.sql + operator + "CONVERT(" + textLiteral(text) + " USING " + c.charset + ") COLLATE " + mysql.QuoteName(c.Collation)
	if operator != "=" {
		condition += " ESCAPE '!'"
	}
	return condition
}

// maxPathParts bounds the ways to read a path's dots, which double with each.
const maxPathParts = 5

// documentHas returns a condition for the rows whose JSON has the wanted scalar at a path of names.
func (c *column) documentHas(path []string, wanted value) string {
	// MariaDB matches names as they are spelled, so it cannot be asked for one that a writer may have escaped.
	if len(path) > maxPathParts || len(path) > 0 && !plainName.MatchString(strings.Join(path, ".")) {
		return c.sql + " IS NOT NULL"
	}
	var conditions []string
	if c.mariaDB {
		conditions = append(conditions, "LOCATE("+textLiteral(`\u`)+",CONVERT("+c.sql+" USING utf8mb4))")
	}
	for _, spelling := range jsonPaths(path) {
		found := "JSON_UNQUOTE(JSON_EXTRACT(" + c.sql + ",'$" + spelling + "'))"
		if wanted.cut {
			conditions = append(conditions, found+" IS NOT NULL")
			continue
		}
		conditions = append(conditions, asBytes("CONVERT("+found+" USING utf8mb4)")+"="+hexLiteral(wanted.text))
		if n, err := strconv.ParseFloat(wanted.text, 64); err == nil && decimalForm.MatchString(wanted.text) {
			conditions = append(conditions, found+"="+strconv.FormatFloat(n, 'e', -1, 64)) // 17.0 and 1.7e1 are 17
		}
	}
	return anyOf(conditions...)
}

// jsonPaths returns ."a"."b" and ."a.b" for a and b, as a member may have dots in its name.
func jsonPaths(names []string) (paths []string) {
	if len(names) == 0 {
		return []string{""}
	}
	for i := range names {
		for _, rest := range jsonPaths(names[i+1:]) {
			paths = append(paths, `."`+strings.Join(names[:i+1], ".")+`"`+rest)
		}
	}
	return paths
}
