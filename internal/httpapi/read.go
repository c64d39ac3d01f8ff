package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/crossfade/crossfade/repository"
)

const (
	readTimeout    = 10 * time.Second
	maxPooledBytes = 1 << 20
)

// Limits of the reads under way. A read holds room for its limit, and then for its answer until that is sent.
const (
	maxReadBytes    = 48 << 20
	bytesPerEvent   = 1 << 10
	readRoomTimeout = 2 * time.Second
)

var errTooManyReads = Problemf(http.StatusTooManyRequests, "too many reads are under way: try again shortly, or with a lower limit")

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
	q, err := parseQuery(r.URL.RawQuery)
	if err != nil {
		return err
	}
	held := claim{room: a.readRoom}
	defer held.release()
	if !held.await(r.Context(), int64(cmp.Or(q.Limit, repository.DefaultLimit))*bytesPerEvent, readRoomTimeout) {
		return cmp.Or[error](r.Context().Err(), errTooManyReads)
	}
	ctx, cancel := context.WithTimeout(r.Context(), readTimeout)
	defer cancel()
	page, err := read(ctx, q)
	if err != nil {
		return err
	}
	buffer := buffers.Get().(*[]byte)
	*buffer = appendPage((*buffer)[:0], page)
	if !held.resize(min(int64(len(*buffer)), maxReadBytes)) {
		return errTooManyReads
	}
	w.Header().Set("Crossfade-Store", page.Store)
	send(w, http.StatusOK, jsonType, *buffer)
	if cap(*buffer) <= maxPooledBytes {
		buffers.Put(buffer)
	}
	return nil
}

func appendPage(b []byte, page repository.Page) []byte {
	b = append(b, `{"events":[`...)
	for i := range page.Events {
		if i > 0 {
			b = append(b, ',')
		}
		b = page.Events[i].AppendJSON(b)
	}
	b = append(b, ']')
	if page.Next != "" {
		b, _ = jsontext.AppendQuote(append(b, `,"next":`...), page.Next) // a cursor is ASCII
	}
	return append(b, "}\n"...)
}
