package oldtable

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
)

// sampler draws SQL expressions. The application's session is not strict, so the server stores the nearest value.
type sampler struct{ *rand.Rand }

func (s sampler) oneOf(choices ...string) string { return choices[s.IntN(len(choices))] }

func (s sampler) digits(most int) string {
	text := make([]byte, 1+s.IntN(most))
	for i := range text {
		text[i] = "00123456789"[s.IntN(11)]
	}
	return string(text)
}

func (s sampler) integer() string {
	power := uint64(1) << (8*(1+s.IntN(8)) - 1)
	return s.oneOf("", "", "-") + s.oneOf("0", "1", s.digits(4), s.digits(20), "17358"+s.digits(11),
		fmt.Sprint(power), fmt.Sprint(power-1), fmt.Sprint(2*power-1))
}

func (s sampler) decimal() string {
	return s.oneOf("", "-") + s.oneOf("0", s.digits(3), s.digits(12), s.digits(36)) + "." + s.oneOf("0", s.digits(3), s.digits(29))
}

func (s sampler) double() string {
	n := math.Float64frombits(s.Uint64N(0x7ff<<52) | s.Uint64N(2)<<63)
	return s.oneOf(strconv.FormatFloat(n, 'e', -1, 64), s.oneOf("", "-")+s.digits(17)+"e"+fmt.Sprint(s.IntN(50)-35),
		fmt.Sprintf("%d.%se%d", 1+s.IntN(9), s.digits(20), 13+s.IntN(5)), fmt.Sprintf("-%d.%se-%d", 1+s.IntN(9), s.digits(20), 13+s.IntN(5)),
		s.oneOf("0e0", "-0e0", "17e0", "1e15", "1e14", "1e21", "5e-324", "1.7976931348623157e308", "1735812000.1234e0", "1.1e0"))
}

func (s sampler) clock(hours int) string {
	return s.oneOf("00:00:00", fmt.Sprintf("%02d:%02d:%02d", s.IntN(hours), s.IntN(60), s.IntN(60))) + s.oneOf("", "."+s.digits(6), ".5")
}

func (s sampler) date() string {
	day := s.oneOf(fmt.Sprintf("%04d-%02d-%02d", s.IntN(10000), 1+s.IntN(12), 1+s.IntN(28)), fmt.Sprintf("%d-%02d-%02d", 1970+s.IntN(68), 1+s.IntN(12), 1+s.IntN(28)),
		s.oneOf("0000-00-00", "2025-00-15", "2025-02-31", "0001-01-01", "9999-12-31", "2025-03-30", "2025-10-26", "1970-01-01", "2038-01-19"))
	return "'" + day + " " + s.clock(24) + "'"
}

func (s sampler) timestamp() string {
	return s.oneOf(s.date(), s.date(), s.oneOf("'1970-01-01 05:30:00.5'", "'1970-01-01 05:30:01'", "'2038-01-19 08:44:07'"))
}

func (s sampler) duration() string { return "'" + s.oneOf("", "-") + s.clock(839) + "'" }

func (s sampler) bytes() string {
	data := make([]byte, s.IntN(9))
	for i := range data {
		data[i] = []byte{0, ' ', byte(s.IntN(128)), byte(s.IntN(256)), byte(0xa1 + s.IntN(94)), 0xd8}[s.IntN(6)]
	}
	return s.oneOf(hexLiteral(string(data)), hexLiteral(string(data)), hexLiteral(strings.Repeat(string(data), 50)))
}

