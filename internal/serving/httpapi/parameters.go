package httpapi

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/crossfade/crossfade/events"
)

// Parameters holds the reader of each query parameter that a route takes.
type Parameters map[string]func(value string) error

// Read gives each parameter of a request to its reader, and refuses one that is unknown, repeated or bad.
func (p Parameters) Read(r *http.Request) error {
	return readParameters(r, p, func(read func(string) error, value string) error { return read(value) })
}

// readParameters is Read for readers of any type, each of which it calls through apply.
func readParameters[R any](r *http.Request, readers map[string]R, apply func(reader R, value string) error) error {
	seen := make([]string, 0, 8)
	for pair := range strings.SplitSeq(r.URL.RawQuery, "&") {
		if pair == "" {
			continue
		}
		name, escaped, _ := strings.Cut(pair, "=")
		value, err := url.QueryUnescape(escaped)
		switch reader, known := readers[name]; {
		case len(readers) == 0:
			err = errors.New("is unknown; this route takes none")
		case !known:
			err = fmt.Errorf("is unknown; the parameters are %s", strings.Join(slices.Sorted(maps.Keys(readers)), ", "))
		case slices.Contains(seen, name):
			err = errors.New("is given more than once")
		case err == nil:
			err = apply(reader, value)
		}
		if err != nil {
			return Problemf(http.StatusBadRequest, "parameter %.64q: %v", name, err)
		}
		seen = append(seen, name)
	}
	return nil
}

// Text reads a parameter that must not be empty.
func Text(target *string) func(string) error {
	return func(value string) error {
		*target = value
		if value == "" {
			return errors.New("is empty; leave it out")
		}
		return nil
	}
}

// Cursor reads a cursor, which may be empty for the first page.
func Cursor(target *string) func(string) error {
	return func(value string) error {
		*target = value
		return nil
	}
}

// Whole reads a whole number.
func Whole(target *int) func(string) error {
	return func(value string) (err error) {
		if *target, err = strconv.Atoi(value); err != nil {
			return errors.New("must be a whole number")
		}
		return nil
	}
}

// Flag reads true or false, and no other spelling.
func Flag(target *bool) func(string) error {
	return func(value string) error {
		if value != "true" && value != "false" {
			return errors.New("must be true or false")
		}
		*target = value == "true"
		return nil
	}
}

// Time reads a time as ParseTime does.
func Time(target *time.Time) func(string) error {
	return func(value string) (err error) {
		*target, err = ParseTime(value)
		return err
	}
}

// ParseTime reads a time from a query parameter.
func ParseTime(value string) (time.Time, error) {
	t, err := events.ParseTime(value)
	if i := strings.LastIndexByte(value, ' '); err != nil && i > 0 {
		// The + of an offset arrives as a space unless it was escaped.
		if withOffset, again := events.ParseTime(value[:i] + "+" + value[i+1:]); again == nil {
			t, err = withOffset, nil
		}
	}
	if t.IsZero() { // which a Query takes for no bound
		t = events.MinTime
	}
	return t, err
}
