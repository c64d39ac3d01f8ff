package events

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Origin is what is known of a record apart from its content.
type Origin struct {
	UserID string    // for a record that names no user, such as its Kafka key
	Time   time.Time // for a record that has no time; if zero, the record must have one
	// Place tells the record from an identical one elsewhere and is the same when the record is read again.
	// A missing id is derived from it and the content.
	Place []byte
}

// Decoder turns records into events. It reuses its buffers, so it is not for concurrent use.
type Decoder struct {
	fields  Fields
	json    canonicalizer
	msgpack transcoder
	members []member // the top level of the record; text is empty once a reserved field has taken the member
	buffer  []byte
	texts   Texts
}

// NewDecoder returns a decoder that reads the reserved fields from the given names.
func NewDecoder(fields Fields) *Decoder { return &Decoder{fields: fields.WithDefaults()} }

// Decode reads one JSON object or msgpack map as a valid event, which keeps no reference to data. Its strings are Texts.
// A record in the form that AppendJSON writes is read as it is, whatever the decoder's Fields.
func (d *Decoder) Decode(data []byte, origin Origin) (Event, error) {
	if len(data) > keptBytes {
		d = &Decoder{fields: d.fields}
	}
	if err := d.split(data); err != nil {
		return Event{}, err
	}
	fields := &d.fields
	if d.isOutputForm() {
		fields = &defaultFields
	}
	e, err := d.reserved(fields, origin)
	if err != nil {
		return Event{}, err
	}
	attributes, err := d.attributes()
	if err != nil {
		return Event{}, err
	}
	d.own(&e, attributes)
	if e.ID == "" {
		e.ID = d.deriveID(&e, origin.Place)
	}
	if err := e.Validate(); err != nil {
		return Event{}, err
	}
	return e, nil
}

// Identify returns the user and the time of a record that need not be a valid event, as far as it or its origin gives them.
// It also returns an error if the record is neither a JSON object nor a msgpack map.
func (d *Decoder) Identify(data []byte, origin Origin) (userID string, at time.Time, err error) {
	if len(data) > keptBytes {
		d = &Decoder{fields: d.fields}
	}
	if err := d.split(data); err != nil {
		return origin.UserID, origin.Time, err
	}
	fields := &d.fields
	if d.isOutputForm() {
		fields = &defaultFields
	}
	e, _ := d.reserved(fields, origin) // it fills in each field that it can
	return strings.Clone(cmp.Or(e.UserID, origin.UserID)), e.Time, nil
}

// split fills d.members.
func (d *Decoder) split(data []byte) (err error) {
	switch {
	case len(data) == 0:
		return errors.New("the record is empty")
	case len(data) > MaxRecordBytes:
		return fmt.Errorf("the record takes %d bytes, over the limit of %d", len(data), MaxRecordBytes)
	case IsMsgpackMap(data[0]):
		if data, err = d.msgpack.toJSON(data); err != nil {
			return fmt.Errorf("invalid msgpack: %w", err)
		}
	}
	d.members, err = d.json.members(d.members[:0], bytes.TrimPrefix(data, []byte("\uFEFF")))
	return err
}

func (d *Decoder) isOutputForm() bool {
	wanted := []string{attributesName, "event_version", "id", "time", "type", "user_id"}
	for _, m := range d.members {
		if len(wanted) > 0 && m.name == wanted[0] {
			wanted = wanted[1:]
		} else if m.name != "retracted" {
			return false
		}
	}
	return len(wanted) == 0 && isObject(d.members[0].value)
}

