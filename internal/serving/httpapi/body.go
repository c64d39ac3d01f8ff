package httpapi

import (
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
)

// Limits of POST. The largest request must fit in maxBytesInFlight, or it would be told to retry for ever.
const (
	maxBodyBytes       = 16 << 20 // both as sent and after decompression
	maxEvents          = 50_000
	maxBytesInFlight   = 32 << 20 // of all requests together
	eventOverheadBytes = 256      // what an event or a rejection takes beyond its text
)

var (
	errBodyTooLarge  = Problemf(http.StatusRequestEntityTooLarge, "the body is over the limit of %d MiB: split it. Nothing was stored", maxBodyBytes>>20)
	errTooManyEvents = Problemf(http.StatusRequestEntityTooLarge, "the body is over the limit of %d events: split it. Nothing was stored", maxEvents)
	errStalled       = Problemf(http.StatusRequestTimeout, "the body stalled while other requests waited for its memory: send it again. Nothing was stored")
	errBusy          = Problemf(http.StatusTooManyRequests, "too many events are waiting to be stored: send these again shortly. Nothing was stored")
)

// openBody returns the decompressed body, whose bytes count against held.
func openBody(w http.ResponseWriter, r *http.Request, held *claim) (io.Reader, error) {
	// What can never fit is refused before it is sent.
	if r.ContentLength > maxBodyBytes {
		return nil, errBodyTooLarge
	}
	arriving := &upload{r.Body, transfer{held: held, setDeadline: http.NewResponseController(w).SetReadDeadline}}
	body := http.MaxBytesReader(w, arriving, maxBodyBytes)
	switch strings.ToLower(r.Header.Get("Content-Encoding")) {
	case "", "identity":
	case "gzip", "x-gzip":
		unzipped, err := gzip.NewReader(body)
		if err != nil {
			return nil, err
		}
		body = http.MaxBytesReader(w, unzipped, maxBodyBytes)
	default:
		w.Header().Set("Accept-Encoding", "gzip")
		return nil, Problemf(http.StatusUnsupportedMediaType, "Content-Encoding must be gzip, or left out")
	}
	return claimedReader{r.Context(), body, held}, nil
}

// upload is a body as the client sends it.
type upload struct {
	io.ReadCloser
	transfer transfer
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.transfer.move(u.ReadCloser.Read, p)
	if u.transfer.wasEnded() {
		return 0, errStalled
	}
	return n, err
}

// claimedReader claims the bytes that have arrived, so a client cannot hold room by announcing a body.
type claimedReader struct {
	request context.Context
	body    io.Reader
	held    *claim
}

func (r claimedReader) Read(p []byte) (int, error) {
	n, err := r.body.Read(p)
	if !r.held.grow(r.request, int64(n)) {
		return 0, errBusy
	}
	return n, err
}

// bodyProblem explains why a body was not read to its end.
func bodyProblem(err error) *Problem {
	if p, ok := errors.AsType[*Problem](err); ok {
		return p
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return errBodyTooLarge
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return Problemf(http.StatusRequestTimeout, "the body did not arrive within %.0f s. Nothing was stored", receiveTimeout.Seconds())
	}
	return Problemf(http.StatusBadRequest, "the body cannot be read: %v. Nothing was stored", err)
}

// RefuseBody answers at once, and then discards the rest of the body for a while. Many clients read nothing until
// they have sent it all, and would otherwise see a broken connection in place of the answer.
func RefuseBody(w http.ResponseWriter, r *http.Request, p *Problem) {
	const linger = 10 * time.Second
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	w.Header().Set("Connection", "close")
	p.send(w)
	if control.Flush() == nil && control.SetReadDeadline(time.Now().Add(linger)) == nil {
		_, _ = io.CopyN(io.Discard, r.Body, 4*maxBodyBytes)
	}
}
