package oldtable

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/crossfade/crossfade/events"
)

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
		sum, end := sha256.Sum256(name), keptBytes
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

// Holds reports whether the row that a copy was made from still exists, even if it is now rejected or filtered out.
//
// An id from a column does not say which table it came from, and need not be unique. So such a row must also have kept
// its user and, unless the column has a unique index, its time. A wrong "yes" would let repair remove a last copy.
func (t *Table) Holds(ctx context.Context, copied events.Key) (bool, error) {
	return use(ctx, t, t.primary, func(l *layout) (holds bool, err error) {
		byKey := l.keyOfID(value{text: copied.ID})
		condition, derived := byKey, byKey != never
		if !derived && l.id != nil {
			condition = allOf(l.id.equals(copied.ID), l.user.equals(copied.UserID))
		}
		if condition == never {
			return false, nil
		}
		reader := rowReader{layout: l}
		err = each(ctx, l.db, selectAll(l.selections[:l.narrow])+l.through("")+" WHERE "+condition, func(cells []cell) bool {
			if derived {
				holds = holds || string(l.appendName(nil, cells)) == copied.ID
			} else if key, err := reader.place(cells); l.isUnique(l.id.column) || err == nil && key.Time == copied.Time {
				holds = holds || string(l.id.appendText(nil, cells[l.id.cell].value)) == copied.ID &&
					string(l.user.appendText(nil, cells[l.user.cell].value)) == copied.UserID
			}
			return true
		})
		return holds, err
	})
}

func (s *structure) isUnique(c *column) bool {
	for _, x := range s.indexes {
		if x.Unique && len(x.order) == 1 && x.order[0].column == c {
			return true
		}
	}
	return false
}