func (d *Decoder) reserved(fields *Fields, origin Origin) (e Event, err error) {
	var errs [6]error
	e.UserID, errs[0] = d.take(fields.UserID, isAbsent).text("user_id", origin.UserID)
	e.Time, errs[1] = d.take(fields.Time, isAbsent).time(origin.Time)
	e.ID, errs[2] = d.take(fields.ID, isAbsent).text("id", "")
	e.Type, errs[3] = d.take(fields.Type, isAbsent).text("type", DefaultType)
	e.Version, errs[4] = d.take(fields.Version, isNoVersion).version()
	e.Retracted, errs[5] = d.take(fields.Retracted, isAbsent).retracted()
	switch err := cmp.Or(errs[:]...); {
	case err != nil:
		return e, err
	case e.UserID == "":
		return e, missing(ErrNoUser, "user_id", fields.UserID)
	case e.Time.IsZero():
		return e, missing(ErrNoTime, "time", fields.Time)
	case e.ID == "" && e.Version > 1:
		return e, fmt.Errorf("id is missing: with event_version %d the record is a correction, which must name the event that it corrects", e.Version)
	}
	return e, nil
}

func isNoVersion(value string) bool {
	return isAbsent(value) || isString(value) && schemaVersion.MatchString(value)
}

// take finds the first of paths that has a value. A top-level member that it finds will not be an attribute.
func (d *Decoder) take(paths []string, skip func(value string) bool) source {
	for _, path := range paths {
		// Backwards, so that the longest name that fits the path wins.
		for i := len(d.members) - 1; i >= 0; i-- {
			m := &d.members[i]
			if !strings.HasPrefix(path, m.name) {
				continue
			}
			if value := m.find(path); !skip(value) {
				if m.name == path {
					m.text = ""
				}
				return source{path, value}
			}
		}
	}
	return source{}
}

// attributes joins the members that are left with those of the "attributes" object.
func (d *Decoder) attributes() ([]byte, error) {
	var wrapped Attributes
	b := append(d.buffer[:0], '{')
	for _, m := range d.members {
		if m.name == attributesName && isObject(m.value) {
			wrapped = StoredAttributes(m.value)
		} else if m.text != "" {
			b = append(append(b, m.text...), ',')
		}
	}
	d.buffer = b
	switch {
	case len(b) == 1:
		return append(b[:0], wrapped.text...), nil
	case wrapped.text == "":
		b[len(b)-1] = '}'
		return b, nil
	}
	text, err := d.json.canonical(append(b, wrapped.text[1:]...))
	if errors.Is(err, errRepeated) {
		err = fmt.Errorf("%w: inside attributes and beside it", err)
	}
	return append(b[:0], text...), err
}

// own copies the event's texts, so that it does not keep the whole record alive.
func (d *Decoder) own(e *Event, attributes []byte) {
	d.buffer = append(append(append(attributes, e.ID...), e.UserID...), e.Type...)
	text := d.texts.Copy(d.buffer)
	cut := func(size int) (head string) {
		head, text = text[:size], text[size:]
		return head
	}
	e.Attributes = Attributes{cut(len(attributes))}
	e.ID, e.UserID, e.Type = cut(len(e.ID)), cut(len(e.UserID)), cut(len(e.Type))
}

// deriveID hashes the event as read, so that how the record was spelled does not matter. Stored ids depend on it: it must never change.
func (d *Decoder) deriveID(e *Event, place []byte) string {
	b := append(binary.BigEndian.AppendUint32(d.buffer[:0], uint32(len(place))), place...)
	b = binary.BigEndian.AppendUint64(b, uint64(e.Time.UnixMicro()))
	for _, text := range [...]string{e.UserID, e.Type, e.Attributes.JSON()} {
		b = append(binary.BigEndian.AppendUint32(b, uint32(len(text))), text...)
	}
	d.buffer = b
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:16])
}

// Fields lists the names or dotted paths that each reserved field is read from. The first one present wins,
// and null or an empty string counts as absent. An empty list means the default name.
type Fields struct {
	ID        []string `yaml:"id"`
	UserID    []string `yaml:"user_id"`
	Time      []string `yaml:"time"`
	Type      []string `yaml:"type"`
	Version   []string `yaml:"event_version"`
	Retracted []string `yaml:"retracted"`
}

var defaultFields = Fields{
	ID:        []string{"id"},
	UserID:    []string{"user_id"},
	Time:      []string{"time", "event-time"},
	Type:      []string{"type"},
	Version:   []string{"event_version"},
	Retracted: []string{"retracted"},
}

