package httpapi

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/crossfade/crossfade/events"
)

func zipped(text string) string {
	var b bytes.Buffer
	w, _ := gzip.NewWriterLevel(&b, gzip.BestSpeed)
	_, _ = io.WriteString(w, text)
	w.Close()
	return b.String()
}

func TestFormsOfBody(t *testing.T) {
	const a, b = `{"id":"a","visitor":"u","time":1}`, `{"id":"b","visitor":"u","time":2}`
	packed, err := msgpack.Marshal(map[string]any{"id": "a", "visitor": "u", "time": 1})
	if err != nil {
		t.Fatal(err)
	}
	for body, want := range map[string]string{
		a: "a", string(packed): "a", "[" + a + ",\n" + b + "]": "b a", a + "\r\n\n" + b + "\n": "b a", a + b: "b a",
	} {
		for encoding, body := range map[string]string{"": body, "gzip": zipped(body)} {
			s := newTracker(t, Options{Fields: events.Fields{UserID: []string{"visitor"}}})
			s.contains(s.post(200, body, "Content-Encoding", encoding), `"rejected":[]`)
			if got := s.ids("/v1/users/u/events"); got != want {
				t.Errorf("%q stored %q, want %q", body, got, want)
			}
		}
	}
}

func TestIdenticalEventsWithoutIDsAreAllKept(t *testing.T) {
	s := newTracker(t, Options{Queued: true})
	const click = `{"user_id":"u","time":1}`
	s.post(202, click+click)
	s.post(202, click)
	before := time.Now().Truncate(time.Microsecond)
	s.post(202, event)
	if got := decoded[page](s, s.get(200, "/v1/users/u/events")).Events; len(got) != 4 || got[0].Time.Before(before) {
		t.Errorf("got %v; want four, the newest with its time of arrival", got)
	}
}

func TestInvalidEventsAreListed(t *testing.T) {
	s := newTracker(t, Options{})
	got := decoded[receipt](s, s.post(200, "{}\n"+event+"\n{\"user_id\":\xff\n"+event))
	if got.Accepted != 2 || len(got.Rejected) != 2 || got.Rejected[1].Index != 2 || !strings.Contains(got.Rejected[0].Reason, "user_id") {
		t.Errorf("%+v", got)
	}
	s.contains(s.post(400, "[1]"), `"accepted":0,"rejected":[{"index":0,"reason":"`)
	s.contains(s.post(400, ""), `"accepted":0,"rejected":[]`)
}

func TestRefusedBodyStoresNothing(t *testing.T) {
	s := newTracker(t, Options{})
	s.post(400, "["+event+","+event)
	whole := zipped(event)
	s.post(400, whole[:len(whole)-1], "Content-Encoding", "gzip")
	s.post(400, event, "Content-Encoding", "gzip")
	s.post(415, event, "Content-Encoding", "br")
	s.contains(s.post(413, event+strings.Repeat("\n1", maxEvents)), "50000 events")
	padded := event + strings.Repeat("\n", maxBodyBytes)
	s.contains(s.post(413, padded, "Expect", "100-continue"), "16 MiB")
	s.contains(s.post(413, zipped(padded), "Content-Encoding", "gzip"), "16 MiB")
	if ids := s.ids("/v1/users/u/events"); ids != "" {
		t.Errorf("stored %s", ids)
	}
	if !s.postPool.TryAcquire(maxBytesInFlight) {
		t.Error("refused requests still hold memory")
	}
}

func TestLargestRequestFits(t *testing.T) {
	if largest := maxBodyBytes + maxEvents*eventOverheadBytes; largest > maxBytesInFlight {
		t.Errorf("a request of %d bytes would never fit", largest)
	}
}

func TestStalledStoreBoundsMemoryAndEndsIn503(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		a := newAPI(Options{Log: slog.New(slog.NewTextHandler(&log, nil)), Writer: writerFunc(func(ctx context.Context, _ []events.Event) error {
			<-ctx.Done()
			return errors.New("server east is down")
		})})
		handler := a.router()
		post := func(status int, body io.Reader) {
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), "POST", "/v1/events", body))
			if w.Code != status || w.Header().Get("Retry-After") == "" || strings.Contains(w.Body.String(), "east") {
				t.Errorf("got %d %v %s, want %d", w.Code, w.Header(), w.Body, status)
			}
		}
		body := event + strings.Repeat(" ", 1000)
		a.postPool.TryAcquire(maxBytesInFlight - 3000) // leaves room for two
		go post(503, strings.NewReader(body))
		go post(503, strings.NewReader(body))
		synctest.Wait()
		post(429, strings.NewReader(body))
		post(429, io.MultiReader(strings.NewReader(body))) // of unknown length
		time.Sleep(writeTimeout)
		synctest.Wait()
		if strings.Count(log.String(), "east") != 1 {
			t.Errorf("want the cause logged once: %s", &log)
		}
		post(503, strings.NewReader(body))
	})
}

func TestEventTooLargeForTheWriterIsRejectedAlone(t *testing.T) {
	s := newTracker(t, Options{SizeCheck: func(context.Context) func(*events.Event) error {
		return func(e *events.Event) error {
			if e.ID == "large" {
				return errors.New("too large")
			}
			return nil
		}
	}})
	s.contains(s.post(200, `{"id":"large","user_id":"u"}{"id":"small","user_id":"u"}`), `"rejected":[{"index":0,"reason":"too large"}]`)
	if ids := s.ids("/v1/users/u/events"); ids != "small" {
		t.Errorf("stored %q", ids)
	}
}
