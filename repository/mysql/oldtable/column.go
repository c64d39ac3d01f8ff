package oldtable

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/mysql"
)

// kind groups the column types that are read and compared alike.
type kind int

const (
	kindBinary kind = iota // also geometry, vectors and whatever else has no text
	kindText
	kindChoice // ENUM and SET, which read as text and sort as numbers
	kindOpaque // MariaDB's UUID, INET4 and INET6, which read as text but have no character set
	kindJSON
	kindInteger
	kindDecimal
	kindFloat
	kindDouble
	kindDate
	kindDateTime
	kindTimestamp
	kindDuration // TIME
)

var kinds = map[string]kind{
	"char": kindText, "varchar": kindText, "tinytext": kindText, "text": kindText, "mediumtext": kindText, "longtext": kindText,
	"enum": kindChoice, "set": kindChoice, "uuid": kindOpaque, "inet4": kindOpaque, "inet6": kindOpaque, "json": kindJSON,
	"tinyint": kindInteger, "smallint": kindInteger, "mediumint": kindInteger, "int": kindInteger, "bigint": kindInteger,
	"bit": kindInteger, "year": kindInteger, "decimal": kindDecimal, "float": kindFloat, "double": kindDouble,
	"date": kindDate, "datetime": kindDateTime, "timestamp": kindTimestamp, "time": kindDuration,
}

func (k kind) isNumber() bool { return kindInteger <= k && k <= kindDouble }
func (k kind) isDate() bool   { return kindDate <= k && k <= kindTimestamp }

// column knows how to select, convert and search one column.
type column struct {
	Column
	declared declaration
	sql      string // the quoted name
	dataType string // without its length or members
	kind     kind
	charset  string
	decimals int // of a second, or of a DECIMAL
	zone     *time.Location
	mariaDB  bool
}

// declaration is what the server says of a column. It is stored as a part of a Definition.
type declaration struct {
	Name          string `json:"name"`
	Type          string `json:"type"`
	DataType      string `json:"data_type"`
	Charset       string `json:"charset,omitempty"`
	Collation     string `json:"collation,omitempty"`
	Bytes         int64  `json:"bytes,omitempty"`    // the most that a string takes
	Digits        int    `json:"digits,omitempty"`   // of a DECIMAL, or the bits of a BIT
	Decimals      int    `json:"decimals,omitempty"` // of a DECIMAL, or of a second
	JSON          bool   `json:"json,omitempty"`     // MariaDB's JSON, which is a LONGTEXT with a check
	Nullable      bool   `json:"nullable,omitempty"`
	HasDefault    bool   `json:"has_default,omitempty"` // other than NULL
	AutoIncrement bool   `json:"auto_increment,omitempty"`
	Expression    string `json:"expression,omitempty"` // of a generated column
	Virtual       bool   `json:"virtual,omitempty"`
	// Garbled is set if Type may not spell the members of an ENUM or SET as the rows do.
	Garbled bool `json:"garbled,omitempty"`
}

var memberForm = regexp.MustCompile(`'(?:[^']|'')*'`)

// declare takes a row of information_schema.COLUMNS, with has_default added.
func (s *structure) declare(r record) declaration {
	d := declaration{
		Name: r["column_name"], Type: r["column_type"], DataType: r["data_type"],
		Charset: r["character_set_name"], Collation: r["collation_name"],
		Bytes: r.number("character_octet_length"), Decimals: int(r.number("datetime_precision")),
		Nullable: r["is_nullable"] == "YES", AutoIncrement: strings.Contains(r["extra"], "auto_increment"),
		HasDefault: r["has_default"] == "1" && (!s.mariaDB || r["column_default"] != "NULL"),
		Expression: r["generation_expression"], Virtual: strings.Contains(r["extra"], "VIRTUAL"),
	}
	switch d.DataType {
	case "decimal", "bit":
		d.Digits, d.Decimals = int(r.number("numeric_precision")), int(r.number("numeric_scale"))
	case "longtext":
		d.JSON = strings.Contains(s.definition, "CHECK (json_valid("+mysql.QuoteName(d.Name)+"))")
	case "enum", "set":
		d.Garbled = mayBeGarbled(d, int(r.number("character_maximum_length")))
	}
	return d
}

func (s *structure) newColumn(d declaration, zone *time.Location) *column {
	c := &column{
		Column:   Column{Name: d.Name, Type: d.Type, Collation: d.Collation, Nullable: d.Nullable, AutoIncrement: d.AutoIncrement},
		declared: d, sql: mysql.QuoteName(d.Name), dataType: d.DataType, kind: kinds[d.DataType],
		charset: d.Charset, decimals: d.Decimals, zone: zone, mariaDB: s.mariaDB,
	}
	if d.JSON {
		c.kind = kindJSON
	}
	if c.kind == kindTimestamp {
		c.zone = time.UTC
	}
	return c
}

