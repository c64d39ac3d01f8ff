package oldtable

import (
	"fmt"
	"time"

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
