package oldtable

import (
	"time"

	logtypes "github.com/go-mysql-org/go-mysql/mysql"
)

// calendar is a date and time as a server holds it. It need not be on the calendar, and may be a length of time.
type calendar struct {
	negative                                      bool
	year, month, day, hour, minute, second, micro uint64
}

// appendLogTime spells a DATE, DATETIME, TIMESTAMP or TIME as a server does in UTC.
func appendLogTime(b []byte, code byte, data []byte, decimals int) []byte {
	switch code {
	case logtypes.MYSQL_TYPE_DATE:
		n := littleEndian(data)
		return calendar{year: n >> 9, month: n >> 5 & 15, day: n & 31}.appendDate(b)
	case logtypes.MYSQL_TYPE_DATETIME2:
		return unpackDateTime(packedTime(data, 5)).appendDateTime(b, decimals)
	case logtypes.MYSQL_TYPE_TIME2:
		return unpackTime(packedTime(data, 3)).appendTime(b, decimals)
	case logtypes.MYSQL_TYPE_TIMESTAMP2:
		return fromUnix(bigEndian(data[:4]), bigEndian(data[4:])*fractionUnit(len(data)-4)).appendDateTime(b, decimals)
	case logtypes.MYSQL_TYPE_TIMESTAMP:
		return fromUnix(littleEndian(data), 0).appendDateTime(b, 0)
	case logtypes.MYSQL_TYPE_DATETIME: // the digits YYYYMMDDhhmmss
		n := littleEndian(data)
		return calendar{year: n / 1e10, month: n / 1e8 % 100, day: n / 1e6 % 100, hour: n / 1e4 % 100, minute: n / 100 % 100, second: n % 100}.appendDateTime(b, 0)
	}
	signed := signedLittleEndian(data) // the digits hhhmmss of an old TIME
	n := uint64(max(signed, -signed))
	return calendar{negative: signed < 0, hour: n / 1e4, minute: n / 100 % 100, second: n % 100}.appendTime(b, 0)
}

// fractionUnit returns the microseconds that a fraction counts in. Each of its bytes holds two digits.
func fractionUnit(bytes int) uint64 { return powersOfTen[6-2*bytes] }

// packedTime returns the form that JSON also has: a signed number with the microseconds in its low 24 bits.
// A column holds a number whose first bit is inverted, and whose fraction may be shorter.
func packedTime(data []byte, wholeBytes int) int64 {
	signed := int64(bigEndian(data) - 1<<(8*len(data)-1))
	n, fractionBytes := uint64(max(signed, -signed)), len(data)-wholeBytes
	packed := int64(n>>(8*fractionBytes)<<24 | n&(1<<(8*fractionBytes)-1)*fractionUnit(fractionBytes))
	if signed < 0 {
		return -packed
	}
	return packed
}

func unpackTime(packed int64) calendar {
	n := uint64(max(packed, -packed))
	return calendar{negative: packed < 0, hour: n >> 36, minute: n >> 30 & 63, second: n >> 24 & 63, micro: n & (1<<24 - 1)}
}

func unpackDateTime(packed int64) calendar {
	c := unpackTime(packed)
	months := c.hour >> 10
	c.year, c.month, c.day, c.hour = months/13, months%13, c.hour>>5&31, c.hour&31
	return c
}

func fromUnix(seconds, micro uint64) calendar {
	if seconds == 0 && micro == 0 {
		return calendar{}
	}
	t := time.Unix(int64(seconds), 0).UTC()
	year, month, day := t.Date()
	return calendar{false, uint64(year), uint64(month), uint64(day), seconds / 3600 % 24, seconds / 60 % 60, seconds % 60, micro}
}

func (c calendar) appendDate(b []byte) []byte {
	b = append(appendPadded(b, c.year, 4), '-')
	b = append(appendPadded(b, c.month, 2), '-')
	return appendPadded(b, c.day, 2)
}

func (c calendar) appendTime(b []byte, decimals int) []byte {
	if c.negative {
		b = append(b, '-')
	}
	b = append(appendPadded(b, c.hour, 2), ':')
	b = append(appendPadded(b, c.minute, 2), ':')
	b = appendPadded(b, c.second, 2)
	if decimals == 0 {
		return b
	}
	return appendPadded(append(b, '.'), c.micro/powersOfTen[6-decimals], decimals)
}

func (c calendar) appendDateTime(b []byte, decimals int) []byte {
	return c.appendTime(append(c.appendDate(b), ' '), decimals)
}
