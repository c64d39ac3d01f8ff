package eraser

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	quotedCell = regexp.MustCompile(`^"((?:[^"]|"")*)"$`)
	heading    = regexp.MustCompile(`(?i)^(user[ _-]?ids?|sep=)$`)
	// roundedNumber is what a spreadsheet makes of a long numeric id.
	roundedNumber = regexp.MustCompile(`^\d[.,]\d+[eE]\+\d+$`)
)

// ReadUsers reads a list with one id on each line, as an editor or a spreadsheet saves it. It skips empty rows and the
// heading user_id. An erasure cannot be undone, so it fails at a line that could mean something else than one id.
func ReadUsers(r io.Reader) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		lines := bufio.NewScanner(transform.NewReader(r, encoding.BOMOverride(transform.Nop)))
		lines.Split(anyLineEnd)
		number, begun := 1, false
		for ; lines.Scan(); number++ {
			user, err := userOn(lines.Text())
			if err != nil {
				yield("", fmt.Errorf("line %d: %w", number, err))
				return
			}
			if user == "" || (!begun && heading.MatchString(user)) {
				continue
			}
			if begun = true; !yield(user, nil) {
				return
			}
		}
		if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield("", fmt.Errorf("line %d is too long: put one user id on each line", number))
		} else if err != nil {
			yield("", err)
		}
	}
}

// userOn returns no user for an empty row.
func userOn(line string) (string, error) {
	// A spreadsheet pads a row with empty cells, and joined files have a byte order mark in the middle.
	cell := strings.TrimFunc(line, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(",;\ufeff\u200b", r) })
	quoted := quotedCell.FindStringSubmatch(cell)
	switch {
	case strings.ContainsFunc(cell, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }):
		return "", errors.New("it holds control characters: save the list as UTF-8 text, with one user id on each line")
	case quoted != nil:
		cell = strings.ReplaceAll(quoted[1], `""`, `"`)
	case roundedNumber.MatchString(cell):
		return "", fmt.Errorf("%q looks like a number that a spreadsheet has rounded: format the column as text, and fill it again", cell)
	case strings.ContainsAny(cell, `,;"`) || (strings.ContainsFunc(cell, unicode.IsSpace) && !heading.MatchString(cell)):
		return "", fmt.Errorf("%.80q has several columns or words: keep only the user ids, one on each line, or put double quotes around it if it is one id", cell)
	}
	if cell == "" {
		return "", nil
	}
	return cell, CheckUser(cell)
}

// anyLineEnd is bufio.ScanLines that also takes a carriage return alone.
func anyLineEnd(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 && data[i] == '\r' && i+1 < len(data) && data[i+1] != '\n' {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}
