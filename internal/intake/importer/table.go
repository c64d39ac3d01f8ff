package importer

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/crossfade/crossfade/events"
)

// readTable reads CSV or TSV. Each row becomes a JSON object, so that one decoder maps and checks every format.
func (f *file) readTable(w *window, l layout) error {
	columns, err := l.columns(f.options)
	if err != nil {
		return err
	}
	w.take(l.offset)
	t := table{layout: l, columns: columns, source: &rowSource{window: w}, titleLines: w.line - 1}
	t.rows = l.reader(t.source)
	t.rows.ReuseRecord = true
	for {
		line, cells, rejected, err := t.next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case rejected == nil && t.isFiller(cells):
			continue
		case rejected == nil:
			rejected = t.encode(cells)
		}
		if err := f.visit(f.decode(line, t.json, rejected)); err != nil {
			return err
		}
	}
}

type table struct {
	layout
	columns    []column
	source     *rowSource
	rows       *csv.Reader
	titleLines int64
	json       []byte
}

func (t *table) next() (line int64, cells []string, rejected, err error) {
	start, line := t.rows.InputOffset(), t.source.line
	cells, err = t.rows.Read()
	text := t.source.release(int(t.rows.InputOffset() - start))
	syntax, malformed := errors.AsType[*csv.ParseError](err)
	switch {
	case err == nil:
		first, _ := t.rows.FieldPos(0)
		return t.titleLines + int64(first), cells, nil, nil
	case t.source.tooLarge:
		return 0, nil, nil, fmt.Errorf("line %d: %w, or a quote in it is never closed", line, errTooLarge)
	case !malformed:
		return 0, nil, nil, err
	case t.source.failure() != nil && len(t.source.unread) == 0:
		return 0, nil, nil, t.source.failure()
	}
	line = t.titleLines + int64(syntax.StartLine)
	if syntax.Line > syntax.StartLine {
		return 0, nil, nil, fmt.Errorf("line %d: a quote is not closed properly, so it is unclear where the next row starts", line)
	}
	// A row that quotes no cell has only one reading, whatever quotes are inside its cells. TSV is often written so.
	cells = strings.Split(strings.Trim(string(text), "\r\n"), string(t.delimiter))
	if slices.ContainsFunc(cells, func(cell string) bool { return strings.HasPrefix(strings.TrimSpace(cell), `"`) }) {
		return line, nil, fmt.Errorf(`a stray quote at byte %d of the line: put the cell in quotes and write each " in it as ""`, syntax.Column), nil
	}
	return line, cells, nil, nil
}

func isBlank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" })
}

// isFiller reports whether a row is empty or the header, which comes again where files were joined.
func (t *table) isFiller(cells []string) bool {
	return isBlank(cells) || strings.TrimPrefix(cells[0], "\uFEFF") == t.header[0] && slices.Equal(cells[1:], t.header[1:])
}

// encode leaves the row in t.json.
func (t *table) encode(cells []string) (err error) {
	shared := min(len(cells), len(t.header))
	if !isBlank(cells[shared:]) || !isBlank(t.header[shared:]) {
		return fmt.Errorf("the row has %d cells and the header has %d, so it is unclear which cell belongs to which column", len(cells), len(t.header))
	}
	t.json = append(t.json[:0], '{')
	for i, cell := range cells[:shared] {
		if t.padded {
			cell = strings.TrimSpace(cell)
		}
		if cell == "" {
			continue
		}
		if len(t.json) > 1 {
			t.json = append(t.json, ',')
		}
		if t.json, err = t.columns[i].appendMember(t.json, cell); err != nil {
			return err
		}
	}
	t.json = append(t.json, '}')
	return nil
}

// rowSource feeds a csv.Reader and keeps the text of its current row. It stops a row that is too large,
// which that reader would otherwise hold whole: after an open quote, the rest of the file.
type rowSource struct {
	*window
	given    int // how many unread bytes the reader has had
	tooLarge bool
}

func (s *rowSource) Read(p []byte) (int, error) {
	s.tooLarge = s.given > events.MaxRecordBytes
	if s.tooLarge {
		return 0, errTooLarge
	}
	if !s.has(s.given) {
		return 0, s.err
	}
	n := copy(p, s.unread[s.given:])
	s.given += n
	return n, nil
}

func (s *rowSource) release(n int) []byte {
	s.given -= n
	return s.take(n)
}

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
		b = append(b, trimmed...)
		if jsontext.Value(b[start:]).Kind() != '0' || !jsontext.Value(b[start:]).IsValid() {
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