const attributesName = "attributes"

// WithDefaults returns f with the default names in place of its empty lists.
func (f Fields) WithDefaults() Fields {
	or := func(names, defaults []string) []string {
		if len(names) == 0 {
			return defaults
		}
		return names
	}
	d := &defaultFields
	return Fields{or(f.ID, d.ID), or(f.UserID, d.UserID), or(f.Time, d.Time), or(f.Type, d.Type), or(f.Version, d.Version), or(f.Retracted, d.Retracted)}
}

// Decode wraps these when neither a record nor its origin gives the field.
var (
	ErrNoUser = errors.New("user_id is missing")
	ErrNoTime = errors.New("time is missing")
)

func missing(cause error, field string, names []string) error {
	return fmt.Errorf("%w: the record has no value in %s; if it is under another name, list that in events.fields.%s",
		cause, strings.Join(names, " or "), field)
}

// source is the value found for a reserved field. The zero value is an absent one.
type source struct {
	path  string
	value string // as JSON
}

// explain names the field and where its value came from.
func (s source) explain(field string, cause error) error {
	if s.path != field {
		return fmt.Errorf("%s (read from %s): %w", field, s.path, cause)
	}
	return fmt.Errorf("%s: %w", field, cause)
}

func (s source) refuse(field, cause string) error {
	shown := s.value
	if isString(shown) {
		shown = unquote(shown)
	}
	return s.explain(field, fmt.Errorf("%s %s", quoteShort(shown), cause))
}

func (s source) text(field, fallback string) (string, error) {
	switch {
	case s.value == "":
		return fallback, nil
	case isString(s.value), isNumber(s.value):
		return scalarText(s.value), nil
	}
	return "", s.refuse(field, "is neither a string nor a number")
}

func (s source) time(fallback time.Time) (time.Time, error) {
	if s.value == "" {
		return fallback.UTC().Truncate(time.Microsecond), nil
	}
	text, err := s.text("time", "")
	if err != nil {
		return time.Time{}, err
	}
	t, err := ParseTime(text)
	if err != nil {
		return time.Time{}, s.explain("time", err)
	}
	if t.IsZero() {
		return time.Time{}, s.refuse("time", "is what programs write for a time that was never set")
	}
	return t, nil
}

func (s source) version() (int64, error) {
	if s.value == "" {
		return 1, nil
	}
	version, err := strconv.ParseInt(scalarText(s.value), 10, 64)
	if err != nil || version < 1 {
		return 0, s.refuse("event_version", "is not a whole number from 1 to 2^63-1; "+
			"if it does not number corrections, set events.fields.event_version to another name")
	}
	return version, nil
}

// schemaVersion matches "1-0-2" and "1.0.2". Snowplow and others send their schema's version under the name event_version.
var schemaVersion = regexp.MustCompile(`^"\d+[-.]\d+[-.]\d+"$`)

func (s source) retracted() (bool, error) {
	if s.value == "" {
		return false, nil
	}
	retracted, err := strconv.ParseBool(scalarText(s.value))
	if err != nil {
		return false, s.refuse("retracted", "is neither true nor false")
	}
	return retracted, nil
}

// Texts makes strings that share blocks of memory, which costs the garbage collector much less than an allocation
// each. A string keeps its whole block alive, so clone one that outlives its neighbours. The zero value is ready.
type Texts struct{ block *strings.Builder } // a pointer, since a Builder must not be copied

const maxBlockBytes = 32 << 10

// Copy returns text as a string.
func (t *Texts) Copy(text []byte) string {
	if len(text) > maxBlockBytes/8 {
		return string(text)
	}
	if t.block == nil {
		t.block = new(strings.Builder)
	}
	if size := t.block.Cap(); size-t.block.Len() < len(text) {
		t.block.Reset()
		t.block.Grow(min(max(2*size, len(text)), maxBlockBytes)) // so that a few strings take little
	}
	t.block.Write(text)
	return t.block.String()[t.block.Len()-len(text):]
}
