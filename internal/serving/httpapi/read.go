package httpapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/crossfade/crossfade/internal/intake/ingest"
	"github.com/crossfade/crossfade/repository"
)

const (
	readTimeout = 10 * time.Second
	// An answer is written in chunks, so that it is never in memory twice.
	chunkBytes     = 32 << 10
	maxPooledBytes = 4 * chunkBytes
)

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func (a *api) history(w http.ResponseWriter, r *http.Request) error {
	return a.servePage(w, r, func(ctx context.Context, q repository.Query) (repository.Page, error) {
		return a.Reader.History(ctx, r.PathValue("user_id"), q)
	})
}

func (a *api) lookup(w http.ResponseWriter, r *http.Request) error {
	return a.servePage(w, r, func(ctx context.Context, q repository.Query) (repository.Page, error) {
		return a.Reader.Lookup(ctx, r.PathValue("index"), r.PathValue("value"), q)
	})
}

func (a *api) servePage(w http.ResponseWriter, r *http.Request, read func(context.Context, repository.Query) (repository.Page, error)) error {
	var q repository.Query
	if err := readParameters(r, pageParameters, func(read pageParameter, value string) error { return read(&q, value) }); err != nil {
		return err
	}
	budget := &readBudget{pools: a.readPools, timeout: readTimeout}
	defer budget.held.release()
	var page repository.Page
	err := budget.run(r.Context(), cmp.Or(q.Limit, repository.DefaultLimit), func(ctx context.Context) (err error) {
		page, err = read(ctx, q)
		return err
	})
	if err != nil {
		return err
	}
	budget.held.shrink(pageSize(page))
	w.Header().Set("Crossfade-Store", page.Store)
	sendPage(newDownload(w, &budget.held), page)
	return nil
}

// pageSize is the memory that a page takes while it is sent.
func pageSize(page repository.Page) int64 {
	size, largest := 0, 0
	for i := range page.Events {
		size += ingest.Size(&page.Events[i])
		largest = max(largest, ingest.Size(&page.Events[i]))
	}
	return int64(size + chunkBytes + largest)
}

// pageParameter reads one parameter of a page into its query.
type pageParameter func(q *repository.Query, value string) error

var pageParameters = map[string]pageParameter{
	"from":   func(q *repository.Query, value string) error { return Time(&q.From)(value) },
	"to":     func(q *repository.Query, value string) error { return Time(&q.To)(value) },
	"type":   func(q *repository.Query, value string) error { return Text(&q.Type)(value) },
	"cursor": func(q *repository.Query, value string) error { return Cursor(&q.Cursor)(value) },
	"limit": func(q *repository.Query, value string) error {
		if Whole(&q.Limit)(value) != nil || q.Limit < 1 || q.Limit > repository.MaxLimit {
			return fmt.Errorf("must be a whole number from 1 to %d", repository.MaxLimit)
		}
		return nil
	},
	"versions": func(q *repository.Query, value string) error {
		if value != "all" && value != "latest" {
			return errors.New("must be all or latest")
		}
		q.AllVersions = value == "all"
		return nil
	},
}

func sendPage(w http.ResponseWriter, page repository.Page) {
	buffer := buffers.Get().(*[]byte)
	b := append((*buffer)[:0], `{"events":[`...)
	defer func() {
		*buffer = b
		if cap(b) <= maxPooledBytes {
			buffers.Put(buffer)
		}
	}()
	w.Header().Set("Content-Type", jsonType)
	begun := false
	for i := range page.Events {
		if len(b) >= chunkBytes {
			if _, err := w.Write(b); err != nil {
				return // the connection is broken, so the client sees that the answer is cut off
			}
			b = b[:0]
			begun = true
		}
		if i > 0 {
			b = append(b, ',')
		}
		b = page.Events[i].AppendJSON(b)
	}
	b = append(b, ']')
	if page.Next != "" {
		b, _ = jsontext.AppendQuote(append(b, `,"next":`...), page.Next) // a cursor is ASCII
	}
	b = append(b, "}\n"...)
	if !begun {
		w.Header().Set("Content-Length", strconv.Itoa(len(b)))
	}
	_, _ = w.Write(b) // a client that has gone needs no answer
}

// download is an answer whose memory is held until the client has taken it.
type download struct {
	http.ResponseWriter
	transfer transfer
}

func newDownload(w http.ResponseWriter, held *reservation) *download {
	return &download{w, transfer{held: held, setDeadline: http.NewResponseController(w).SetWriteDeadline}}
}

// Write sends a chunk at a time, so that a slow client's progress is seen.
func (d *download) Write(p []byte) (sent int, err error) {
	for chunk := range slices.Chunk(p, 2*chunkBytes) {
		allowAnswer(d.ResponseWriter)
		n, err := d.transfer.move(d.ResponseWriter.Write, chunk)
		sent += n
		if err != nil {
			return sent, err
		}
	}
	return sent, nil
}

type readPoolsKey struct{}

// withReadPools lets a Part's handler use AnswerEvents.
func (a *api) withReadPools(handle HandlerFunc) HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) error {
		return handle(w, r.WithContext(context.WithValue(r.Context(), readPoolsKey{}, a.readPools)))
	}
}

// AnswerEvents is Answer for a Part's route that reads events into its answer, within the memory for reads.
// Find may be called again, if it first had too little.
func AnswerEvents[T any](timeout time.Duration, find func(context.Context, *http.Request) (T, error)) HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) error {
		budget := &readBudget{pools: r.Context().Value(readPoolsKey{}).(readPools), timeout: timeout}
		defer budget.held.release()
		var value T
		err := budget.run(r.Context(), repository.DefaultLimit, func(ctx context.Context) (err error) {
			value, err = find(ctx, r)
			return err
		})
		if err != nil {
			return err
		}
		w.Header().Set("Content-Type", jsonType)
		// Nothing can fail but the connection, and a client that has gone needs no answer.
		_ = json.MarshalWrite(newDownload(w, &budget.held), value, jsontext.AllowInvalidUTF8(true))
		return nil
	}
}
