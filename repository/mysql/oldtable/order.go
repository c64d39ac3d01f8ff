package oldtable

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// order is the columns of an index, by which the server sorts and compares rows.
type order []part

type part struct {
	*column
	descending bool
}

// position is a row's place in an order, or in its first few columns: the values that column.rank selects.
type position [][]byte

func (p position) equal(other position) bool { return slices.EqualFunc(p, other, bytes.Equal) }

// rank selects the value in a form that can be passed to compare without loss.
func (c *column) rank() string {
	switch {
	case c.kind == kindChoice:
		return "CAST(" + c.sql + " AS UNSIGNED)"
	case c.kind == kindText && c.charset != "utf8mb4":
		return asBytes(c.sql)
	}
	return c.selection()
}

// accepts reports whether compare can put a value into a statement.
func (c *column) accepts(value string) bool {
	switch {
	case c.kind == kindInteger || c.kind == kindChoice:
		return integerForm.MatchString(value)
	case c.kind == kindDecimal:
		return decimalForm.MatchString(value) && len(value) <= len("-0.")+65
	case c.kind.isNumber():
		n, err := c.float(value)
		return err == nil && !math.IsNaN(n) && !math.IsInf(n, 0)
	case c.kind.isDate():
		return dateForm.MatchString(value)
	case c.kind == kindDuration:
		return durationForm.MatchString(value)
	}
	return true
}

func (c *column) float(value string) (float64, error) {
	if c.kind == kindFloat {
		return strconv.ParseFloat(value, 32)
	}
	return strconv.ParseFloat(value, 64)
}

// compare returns the condition that the column is =, <, <=, > or >= a value that it accepts.
func (c *column) compare(operator, value string) string {
	switch c.kind {
	case kindInteger, kindDecimal:
	case kindChoice:
		return c.compareChoice(operator, value)
	case kindFloat, kindDouble:
		n, _ := c.float(value)
		value = strconv.FormatFloat(n, 'e', -1, 64)
	case kindDate, kindDateTime, kindTimestamp, kindDuration:
		if c.kind.isDate() && overflowsMonth(value) { // ALLOW_INVALID_DATES stores 31 February, but our sessions cannot name it
			const full = "0000-00-00 00:00:00.000000"
			return fmt.Sprintf("CONCAT(%s,SUBSTRING('%s',LENGTH(%[1]s)+1))%[3]s'%[4]s'", c.selection(), full, operator, value+full[len(value):])
		}
		value = "'" + value + "'"
	case kindText:
		value = "_" + c.charset + " " + hexLiteral(value)
	case kindOpaque:
		value = textLiteral(value)
	default:
		value = hexLiteral(value)
	}
	return c.sql + operator + value
}

func overflowsMonth(date string) bool {
	if date[5:7] == "00" || date[8:10] == "00" {
		return false
	}
	_, err := time.Parse(time.DateOnly, date[:10])
	return err != nil || date[:10] == "0000-02-29" // a leap year to Go, but not to the server
}

// maxListedMembers is the size of the largest SET whose combinations are listed.
const maxListedMembers = 10

// compareChoice lists the numbers that qualify, since a server uses no index for < and > on an ENUM or SET.
func (c *column) compareChoice(operator, value string) string {
	highest := len(memberForm.FindAllString(c.Type, -1))
	if c.dataType == "set" {
		if highest > maxListedMembers {
			return c.rank() + operator + value
		}
		highest = 1<<highest - 1
	}
	n, _ := strconv.Atoi(value)
	var numbers []string
	for i := range highest + 1 {
		if i < n && operator[0] == '<' || i > n && operator[0] == '>' || i == n && strings.HasSuffix(operator, "=") {
			numbers = append(numbers, strconv.Itoa(i))
		}
	}
	if numbers == nil {
		return never
	}
	// Given a single number, a server sorts all the rows that have it and does not follow the index. So add a second.
	// On MariaDB it is one that no row has. MySQL would then not use the index as a range, so there it is the same again.
	extra := numbers[0]
	if c.mariaDB {
		extra = strconv.Itoa(highest + 1)
	}
	return c.sql + " IN (" + strings.Join(append(numbers, extra), ",") + ")"
}

// signature changes when positions lose their meaning.
func (o order) signature() string {
	var parts []string
	for _, p := range o {
		text := fmt.Sprint(p.Name, " ", p.kind, " ", p.Collation, " ", p.descending)
		if p.kind == kindChoice {
			text += p.Type
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, ",")
}

func (o order) check(positions ...position) error {
	for _, p := range positions {
		for i, value := range p {
			if i >= len(o) || !o[i].accepts(string(value)) {
				return fmt.Errorf("%w: the position does not fit the table's key", driver.ErrInvalid)
			}
		}
	}
	return nil
}

func (o order) reversed() order {
	o = slices.Clone(o)
	for i := range o {
		o[i].descending = !o[i].descending
	}
	return o
}

func (o order) by() string {
	var terms []string
	for _, p := range o {
		if p.descending {
			terms = append(terms, p.sql+" DESC")
		} else {
			terms = append(terms, p.sql)
		}
	}
	return " ORDER BY " + strings.Join(terms, ",")
}

// The conditions below leave out no row if the position is nil.

func (o order) after(p position) string   { return o.beyond(p, "") }
func (o order) from(p position) string    { return o.beyond(p, "=") }
func (o order) before(p position) string  { return o.reversed().after(p) }
func (o order) through(p position) string { return o.reversed().from(p) }

// beyond spells the comparison out, as a server scans the whole index for (a,b)>(1,2).
func (o order) beyond(p position, orEqual string) string {
	if len(p) == 0 {
		return always
	}
	operator := ">"
	if o[0].descending {
		operator = "<"
	}
	if len(p) == 1 {
		return o[0].compare(operator+orEqual, string(p[0]))
	}
	return anyOf(o[0].compare(operator, string(p[0])), allOf(o.at(p[:1]), o[1:].beyond(p[1:], orEqual)))
}

func (o order) at(p position) string {
	conditions := make([]string, len(p))
	for i, value := range p {
		conditions[i] = o[i].compare("=", string(value))
	}
	return allOf(conditions...)
}

// seek returns the position of the row that follows skip others, or nil if there is none.
func (o order) seek(ctx context.Context, db querier, from, condition string, skip int64) (found position, err error) {
	var ranks []string
	for _, p := range o {
		ranks = append(ranks, p.rank())
	}
	query := fmt.Sprintf("SELECT %s%s WHERE %s%s LIMIT 1 OFFSET %d", strings.Join(ranks, ","), from, condition, o.by(), skip)
	err = each(ctx, db, query, func(cells []cell) bool {
		for _, c := range cells {
			found = append(found, bytes.Clone(c.value))
		}
		return true
	})
	return found, err
}
