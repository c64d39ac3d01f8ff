package importer

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/crossfade/crossfade/events"
)

type cellKind int

const (
	textCell cellKind = iota
	idCell
	timeCell
	wordCell // a version or a boolean, in which spaces mean nothing
	objectCell
	numberCell
)

type column struct {
	name string
	kind cellKind
}

var (
	errNotUTF8   = errors.New("is not valid UTF-8: save the file as UTF-8")
	errNotNumber = errors.New("is not a plain number such as -1234.5, with no unit, grouping or decimal comma")
	errRounded   = errors.New("is a long number that a spreadsheet has rounded: export the column as text")
	errDayNumber = errors.New("is ambiguous, as it reads both as a spreadsheet's day number and as a time in 1970: write the date as YYYY-MM-DD")

	roundedNumber = regexp.MustCompile(`^\d[.,]\d+E\+\d\d$`)
	dayNumber     = regexp.MustCompile(`^[2-6]\d{4}(\.\d+)?$`) // 1954 to 2091
)

// appendMember adds the cell to a JSON object.
func (c column) appendMember(b []byte, cell string) ([]byte, error) {
	b, _ = jsontext.AppendQuote(b, c.name) // checked with the header
	b, err := c.appendValue(append(b, ':'), cell)
	if err != nil {
		return b, fmt.Errorf("column %.60s: %.60q %w", c.name, cell, err)
	}
	return b, nil
}

func (c column) appendValue(b []byte, cell string) ([]byte, error) {
	trimmed := strings.TrimSpace(cell)
	switch {
	case c.kind == numberCell:
		start := len(b)
		if b = append(b, trimmed...); jsontext.Value(b[start:]).Kind() != '0' || !jsontext.Value(b[start:]).IsValid() {
			return b, errNotNumber
		}
		return b, nil
	case c.kind == objectCell && strings.HasPrefix(trimmed, "{"):
		attributes, err := events.ParseAttributes([]byte(trimmed))
		if err != nil {
			return b, fmt.Errorf("cannot be read: %w", err)
		}
		return append(b, attributes.JSON()...), nil
	case (c.kind == idCell || c.kind == timeCell) && strings.Contains(cell, "E+") && roundedNumber.MatchString(trimmed):
		return b, errRounded
	case c.kind == timeCell && dayNumber.MatchString(trimmed):
		return b, errDayNumber
	case c.kind == wordCell:
		cell = trimmed
	}
	b, err := jsontext.AppendQuote(b, cell)
	if err != nil {
		return b, errNotUTF8
	}
	return b, nil
}
