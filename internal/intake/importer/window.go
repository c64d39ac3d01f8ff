package importer

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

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
