// Package importer reads events from files: JSON Lines, JSON, CSV and TSV, plain or gzipped, as a stream in bounded memory.
package importer

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/crossfade/crossfade/events"
)

// Options says how to read a file.
type Options struct {
	Fields events.Fields
	// Format is "json", "jsonl", "csv" or "tsv". If empty, it is told from the content.
	Format string
	// Numbers names the CSV and TSV columns that hold numbers. Other cells stay text.
	Numbers []string
}

// Record is one row of a file: an event, or the reason why it is rejected.
type Record struct {
	Line  int64 // where the row starts
	Event events.Event
	Err   error
}

// Read calls visit for every record of a file, in order. It returns visit's error as it is, or an error that
// starts with name if the rest of the file cannot be read.
func Read(r io.Reader, name string, options Options, visit func(Record) error) error {
	var visitErr error
	f := file{options: options, decoder: events.NewDecoder(options.Fields), visit: func(record Record) error {
		visitErr = visit(record)
		return visitErr
	}}
	switch err := f.read(r); {
	case err == nil, visitErr != nil:
		return visitErr
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%s: the file is cut off: %w", name, err)
	default:
		return fmt.Errorf("%s: %w", name, err)
	}
}

type file struct {
	options Options
	decoder *events.Decoder
	visit   func(Record) error
	records uint64 // so far. Rejected ones count too, so that correcting one does not change the ids of the others
	place   []byte
}

func (f *file) read(r io.Reader) error {
	format := strings.ToLower(f.options.Format)
	delimiters, known := map[string]string{"": ",\t;|", "csv": ",;|\t", "tsv": "\t", "json": "", "jsonl": ""}[format]
	if !known {
		return fmt.Errorf("the format %q is none of json, jsonl, csv and tsv", f.options.Format)
	}
	w, err := openText(r)
	if err != nil {
		return err
	}
	head := w.head(headBytes)
	start := bytes.TrimSpace(head)
	if delimiters == "" || format == "" && bytes.HasPrefix(start, []byte("{")) || len(start) == 0 {
		return f.readJSON(w)
	}
	layout, err := findHeader(head, delimiters, f.options.Fields)
	switch {
	case err == nil:
		return f.readTable(w, layout)
	case format == "" && errors.Is(err, errNoHeader) && jsonLine.Match(start):
		return f.readJSON(w)
	}
	return errors.Join(w.failure(), err)
}

// jsonLine finds JSON that starts with an array or after some other text.
var jsonLine = regexp.MustCompile(`^\[|\n[\s\[]*\{`)

// headBytes is how much of a file is searched for its header.
const headBytes = 128 << 10

func openText(r io.Reader) (*window, error) {
	raw := newWindow(r)
	r = raw
	if bytes.Equal(raw.head(2), []byte{0x1f, 0x8b}) {
		unzipped, err := gzip.NewReader(raw)
		if err != nil {
			return nil, err
		}
		r = unzipped
	}
	text := newWindow(asUTF8(r))
	if head := text.head(headBytes); bytes.IndexByte(head, '\n') < 0 && bytes.IndexByte(head, '\r') >= 0 {
		return newWindow(macLines{text}), nil
	}
	return text, nil
}

// macLines reads a file whose lines end in a bare carriage return, as Excel's "CSV (Macintosh)" does.
type macLines struct{ io.Reader }

func (m macLines) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	copy(p, bytes.ReplaceAll(p[:n], []byte{'\r'}, []byte{'\n'}))
	return n, err
}

// decode numbers the next record and decodes it, unless it is already rejected.
func (f *file) decode(line int64, data []byte, rejected error) Record {
	f.records++
	if rejected != nil {
		return Record{Line: line, Err: rejected}
	}
	f.place = binary.BigEndian.AppendUint64(append(f.place[:0], "file"...), f.records) // derived ids depend on this: it must never change
	event, err := f.decoder.Decode(data, events.Origin{Place: f.place})
	return Record{line, event, err}
}

// unmappedRecords is how many records at the start of a JSON file may lack a user or a time before the whole file is refused.
const unmappedRecords = 1000

// readJSON holds back the first rejections, so that a file that needs events.fields is refused once and not row by row.
func (f *file) readJSON(w *window) error {
	var held []Record
	release := func() error {
		for ; len(held) > 0; held = held[1:] {
			if err := f.visit(held[0]); err != nil {
				return err
			}
		}
		return nil
	}
	refuse := func() error {
		return fmt.Errorf("none of the first %d records has both a user and a time; line %d: %w", len(held), held[0].Line, held[0].Err)
	}
	err := splitter{w, func(line int64, data []byte, rejected error) error {
		record := f.decode(line, data, rejected)
		unmapped := errors.Is(record.Err, events.ErrNoUser) || errors.Is(record.Err, events.ErrNoTime)
		if unmapped && f.records == uint64(len(held))+1 {
			held = append(held, record)
			if len(held) == unmappedRecords {
				return refuse()
			}
			return nil
		}
		if err := release(); err != nil {
			return err
		}
		return f.visit(record)
	}}.run()
	switch {
	case err != nil:
		return err
	case len(held) > 1:
		return refuse()
	}
	return release()
}

// asUTF8 drops a byte order mark and follows it. Other bytes pass unchanged, so bad UTF-8 is refused later rather than replaced.
func asUTF8(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// window looks ahead in a stream. Unlike a bufio.Reader it starts small, and grows only for a large record.
type window struct {
	r      io.Reader
	buffer []byte
	unread []byte // the end of buffer
	line   int64  // of the first unread byte
	err    error
}

func newWindow(r io.Reader) *window { return &window{r: r, line: 1} }

// has reports whether unread[i] exists, after reading as far as needed.
func (w *window) has(i int) bool { return i < len(w.unread) || w.fill(i) }

func (w *window) fill(i int) bool {
	const minRead = 4 << 10
	for i >= len(w.unread) && w.err == nil {
		if cap(w.unread)-len(w.unread) < minRead {
			w.buffer = slices.Grow(w.buffer[:0], 2*(len(w.unread)+minRead))
			w.unread = append(w.buffer, w.unread...)
		}
		var n int
		n, w.err = w.r.Read(w.unread[len(w.unread):cap(w.unread)])
		w.unread = w.unread[:len(w.unread)+n]
	}
	return i < len(w.unread)
}

// head returns the next n bytes, or all that are left.
func (w *window) head(n int) []byte {
	w.has(n - 1)
	return w.unread[:min(n, len(w.unread))]
}

// take consumes n bytes and returns them. They are valid until the window reads again.
func (w *window) take(n int) []byte {
	taken := w.unread[:n]
	w.unread = w.unread[n:]
	w.line += int64(bytes.Count(taken, []byte{'\n'}))
	return taken
}

// failure returns the error that cut the stream short, if any.
func (w *window) failure() error {
	if errors.Is(w.err, io.EOF) {
		return nil
	}
	return w.err
}

func (w *window) Read(p []byte) (int, error) {
	if len(w.unread) == 0 && w.err == nil {
		return w.r.Read(p)
	}
	n := copy(p, w.unread)
	w.unread = w.unread[n:]
	if n == 0 {
		return 0, w.err
	}
	return n, nil
}
