package httpapi

import (
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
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
