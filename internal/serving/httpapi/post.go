package httpapi

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/batchsize"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/intake/importer"
)

const (
	// writeTimeout is how long a POST waits while no event at all is stored.
	writeTimeout = 15 * time.Second
	// longestWrite bounds the wait of a POST whose own events keep failing while others are stored.
	longestWrite = 15 * time.Minute
)

type receipt struct {
	Accepted int         `json:"accepted"`
	Rejected []rejection `json:"rejected"`
}

type rejection struct {
	Index  int    `json:"index"`
	Reason string `json:"reason"`
}

// post reads the whole body before it writes, so that a request which is refused stores nothing.
func (a *api) post(w http.ResponseWriter, r *http.Request) error {
	held := &reservation{pool: a.postPool}
	defer held.release()
	batch, rejected, err := a.receive(w, r, held)
	if err != nil {
		held.release()
		RefuseBody(w, r, bodyProblem(err))
		return nil
	}
	if len(batch) == 0 {
		a.metrics.rejected.Add(float64(len(rejected)))
		return noneValid(rejected)
	}
	if err := a.write(r.Context(), batch); err != nil {
		return writeError{err}
	}
	allowAnswer(w)
	a.metrics.accepted.Add(float64(len(batch)))
	a.metrics.rejected.Add(float64(len(rejected)))
	status := http.StatusOK
	if a.Queued {
		status = http.StatusAccepted
	}
	SendJSON(w, status, &receipt{len(batch), rejected})
	return nil
}

// write waits for as long as the store makes progress. A fixed deadline would refuse a large body for ever over a slow link.
func (a *api) write(ctx context.Context, batch []events.Event) error {
	ctx, cancel := context.WithTimeout(ctx, longestWrite)
	defer cancel()
	largest := 0
	for i := range batch {
		largest = max(largest, len(batch[i].Attributes.JSON()))
	}
	idleTimeout := writeTimeout + batchsize.TimeFor(largest).Truncate(time.Second)
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go func() {
		idle := time.Duration(0)
		for before := a.Written(); idle < idleTimeout && periodic.Sleep(ctx, time.Second) == nil; {
			idle += time.Second
			if now := a.Written(); now != before {
				before, idle = now, 0
			}
		}
		giveUp(context.DeadlineExceeded)
	}()
	return a.Writer.Write(ctx, batch)
}

func noneValid(rejected []rejection) *Problem {
	p := Problemf(http.StatusBadRequest, "the body holds no event: send a JSON object, an array of them or JSON Lines")
	if len(rejected) > 0 {
		p.Detail = "no event is valid; the first: " + rejected[0].Reason
	}
	p.Accepted, p.Rejected = new(0), rejected
	return p
}

func (a *api) receive(w http.ResponseWriter, r *http.Request, held *reservation) (batch []events.Event, rejected []rejection, err error) {
	body, err := openBody(w, r, held)
	if err != nil {
		return nil, nil, err
	}
	decoder := a.decoders.Get().(*events.Decoder)
	defer a.decoders.Put(decoder)
	// Random bytes and then the index, so that identical events without ids get different ones.
	var place [16 + 4]byte
	rand.Read(place[:16])
	origin := events.Origin{Time: time.Now(), Place: place[:]}
	var checkSize func(*events.Event) error
	if a.SizeCheck != nil {
		checkSize = a.SizeCheck(r.Context())
	}
	rejected = []rejection{}
	var event events.Event // shared by all records, since checkSize makes it escape to the heap
	err = eachRecord(body, func(_ int64, data []byte, invalid error) error {
		index := len(batch) + len(rejected)
		if index == maxEvents {
			return errTooManyEvents
		}
		if !held.grow(r.Context(), eventOverheadBytes) {
			return errBusy
		}
		if invalid == nil {
			binary.BigEndian.PutUint32(place[16:], uint32(index))
			event, invalid = decoder.Decode(data, origin)
		}
		if invalid == nil && checkSize != nil {
			invalid = checkSize(&event)
		}
		if invalid != nil {
			rejected = append(rejected, rejection{index, invalid.Error()})
		} else {
			batch = append(batch, event)
		}
		return nil
	})
	return batch, rejected, err
}

// eachRecord detects the format from the content, since curl and many producers send a meaningless Content-Type.
func eachRecord(body io.Reader, visit func(line int64, data []byte, err error) error) error {
	buffered := bufio.NewReaderSize(body, 16)
	switch first, err := buffered.Peek(1); {
	case err == io.EOF:
		return nil
	case err != nil:
		return err
	case events.IsMsgpackMap(first[0]):
		data, err := io.ReadAll(buffered)
		if err != nil {
			return err
		}
		return visit(1, data, nil)
	}
	return importer.Records(buffered, visit)
}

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
func openBody(w http.ResponseWriter, r *http.Request, held *reservation) (io.Reader, error) {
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
	return reservingReader{r.Context(), body, held}, nil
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

// reservingReader reserves memory for the bytes that have arrived, so a client cannot take memory merely by announcing a body.
type reservingReader struct {
	request context.Context
	body    io.Reader
	held    *reservation
}

func (r reservingReader) Read(p []byte) (int, error) {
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
