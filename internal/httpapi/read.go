package httpapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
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
	var q repository.Query
	if err := pageParameters(&q).Read(r); err != nil {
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

func pageParameters(q *repository.Query) Parameters {
	return Parameters{
		"from": Time(&q.From), "to": Time(&q.To), "type": Text(&q.Type), "cursor": Cursor(&q.Cursor),
		"limit": func(value string) (err error) {
			if q.Limit, err = strconv.Atoi(value); err != nil || q.Limit < 1 || q.Limit > repository.MaxLimit {
				return fmt.Errorf("must be a whole number from 1 to %d", repository.MaxLimit)
			}
			return nil
		},
		"versions": func(value string) error {
			if q.AllVersions = value == "all"; !q.AllVersions && value != "latest" {
				return errors.New("must be all or latest")
			}
			return nil
		},
	}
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
