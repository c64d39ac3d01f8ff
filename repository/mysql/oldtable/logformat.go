package oldtable

import (
	"fmt"
	"strings"

	logtypes "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

// logFormat is how the log stores a column's values: a type and its metadata, as a table map has them.
type logFormat struct {
	code byte
	meta uint16
}

// MariaDB's types of compressed columns.
const (
	compressedBlob    = 140
	compressedVarchar = 141
)

var (
	integerBytes = map[string]int{"tinyint": 1, "smallint": 2, "mediumint": 3, "int": 4, "bigint": 8}
	// blobPrefixBytes is what the length before a value takes.
	blobPrefixBytes = map[string]uint16{
		"tinyblob": 1, "blob": 2, "mediumblob": 3, "longblob": 4, "tinytext": 1, "text": 2, "mediumtext": 3, "longtext": 4,
	}
	geometry     = logFormat{logtypes.MYSQL_TYPE_GEOMETRY, 4}
	plainFormats = map[string]logFormat{
		"tinyint": {logtypes.MYSQL_TYPE_TINY, 0}, "smallint": {logtypes.MYSQL_TYPE_SHORT, 0}, "mediumint": {logtypes.MYSQL_TYPE_INT24, 0},
		"int": {logtypes.MYSQL_TYPE_LONG, 0}, "bigint": {logtypes.MYSQL_TYPE_LONGLONG, 0},
		"float": {logtypes.MYSQL_TYPE_FLOAT, 4}, "double": {logtypes.MYSQL_TYPE_DOUBLE, 8},
		"year": {logtypes.MYSQL_TYPE_YEAR, 0}, "date": {logtypes.MYSQL_TYPE_DATE, 0},
		"json": {logtypes.MYSQL_TYPE_JSON, 4}, "vector": {logtypes.MYSQL_TYPE_VECTOR, 4},
		"uuid": fixedString(16), "inet6": fixedString(16), "inet4": fixedString(4),
		"geometry": geometry, "point": geometry, "linestring": geometry, "polygon": geometry, "multipoint": geometry,
		"multilinestring": geometry, "multipolygon": geometry, "geometrycollection": geometry, "geomcollection": geometry,
	}
	timeCodes = map[string]byte{"datetime": logtypes.MYSQL_TYPE_DATETIME2, "timestamp": logtypes.MYSQL_TYPE_TIMESTAMP2, "time": logtypes.MYSQL_TYPE_TIME2}
	// oldTimeCodes are those of tables that date from before MySQL 5.6.4. The catalog does not always show that.
	oldTimeCodes = map[string]byte{"datetime": logtypes.MYSQL_TYPE_DATETIME, "timestamp": logtypes.MYSQL_TYPE_TIMESTAMP, "time": logtypes.MYSQL_TYPE_TIME}
)

// fixedString keeps the two high bits of the length, inverted, in the byte that otherwise repeats the type.
func fixedString(bytes int64) logFormat {
	return logFormat{logtypes.MYSQL_TYPE_STRING, (uint16(logtypes.MYSQL_TYPE_STRING)^uint16(bytes&0x300)>>4)<<8 | uint16(bytes&0xff)}
}

func (c *column) isCompressed() bool { return strings.HasSuffix(c.Type, "COMPRESSED*/") }

func (c *column) isUnsigned() bool {
	return c.kind.isNumber() && (strings.Contains(c.Type, "unsigned") || c.dataType == "bit" || c.dataType == "year")
}

// logFormat reports false for a type whose format is not known.
func (c *column) logFormat() (_ logFormat, known bool) {
	d := c.declared
	switch d.DataType {
	case "decimal":
		return logFormat{logtypes.MYSQL_TYPE_NEWDECIMAL, uint16(d.Digits<<8 | d.Decimals)}, true
	case "bit":
		return logFormat{logtypes.MYSQL_TYPE_BIT, uint16(d.Digits/8<<8 | d.Digits%8)}, true
	case "datetime", "timestamp", "time":
		return logFormat{timeCodes[d.DataType], uint16(d.Decimals)}, d.Decimals == 0 || !strings.Contains(d.Type, "mariadb-5.3")
	case "char", "binary":
		return fixedString(d.Bytes), true
	case "varchar", "varbinary":
		if c.isCompressed() {
			return logFormat{compressedVarchar, uint16(d.Bytes + 1)}, true
		}
		return logFormat{logtypes.MYSQL_TYPE_VARCHAR, uint16(d.Bytes)}, true
	case "enum":
		return logFormat{logtypes.MYSQL_TYPE_STRING, uint16(logtypes.MYSQL_TYPE_ENUM)<<8 | uint16(min(1+len(membersOf(c.Type))/256, 2))}, true
	case "set":
		size := bitmapBytes(len(membersOf(c.Type)))
		if size > 4 {
			size = 8
		}
		return logFormat{logtypes.MYSQL_TYPE_STRING, uint16(logtypes.MYSQL_TYPE_SET)<<8 | uint16(size)}, true
	}
	if prefix := blobPrefixBytes[d.DataType]; prefix > 0 && c.isCompressed() {
		return logFormat{compressedBlob, prefix}, true
	} else if prefix > 0 {
		return logFormat{logtypes.MYSQL_TYPE_BLOB, prefix}, true
	}
	format, known := plainFormats[d.DataType]
	return format, known
}

// Check returns a *Mismatch if a table map shows that the table had another definition. Not every change shows in one.
func (c *Converter) Check(m *replication.TableMapEvent) error {
	other := func(format string, args ...any) error {
		return &Mismatch{Reason: "a change was logged under another definition of the table: " + fmt.Sprintf(format, args...), OtherDefinition: true}
	}
	if len(m.ColumnType) != len(c.columns) {
		return other("it had %d columns, not %d", len(m.ColumnType), len(c.columns))
	}
	c.formats = c.formats[:0]
	knowsMeta, numbers := true, 0
	for i, column := range c.columns {
		format := logFormat{m.ColumnType[i], m.ColumnMeta[i]}
		// The library does not know these types, and so misreads the metadata from there on.
		if knowsMeta = knowsMeta && format.code != compressedBlob && format.code != compressedVarchar; !knowsMeta {
			format.meta = column.format.meta
		}
		if format != column.format && (format.code != oldTimeCodes[column.dataType] || format.code == 0 || column.decimals > 0) {
			return other("column %s had another type", column.Name)
		}
		if i < len(m.ColumnName) && column.Name != "" && string(m.ColumnName[i]) != column.Name {
			return other("column %s was in the place of %s", m.ColumnName[i], column.Name)
		}
		if !c.mariaDB && numbers/8 < len(m.SignednessBitmap) && m.IsNumericColumn(i) {
			if unsigned := m.SignednessBitmap[numbers/8]<<(numbers%8)&0x80 != 0; unsigned != column.unsigned && column.dataType != "year" {
				return other("column %s had another sign", column.Name)
			}
			numbers++
		}
		c.formats = append(c.formats, format)
	}
	return nil
}

// take returns the next value, without the length that may precede it.
func (f logFormat) take(in *input) []byte {
	high, low := int(f.meta>>8), int(f.meta&0xff)
	fraction := (low + 1) / 2
	switch f.code {
	case logtypes.MYSQL_TYPE_TINY, logtypes.MYSQL_TYPE_YEAR:
		return in.take(1)
	case logtypes.MYSQL_TYPE_SHORT:
		return in.take(2)
	case logtypes.MYSQL_TYPE_INT24, logtypes.MYSQL_TYPE_DATE, logtypes.MYSQL_TYPE_TIME:
		return in.take(3)
	case logtypes.MYSQL_TYPE_LONG, logtypes.MYSQL_TYPE_FLOAT, logtypes.MYSQL_TYPE_TIMESTAMP:
		return in.take(4)
	case logtypes.MYSQL_TYPE_LONGLONG, logtypes.MYSQL_TYPE_DOUBLE, logtypes.MYSQL_TYPE_DATETIME:
		return in.take(8)
	case logtypes.MYSQL_TYPE_TIME2:
		return in.take(3 + fraction)
	case logtypes.MYSQL_TYPE_TIMESTAMP2:
		return in.take(4 + fraction)
	case logtypes.MYSQL_TYPE_DATETIME2:
		return in.take(5 + fraction)
	case logtypes.MYSQL_TYPE_NEWDECIMAL:
		return in.take(decimalBytes(high-low) + decimalBytes(low))
	case logtypes.MYSQL_TYPE_BIT:
		return in.take(high + bitmapBytes(low))
	case logtypes.MYSQL_TYPE_VARCHAR, compressedVarchar:
		return in.prefixed(1 + min(high, 1))
	case logtypes.MYSQL_TYPE_STRING:
		switch byte(high) {
		case logtypes.MYSQL_TYPE_ENUM, logtypes.MYSQL_TYPE_SET:
			return in.take(low)
		case logtypes.MYSQL_TYPE_STRING:
			return in.prefixed(1)
		}
		return in.prefixed(2)
	}
	return in.prefixed(low)
}

var errDamaged error = &Mismatch{Reason: "a row in the binary log cannot be decoded"}

// input is bytes of the log. Reading past its end gives nothing, and sets short.
type input struct {
	data  []byte
	short bool
}

func (in *input) take(n int) (taken []byte) {
	if n < 0 || n > len(in.data) {
		in.data, in.short = nil, true
		return nil
	}
	taken, in.data = in.data[:n:n], in.data[n:]
	return taken
}

func (in *input) number(bytes int) uint64 { return littleEndian(in.take(bytes)) }

func (in *input) prefixed(lengthBytes int) []byte { return in.take(int(in.number(lengthBytes))) }

// packed reads what the protocol calls a length-encoded integer.
func (in *input) packed() uint64 {
	switch first := in.number(1); first {
	case 0xfc:
		return in.number(2)
	case 0xfd:
		return in.number(3)
	case 0xfe:
		return in.number(8)
	default:
		return first
	}
}

func littleEndian(data []byte) (n uint64) {
	for i, b := range data {
		n |= uint64(b) << (8 * i)
	}
	return n
}

func bigEndian(data []byte) (n uint64) {
	for _, b := range data {
		n = n<<8 | uint64(b)
	}
	return n
}

func signedLittleEndian(data []byte) int64 {
	unused := 64 - 8*len(data)
	return int64(littleEndian(data)) << unused >> unused
}