// selection is the expression that reads the column's value.
func (c *column) selection() string {
	value := c.sql
	switch {
	case c.dataType == "bit" || c.dataType == "year":
		return "CAST(" + value + " AS UNSIGNED)"
	case c.dataType == "tinyint" || c.kind == kindDecimal:
		return value + "+0" // or the driver makes a boolean of 127, and ZEROFILL pads a decimal
	case c.kind.isDate() || c.kind == kindDuration:
		return "CAST(" + value + " AS CHAR)" // or parseTime moves impossible dates
	case c.mayBeHuge():
		value = fmt.Sprintf("LEFT(%s,%d)", value, events.MaxRecordBytes+1) // enough to see that it is too long
	}
	if c.charset == "" || c.charset == "binary" || c.charset == "latin1" || strings.HasPrefix(c.charset, "utf") {
		return value
	}
	// The server silently turns a byte that means nothing in the character set into "?", or the whole value into NULL.
	// Make that invalid UTF-8 instead.
	converted := "CONVERT(" + value + " USING utf8mb4)"
	return fmt.Sprintf("IF(NOT (CHAR_LENGTH(%[1]s)<=>CHAR_LENGTH(%[2]s)) OR LOCATE('?',%[1]s) AND %[3]s<>%[4]s,X'ff',%[5]s)",
		converted, value, asBytes("CONVERT("+converted+" USING "+c.charset+")"), asBytes(value), asBytes(converted))
}

func (c *column) mayBeHuge() bool {
	return c.kind == kindJSON || strings.HasPrefix(c.dataType, "long") || c.dataType == "mediumtext" || c.dataType == "mediumblob"
}

func asBytes(expression string) string { return "CAST(" + expression + " AS BINARY)" }

var errBadText = errors.New("it holds bytes that are not valid in its character set")

// appendJSON adds a value, which is not NULL, in the canonical form of events.Attributes.
func (c *column) appendJSON(b, value []byte) ([]byte, error) {
	switch {
	case len(value) > events.MaxRecordBytes:
		return b, fmt.Errorf("it takes over %d bytes, and all attributes together may take %d", events.MaxRecordBytes, events.MaxAttributeBytes)
	case c.mariaDB && c.kind.isNumber() && string(value) == "-0": // it logs the sign of a zero, but a query may not show it
		return append(b, '0'), nil
	case c.kind.isNumber():
		return append(b, value...), nil
	case c.kind == kindJSON:
		return appendDocument(b, value)
	case c.kind == kindBinary || c.kind.isDate():
		return append(c.appendText(append(b, '"'), value), '"'), nil
	}
	b, err := jsontext.AppendQuote(b, value)
	if err != nil {
		return b, errBadText
	}
	return b, nil
}

func appendDocument(b, document []byte) ([]byte, error) {
	// Wrapped in an object, the document has the depth that it will have among the attributes.
	const open = `{"":`
	wrapped, err := events.ParseAttributes(append(append([]byte(open), document...), '}'))
	if err != nil {
		return b, err
	}
	if !jsontext.Value(document).IsValid() { // it may have been several members
		return b, errors.New("it holds invalid JSON")
	}
	text := wrapped.JSON()
	return append(b, text[len(open):len(text)-1]...), nil
}

// appendText adds a value's text for ids and lookups. It equals what Event.Field returns for the value's JSON.
// The column is not JSON.
func (c *column) appendText(b, value []byte) []byte {
	switch {
	case c.kind == kindBinary:
		return base64.StdEncoding.AppendEncode(b, value)
	case c.kind == kindDateTime || c.kind == kindTimestamp:
		return appendISO(b, value, c.zone)
	case c.kind == kindDecimal && bytes.IndexByte(value, '.') >= 0:
		return append(b, bytes.TrimSuffix(bytes.TrimRight(value, "0"), []byte("."))...)
	case c.kind == kindFloat || c.kind == kindDouble:
		if n, _ := strconv.ParseFloat(string(value), 64); n != 0 {
			return strconv.AppendFloat(b, n, 'f', -1, 64)
		}
		return append(b, '0')
	}
	return append(b, value...)
}

// isIntact reports whether appendText gives UTF-8.
func (c *column) isIntact(value []byte) bool { return c.kind == kindBinary || utf8.Valid(value) }

// AppendJSON adds a value, which is not NULL, as it would stand among an event's attributes. The value is spelled as
// the server spells it, and dataType is its type in lower case, without a length. Times are taken to be in UTC.
func AppendJSON(b []byte, dataType string, value []byte) ([]byte, error) {
	c := column{kind: kinds[dataType], zone: time.UTC}
	return c.appendJSON(b, value)
}
