package oldtable

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// rowReader converts the cells of a layout's selections.
type rowReader struct {
	*layout
	buffer         []byte // the id, the user, the type and the attributes
	idEnd, userEnd int
	texts          events.Texts
}

// begin puts the id and the user in the buffer, and returns the time. It needs only the narrow selections.
func (r *rowReader) begin(cells []cell) (time.Time, error) {
	b := r.buffer[:0]
	if r.id != nil && len(cells[r.id.cell].value) > 0 {
		b = r.id.appendText(b, cells[r.id.cell].value)
	} else {
		for _, f := range r.keyFields {
			if !f.isIntact(cells[f.cell].value) {
				return time.Time{}, fmt.Errorf("column %s: %w", f.Name, errBadText)
			}
		}
		b = r.appendName(b, cells)
	}
	r.idEnd = len(b)
	switch user := cells[r.user.cell]; {
	case user.null:
		return time.Time{}, fmt.Errorf("user_id is missing: column %s is NULL", r.user.Name)
	case len(user.value) == 0:
		return time.Time{}, fmt.Errorf("user_id is missing: column %s is empty", r.user.Name)
	default:
		r.buffer = r.user.appendText(b, user.value)
		r.userEnd = len(r.buffer)
	}
	if cells[r.time.cell].null {
		return time.Time{}, fmt.Errorf("time is missing: column %s is NULL", r.time.Name)
	}
	t, err := r.time.instant(cells[r.time.cell].value)
	if err != nil {
		return t, fmt.Errorf("time in column %s: %w", r.time.Name, err)
	}
	if t.IsZero() {
		return t, fmt.Errorf("time is missing: column %s holds 0001-01-01, which programs write for an unset time", r.time.Name)
	}
	return t, nil
}

// place returns the least key that the row could have, whatever its content.
func (r *rowReader) place(cells []cell) (events.Key, error) {
	t, err := r.begin(cells)
	if err != nil {
		return events.Key{}, err
	}
	text := string(r.buffer)
	return events.Key{Time: t.UnixMicro(), ID: text[:r.idEnd], UserID: text[r.idEnd:], Version: 1}, nil
}

// row returns the row, or why it cannot be an event.
func (r *rowReader) row(cells []cell) (driver.Row, error) {
	t, err := r.begin(cells)
	if err != nil {
		return driver.Row{}, err
	}
	b := r.buffer
	if r.eventType != nil && len(cells[r.eventType.cell].value) > 0 {
		b = r.eventType.appendText(b, cells[r.eventType.cell].value)
	}
	typeEnd := len(b)
	b = append(b, '{')
	for i := range r.attributes {
		a := &r.attributes[i]
		if cells[a.cell].null {
			continue
		}
		if len(b) > typeEnd+1 {
			b = append(b, ',')
		}
		if b, err = a.appendJSON(append(b, a.label...), cells[a.cell].value); err != nil {
			return driver.Row{}, fmt.Errorf("column %s: %w", a.Name, err)
		}
	}
	r.buffer = append(b, '}')
	text := r.texts.Copy(r.buffer)
	event := events.Event{
		ID: text[:r.idEnd], UserID: text[r.idEnd:r.userEnd], Time: t, Type: text[r.userEnd:typeEnd], Version: 1,
		Attributes: events.StoredAttributes(text[typeEnd:]),
	}
	if event.Type == "" {
		event.Type = r.typeValue
	}
	if err := event.Validate(); err != nil {
		return driver.Row{}, err
	}
	return driver.NewForeignRow(&event), nil
}

func (l *layout) rejected(cells []cell, cause error) driver.Rejected {
	return driver.Rejected{Row: string(l.appendName(nil, cells)), Cause: cause.Error()}
}

// A derived id is the server, the table and each column of the key, joined by "/", with "%" and "/" escaped as in a URL.
// One that is too long keeps its start, then hashMark, which no other id holds, and the SHA-256 of the whole.
// Stores keep these ids, so their form must never change.
const (
	hashMark  = "%%"
	keptBytes = events.MaxIDBytes - len(hashMark) - 2*sha256.Size
)

var escaper = strings.NewReplacer("%", "%25", "/", "%2F")

func idPrefix(server, table string) string {
	return escaper.Replace(server) + "/" + escaper.Replace(table)
}

// appendName adds server/table/primary key.
func (l *layout) appendName(b []byte, cells []cell) []byte {
	start := len(b)
	b = append(b, l.idPrefix...)
	for i, f := range l.keyFields {
		b = append(b, '/')
		if value := cells[f.cell].value; f.kind.isNumber() {
			b = f.appendText(b, value)
		} else if f.isIntact(value) {
			b = append(b, escaper.Replace(string(f.appendText(nil, value)))...)
		} else { // the row is rejected, but needs a name
			b = append(b, url.PathEscape(string(cells[l.keyRanks[i]].value))...)
		}
	}
	if name := b[start:]; len(name) > events.MaxIDBytes {
		sum := sha256.Sum256(name)
		end := keptBytes
		for !utf8.RuneStart(name[end]) {
			end--
		}
		b = hex.AppendEncode(append(b[:start+len(withoutCutEscape(string(name[:end])))], hashMark...), sum[:])
	}
	return b
}

func withoutCutEscape(text string) string {
	if at := strings.LastIndexByte(text, '%'); at >= 0 && at > len(text)-len("%2F") {
		return text[:at]
	}
	return text
}

// keyOfID returns a condition on the key for the row from which an id was derived.
func (l *layout) keyOfID(id value) string {
	if id.cut && strings.HasPrefix(l.idPrefix, id.text) {
		return always
	}
	key, ours := strings.CutPrefix(id.text, l.idPrefix+"/")
	key, _, hashed := strings.Cut(key, hashMark)
	cut := id.cut || hashed
	if cut {
		key = withoutCutEscape(key)
	}
	parts := strings.Split(key, "/")
	if !ours || len(parts) > len(l.keyFields) || len(parts) < len(l.keyFields) && !cut {
		return never
	}
	conditions := make([]string, len(parts))
	for i, part := range parts {
		text, err := url.PathUnescape(part)
		if err != nil {
			return never
		}
		conditions[i] = l.keyFields[i].search(value{text, cut && i == len(parts)-1}).condition
	}
	return allOf(conditions...)
}
