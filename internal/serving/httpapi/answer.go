package httpapi

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/crossfade/crossfade/internal/serving/advice"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	plainText = "text/plain; charset=utf-8"
	jsonType  = "application/json"
)

// Answer returns a handler that sends what find returns as JSON, unless that fails.
func Answer[T any](find func(*http.Request) (T, error)) HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) error {
		value, err := find(r)
		if err == nil {
			SendJSON(w, http.StatusOK, value)
		}
		return err
	}
}

// SendJSON answers with a value that can always be marshalled.
func SendJSON[T any](w http.ResponseWriter, status int, value T) { sendAs(w, status, jsonType, value) }

func sendAs[T any](w http.ResponseWriter, status int, contentType string, value T) {
	// Bad UTF-8 in a quoted input is replaced, and nothing else in these types can fail.
	body, _ := json.Marshal(value, jsontext.AllowInvalidUTF8(true))
	send(w, status, contentType, append(body, '\n'))
}

func send(w http.ResponseWriter, status int, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that has gone needs no answer
}

const (
	problemType = "application/problem+json"

	statusClientGone = 499 // as in nginx; it keeps a client that hung up from counting as our failure
)

// Problem is an error in the form of RFC 9457.
type Problem struct {
	Title    string      `json:"title"`
	Status   int         `json:"status"`
	Detail   string      `json:"detail"`
	Accepted *int        `json:"accepted,omitzero"`
	Rejected []rejection `json:"rejected,omitzero"`
}

// Problemf returns an error that is shown to the caller as it is.
func Problemf(status int, format string, args ...any) *Problem {
	return &Problem{Title: http.StatusText(status), Status: status, Detail: advice.Add(fmt.Sprintf(format, args...))}
}

func (p *Problem) Error() string { return p.Detail }

// writeError is a failure to store the events of a POST.
type writeError struct{ error }

func (e writeError) Unwrap() error { return e.error }

// problemFor turns an error into an answer. A store's own error goes only to the log, since it names servers and may quote
// other people's events.
func (a *api) problemFor(r *http.Request, route string, err error) *Problem {
	if p, ok := errors.AsType[*Problem](err); ok {
		return p
	}
	switch {
	case errors.Is(err, driver.ErrInvalid):
		return Problemf(http.StatusBadRequest, "%v", err)
	case errors.Is(err, repository.ErrUnknownIndex):
		return Problemf(http.StatusNotFound, "%v", err)
	case errors.Is(err, repository.ErrIndexNotBuilt):
		return Problemf(http.StatusConflict, "%v", err)
	case r.Context().Err() != nil:
		return Problemf(statusClientGone, "the client closed the connection")
	}
	a.logFailure.Do(func() { a.Log.Warn("requests are failing", "route", route, "error", err) })
	if errors.As(err, &writeError{}) {
		return Problemf(http.StatusServiceUnavailable, "the events could not all be stored: send them again. The tracker's log has the cause")
	}
	return Problemf(http.StatusServiceUnavailable, "the store could not answer: try again. The tracker's log has the cause")
}

func (p *Problem) send(w http.ResponseWriter) {
	if p.Status == http.StatusServiceUnavailable || p.Status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	sendAs(w, p.Status, problemType, p)
}
