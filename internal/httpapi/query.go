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
	"github.com/crossfade/crossfade/repository"
)

// parameters holds the reader of each query parameter.
var parameters = map[string]func(q *repository.Query, value string) (err error){
	"from": func(q *repository.Query, value string) (err error) {
		q.From, err = ParseTime(value)
		return err
	},
	"to": func(q *repository.Query, value string) (err error) {
		q.To, err = ParseTime(value)
		return err
	},
	"type": func(q *repository.Query, value string) error {
		if q.Type = value; value == "" {
			return errors.New("is empty; leave it out to get every type")
		}
		return nil
	},
	"limit": func(q *repository.Query, value string) (err error) {
		if q.Limit, err = strconv.Atoi(value); err != nil || q.Limit < 1 || q.Limit > repository.MaxLimit {
			return fmt.Errorf("must be a whole number from 1 to %d", repository.MaxLimit)
		}
		return nil
	},
	"cursor": func(q *repository.Query, value string) error {
		q.Cursor = value
		return nil
	},
	"versions": func(q *repository.Query, value string) error {
		if q.AllVersions = value == "all"; !q.AllVersions && value != "latest" {
			return errors.New("must be all or latest")
		}
		return nil
	},
}

func parseQuery(raw string) (q repository.Query, err error) {
	seen := make([]string, 0, 8)
	for pair := range strings.SplitSeq(raw, "&") {
		if pair == "" {
			continue
		}
		name, escaped, _ := strings.Cut(pair, "=")
		value, err := url.QueryUnescape(escaped)
		switch set := parameters[name]; {
		case set == nil:
			err = fmt.Errorf("is unknown; the parameters are %s", strings.Join(slices.Sorted(maps.Keys(parameters)), ", "))
		case slices.Contains(seen, name):
			err = errors.New("is given more than once")
		case err == nil:
			err = set(&q, value)
		}
		if err != nil {
			return q, Problemf(http.StatusBadRequest, "parameter %.64q: %v", name, err)
		}
		seen = append(seen, name)
	}
	return q, nil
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