func (s sampler) words() (text string) {
	for range s.IntN(5) {
		text += s.oneOf("a", "A", " ", "é", "€", "да", "日本", "😀", "?", "\x00", "\x1f\x7f", "\n\t", `"`, `\`, "/", "%", "~[", "\u2028", "\u0081")
	}
	return text
}

func (s sampler) text() string {
	return s.oneOf(textLiteral(s.words()), textLiteral(s.words()), textLiteral(strings.Repeat(s.words(), 40)), s.bytes(), s.oneOf(s.date(), "'a '"))
}

func (s sampler) choice() string {
	return s.oneOf(fmt.Sprint(s.IntN(12)), fmt.Sprint(s.IntN(400)), s.integer())
}

func (s sampler) address() string {
	var groups string
	for range 8 {
		groups += s.oneOf("0000", "0000", "ffff", fmt.Sprintf("%04x", s.IntN(1<<16)))
	}
	return "X'" + groups + "'"
}

func (s sampler) uuid() string {
	return fmt.Sprintf("'%08x-%04x-%04x-%04x-%s'", s.Uint32(), s.IntN(1<<16), s.IntN(1<<15), s.IntN(1<<16), s.oneOf("000000000000", "0123456789ab"))
}

func (s sampler) geometry() string {
	return s.oneOf("POINT(0,0)", "POINT("+s.decimal()+",1)", "LINESTRING(POINT(0,1),POINT(2,3))")
}

func (s sampler) member(depth int) string {
	var members []string
	switch s.IntN(2 + 2*min(depth, 1)) {
	case 0:
		return s.oneOf(s.double(), s.double(), s.integer(), "CAST("+s.integer()+" AS UNSIGNED)", s.decimal(), "TRUE", "FALSE", "NULL")
	case 1:
		return s.oneOf(textLiteral(s.words()), textLiteral(s.words()), "CAST("+s.date()+" AS "+s.oneOf("DATE", "DATETIME(6)")+")",
			"CAST("+s.duration()+" AS TIME(6))", s.oneOf(s.bytes(), "REPEAT('x',70000)", "''", "CAST(SPACE(57) AS BINARY)"))
	case 2:
		for range s.IntN(5) {
			members = append(members, s.member(depth-1))
		}
		return "JSON_ARRAY(" + strings.Join(members, ",") + ")"
	}
	for _, i := range s.Perm(5)[:s.IntN(5)] {
		members = append(members, textLiteral(strings.ReplaceAll(s.words(), "\x00", "")+fmt.Sprint(i)), s.member(depth-1))
	}
	return "JSON_OBJECT(" + strings.Join(members, ",") + ")"
}

func (s sampler) document() string { return "JSON_EXTRACT(JSON_ARRAY(" + s.member(3) + "),'$[0]')" }

// sampled is a column type, and how to draw its values.
type sampled struct {
	sqlType string
	draw    func(sampler) string
}

func members(n int) string {
	var quoted []string
	for i := range n {
		quoted = append(quoted, fmt.Sprintf("'m%d'", i))
	}
	return "(" + strings.Join(quoted, ",") + ")"
}

// sampledTypes returns every type that the server has, in each form that the log stores in its own way.
func (f *fixture) sampledTypes() (all []sampled) {
	add := func(draw func(sampler) string, sqlTypes ...string) {
		for _, sqlType := range sqlTypes {
			all = append(all, sampled{sqlType, draw})
		}
	}
	for _, size := range []string{"TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT"} {
		add(sampler.integer, size, size+" UNSIGNED")
	}
	add(sampler.integer, "TINYINT(1)", "TINYINT(3) ZEROFILL", "BIGINT(20) ZEROFILL", "BIT(1)", "BIT(13)", "BIT(64)")
	add(sampler.choice, "YEAR", `ENUM('b','é','it''s','a\\b','','x,y','l\nf\r','"',' s','7','?') CHARSET utf8`, "ENUM"+members(255), "ENUM"+members(256),
		"ENUM('日本','a') CHARSET sjis", "ENUM('a','b') CHARSET binary", "SET('b','','é','it''s') CHARSET latin1", "SET('','a','日') CHARSET utf8",
		"SET"+members(17), "SET"+members(33), "SET"+members(64))
	add(sampler.decimal, "DECIMAL(1)", "DECIMAL(5,5)", "DECIMAL(8,2) ZEROFILL", "DECIMAL(18,9)", "DECIMAL(20,7)", "DECIMAL(65)", "DECIMAL(65,30)")
	add(sampler.double, "FLOAT", "FLOAT(7,2)", "FLOAT ZEROFILL", "DOUBLE", "DOUBLE(20,5)")
	add(sampler.date, "DATE")
	for decimals := range 7 {
		add(sampler.date, fmt.Sprintf("DATETIME(%d)", decimals))
		add(sampler.timestamp, fmt.Sprintf("TIMESTAMP(%d)", decimals))
		add(sampler.duration, fmt.Sprintf("TIME(%d)", decimals))
	}
	add(sampler.bytes, "BINARY(5)", "BINARY(255)", "VARBINARY(255)", "VARBINARY(256)", "TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB")
	add(sampler.text, "CHAR(5)", "CHAR(64)", "CHAR(150)", "CHAR(9) CHARSET latin1", "CHAR(9) CHARSET ucs2", "CHAR(9) CHARSET utf32", "CHAR(9) CHARSET sjis",
		"TINYTEXT", "TEXT CHARSET gbk", "MEDIUMTEXT CHARSET latin1", "LONGTEXT CHARSET utf16")
	for _, r := range must[[]record](f)(records(f.Context(), f.app, "SHOW CHARACTER SET")) {
		add(sampler.text, "VARCHAR(70) CHARSET "+r["charset"])
	}
	add(sampler.geometry, "GEOMETRY")
	add(sampler.document, "JSON", "JSON", "JSON")
	if f.mariaDB {
		add(sampler.uuid, "UUID")
		add(sampler.address, "INET6")
		add(func(s sampler) string { return fmt.Sprintf("'%d.0.%d.0'", s.IntN(256), s.IntN(2)) }, "INET4")
		add(sampler.choice, "YEAR(2)")
		add(sampler.text, "VARCHAR(255) COMPRESSED CHARSET latin1", "VARCHAR(200) COMPRESSED", "TEXT COMPRESSED CHARSET cp1251")
		add(sampler.bytes, "BLOB COMPRESSED", "VARBINARY(254) COMPRESSED")
	}
	return all
}
