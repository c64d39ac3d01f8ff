package events

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Fields lists the names or dotted paths that each reserved field is read from. The first one present wins,
// and null or an empty string counts as absent. An empty list means the default name.
type Fields struct{ ID, UserID, Time, Type, Version, Retracted []string }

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

// blame names the field and where its value came from.
func (s source) blame(field string, cause error) error {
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
	return s.blame(field, fmt.Errorf("%s %s", quoteShort(shown), cause))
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
		return time.Time{}, s.blame("time", err)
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
