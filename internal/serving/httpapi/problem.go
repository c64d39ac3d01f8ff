package httpapi

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
)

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
	return &Problem{Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...)}
}

func (p *Problem) Error() string { return p.Detail }

// problemFor keeps a store's own errors, which name servers and may quote other people's events, for the log.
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
	if route == "/v1/events" {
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
