package httpapi

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/binary"
	"io"
	"net/http"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/batchsize"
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
	held := &claim{room: a.room}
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
		return err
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
	patience := writeTimeout + batchsize.TimeFor(largest).Truncate(time.Second)
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go func() {
		idle := time.Duration(0)
		for before := a.Written(); idle < patience && pause(ctx, time.Second); {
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

func (a *api) receive(w http.ResponseWriter, r *http.Request, held *claim) (batch []events.Event, rejected []rejection, err error) {
	body, err := openBody(w, r, held)
	if err != nil {
		return nil, nil, err
	}
	decoder := a.decoders.Get().(*events.Decoder)
	defer a.decoders.Put(decoder)
	// Random bytes and then the index, so that identical events without ids stay apart.
	var place [16 + 4]byte
	rand.Read(place[:16])
	origin := events.Origin{Time: time.Now(), Place: place[:]}
	var checkSize func(*events.Event) error
	if a.SizeCheck != nil {
		checkSize = a.SizeCheck(r.Context())
	}
	rejected = []rejection{}
	var event events.Event // one for all, as checkSize moves it to the heap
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

// eachRecord goes by the content, as curl and many producers send a Content-Type that says nothing.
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
