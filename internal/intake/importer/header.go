package importer

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/crossfade/crossfade/events"
)

// maxTitleLines is how many lines may come before the header.
const maxTitleLines = 100

const attributesColumn = "attributes"

var (
	errNoHeader = errors.New("found no header row")
	sepLine     = regexp.MustCompile(`^"?sep=([,;|\t:~^])"?\r?\n`)
)

// layout is where a table starts and how it is written.
type layout struct {
	offset    int // of the header
	delimiter rune
	padded    bool // the header has spaces beside every delimiter, so those in the rows are not data
	header    []string
}

func (l layout) reader(r io.Reader) *csv.Reader {
	rows := csv.NewReader(r)
	rows.Comma = l.delimiter
	rows.FieldsPerRecord = -1
	rows.TrimLeadingSpace = l.padded && l.delimiter != '\t' // it would also trim empty cells between tabs
	return rows
}

// rowAt returns no cells for text that is not a row.
func (l layout) rowAt(text []byte) []string {
	cells, err := l.reader(bytes.NewReader(text)).Read()
	if err != nil {
		return nil
	}
	return cells
}

// findHeader looks for the first line that, split at one of the delimiters, names a user column and a time column.
func findHeader(head []byte, delimiters string, fields events.Fields) (layout, error) {
	fields = fields.WithDefaults()
	if sep := sepLine.FindSubmatch(head); sep != nil {
		delimiters = string(sep[1])
	}
	var widest []string
	offset, lines := 0, 0
	for line := range bytes.Lines(head) {
		lines++
		if lines > maxTitleLines+1 {
			break
		}
		for _, delimiter := range delimiters {
			l := layout{offset: offset, delimiter: delimiter, padded: isPadded(string(line), delimiter)}
			l.header = l.rowAt(head[offset:])
			user, time := findColumn(l.header, fields.UserID), findColumn(l.header, fields.Time)
			if user >= 0 && time >= 0 {
				return l, l.checkTitle(head[:offset], user, time)
			}
			if len(l.header) > len(widest) {
				widest = l.header
			}
		}
		offset += len(line)
	}
	return layout{}, explainNoHeader(head, widest, fields)
}

func isPadded(line string, delimiter rune) bool {
	cells := strings.Split(line, string(delimiter))
	for i := 1; i < len(cells); i++ {
		if !strings.HasSuffix(cells[i-1], " ") && !strings.HasPrefix(cells[i], " ") {
			return false
		}
	}
	return true
}

// checkTitle refuses to skip events as if they were title lines, as in a file that was sorted with its header.
func (l layout) checkTitle(title []byte, user, time int) error {
	number := 0
	for line := range bytes.Lines(title) {
		number++
		if cells := l.rowAt(line); len(cells) == len(l.header) && cells[user] != "" {
			_, err := events.ParseTime(cells[time])
			filled := slices.DeleteFunc(cells, func(cell string) bool { return cell == "" })
			if err == nil && len(filled) > min(2, len(l.header)-1) { // not just a label and a date
				return fmt.Errorf("line %d looks like an event but comes before the header row: move the header to the top", number)
			}
		}
	}
	return nil
}

func explainNoHeader(head []byte, widest []string, fields events.Fields) error {
	if bytes.IndexByte(head, 0) >= 0 {
		return errors.New("the file is binary, or UTF-16 with no byte order mark: save it as CSV or JSON in UTF-8")
	}
	field, names := "user_id", fields.UserID
	if findColumn(widest, names) >= 0 {
		field, names = "time", fields.Time
	}
	return fmt.Errorf("%w with a column named %s: list the file's own name for it in events.fields.%s; the widest row is %.300q",
		errNoHeader, strings.Join(names, " or "), field, strings.Join(widest, ", "))
}

// fold makes " User ID" equal to "user_id".
func fold(name string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), " ", "_")
}

// indexOf prefers the column that is spelled exactly as name.
func indexOf(header []string, name string) int {
	if i := slices.IndexFunc(header, func(cell string) bool { return strings.TrimSpace(cell) == name }); i >= 0 {
		return i
	}
	return slices.IndexFunc(header, func(cell string) bool { return fold(cell) == fold(name) })
}

// findColumn returns a column that one of the paths can be read from, or -1.
func findColumn(header, paths []string) int {
	for _, path := range paths {
		i := indexOf(header, path)
		if i < 0 && strings.HasPrefix(path, attributesColumn+".") {
			i = indexOf(header, attributesColumn)
		}
		if i >= 0 {
			return i
		}
	}
	return -1
}

// columns names each column of the header and says how its cells are read.
func (l layout) columns(options Options) ([]column, error) {
	columns := make([]column, len(l.header))
	for i, cell := range l.header {
		columns[i].name = strings.TrimSpace(cell)
		if columns[i].name == "" {
			columns[i].name = fmt.Sprintf("column_%d", i+1)
		}
	}
	for _, name := range options.Numbers {
		i := indexOf(l.header, name)
		if i < 0 {
			return nil, fmt.Errorf("the header has no column %q to read as numbers", name)
		}
		columns[i].kind = numberCell
	}
	f := options.Fields.WithDefaults()
	for kind, names := range [...][]string{
		textCell: f.Type, idCell: slices.Concat(f.ID, f.UserID), timeCell: f.Time,
		wordCell: slices.Concat(f.Version, f.Retracted), objectCell: {attributesColumn},
	} {
		for _, name := range names {
			if i := indexOf(l.header, name); i >= 0 {
				columns[i] = column{name: name, kind: cellKind(kind)}
			}
		}
	}
	seen := make(map[string]int, len(columns))
	for i, c := range columns {
		if !utf8.ValidString(c.name) {
			return nil, fmt.Errorf("the name of column %d %w", i+1, errNotUTF8)
		}
		if first, ok := seen[c.name]; ok {
			return nil, fmt.Errorf("columns %d and %d are both named %.60q: rename one", first+1, i+1, c.name)
		}
		seen[c.name] = i
	}
	return columns, nil
}
