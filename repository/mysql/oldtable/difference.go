package oldtable

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Difference is what a change of definition may have done to the events of the rows that a table had. Greater is worse.
type Difference int

const (
	// SameEvents means that every row is still the same event.
	SameEvents Difference = iota
	// OtherContent means that an event's type or attributes may have changed.
	OtherContent
	// OtherIdentity means that an event's user, time or id may have changed, or whether it passes the filter.
	OtherIdentity
)

// Compare judges one change of a table's definition, and gives a reason unless the events are the same. It asks no
// server. Definitions do not show that a column was dropped and added again, or that two have swapped their names.
func (d *Database) Compare(table string, before, after Definition) (_ Difference, reason string) {
	if before == after {
		return SameEvents, ""
	}
	old, oldShape, err := d.restore(table, before)
	if err != nil {
		return OtherIdentity, err.Error()
	}
	current, currentShape, err := d.restore(table, after)
	if err != nil {
		return OtherIdentity, err.Error()
	}
	if !slices.Equal(folded(old.key.Columns...), folded(current.key.Columns...)) {
		return OtherIdentity, fmt.Sprintf("its key changed from (%s) to (%s)", strings.Join(old.key.Columns, ", "), strings.Join(current.key.Columns, ", "))
	}
	change := alteration{old, current}
	for _, c := range slices.Concat(old.identity(), current.identity()) {
		if !change.keepsValues(c.Name) {
			return OtherIdentity, change.describe(c.Name)
		}
	}
	for _, c := range old.filterColumns() {
		if !comparesAlike(c, current.column(c.Name)) {
			return OtherIdentity, change.describe(c.Name)
		}
	}
	if name := change.firstOtherContent(); name != "" {
		return OtherContent, change.describe(name)
	}
	hadJSON := slices.ContainsFunc(old.attributes, func(a attribute) bool { return a.dataType == "json" })
	if hadJSON && oldShape.JSON != currentShape.JSON {
		return OtherContent, "the server now spells JSON in another way"
	}
	return SameEvents, ""
}

type alteration struct{ old, current *layout }

func (a alteration) describe(name string) string {
	switch {
	case a.old.column(name) == nil:
		return "column " + name + " was added"
	case a.current.column(name) == nil:
		return "column " + name + " was removed"
	}
	return "column " + name + " was changed"
}

// firstOtherContent returns the name of a column by which the type or the attributes may differ, or "".
func (a alteration) firstOtherContent() string {
	if t := a.old.eventType; t != nil && !a.keepsValues(t.Name) {
		return t.Name
	}
	for _, old := range a.old.attributes {
		stays := func(current attribute) bool {
			return current.name == old.name && strings.EqualFold(current.Name, old.Name)
		}
		if !slices.ContainsFunc(a.current.attributes, stays) || !a.keepsValues(old.Name) {
			return old.Name
		}
	}
	mayBeRenamed := slices.ContainsFunc(a.old.columns, func(c *column) bool { return a.current.column(c.Name) == nil })
	for _, current := range a.current.attributes {
		d := current.declared
		startsNull := d.Nullable && !d.HasDefault && !d.AutoIncrement && d.Expression == ""
		if a.old.column(d.Name) == nil && (mayBeRenamed || !startsNull) {
			return d.Name
		}
	}
	return ""
}

// keepsValues reports whether a column reads as it did in every row.
func (a alteration) keepsValues(name string) bool {
	old, current := a.old.column(name), a.current.column(name)
	if old == nil || current == nil || !holdsAllOf(current, old) {
		return false
	}
	for _, input := range a.old.inputs(old) {
		if now := a.current.column(input.Name); now == nil || !holdsAllOf(now, input) || !comparesAlike(input, now) {
			return false
		}
	}
	return true
}

// comparesAlike reports whether expressions give the same results on two columns that read alike.
func comparesAlike(a, b *column) bool {
	isPadded := strings.Contains(a.Type, "zerofill") || strings.Contains(b.Type, "zerofill")
	return a.Collation == b.Collation && a.isUnsigned() == b.isUnsigned() && (!isPadded || a.Type == b.Type)
}

// holdsAllOf reports whether every value reads the same after its column was converted from old to current.
func holdsAllOf(current, old *column) bool {
	was, is := old.declared, current.declared
	widerCharset := (was.Charset == "utf8" || was.Charset == "utf8mb3") && strings.HasPrefix(is.Charset, "utf8")
	switch {
	case old.kind != current.kind, was.Expression != is.Expression, was.Virtual != is.Virtual,
		was.Nullable && !is.Nullable, is.AutoIncrement && !was.AutoIncrement,
		was.Charset != is.Charset && !widerCharset, was.Garbled, is.Garbled:
		return false
	case was.Type == is.Type:
		return true
	case integerBytes[was.DataType] > 0:
		from, to := integerBytes[was.DataType], integerBytes[is.DataType]
		return old.isUnsigned() == current.isUnsigned() && to >= from || old.isUnsigned() && to > from
	case old.kind == kindDecimal:
		return is.Decimals == was.Decimals && is.Digits >= was.Digits && (old.isUnsigned() || !current.isUnsigned())
	case old.kind == kindChoice:
		return strings.HasPrefix(is.Type, strings.TrimSuffix(was.Type, ")")+",") && !hasLikeMembers(current)
	case blobPrefixBytes[is.DataType] > 0:
		return was.Bytes > 0 && is.Bytes >= was.Bytes
	case is.DataType == "varchar", is.DataType == "char" && was.DataType == "char", is.DataType == "varbinary":
		return old.length() > 0 && current.length() >= old.length()
	}
	return false
}

// hasLikeMembers reports whether two members differ only in case. A server that copies the rows may take one for the other.
func hasLikeMembers(c *column) bool {
	members := slices.Sorted(slices.Values(folded(membersOf(c.Type)...)))
	return len(slices.Compact(members)) < len(membersOf(c.Type))
}

var lengthForm = regexp.MustCompile(`^(?:var)?(?:char|binary)\((\d+)\)`)

// length returns the characters that a CHAR, VARCHAR, BINARY or VARBINARY holds, and 0 for another type.
func (c *column) length() (n int) {
	if match := lengthForm.FindStringSubmatch(c.Type); match != nil {
		n, _ = strconv.Atoi(match[1])
	}
	return n
}
