//go:build linux

package bench

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"github.com/crossfade/crossfade/test/rig"
)

// client keeps its connections, as a real one does and the rig's does not.
var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}}

func call(tracker *rig.Tracker, method, path string, body []byte) rig.Response {
	return callURL(method, tracker.URL()+path, body)
}

func callURL(method, url string, body []byte) rig.Response {
	request, err := http.NewRequestWithContext(context.Background(), method, url, bytes.NewReader(body))
	if err != nil {
		return rig.Response{Body: []byte(err.Error())}
	}
	response, err := client.Do(request)
	if err != nil {
		return rig.Response{Body: []byte(err.Error())}
	}
	defer response.Body.Close()
	answer := bytes.NewBuffer(make([]byte, 0, max(response.ContentLength, 0)+bytes.MinRead))
	if _, err := io.Copy(answer, response.Body); err != nil {
		return rig.Response{Body: []byte(err.Error())}
	}
	return rig.Response{Code: response.StatusCode, Store: response.Header.Get("Crossfade-Store"), Body: answer.Bytes()}
}

func get(tracker *rig.Tracker, path string) rig.Response {
	return call(tracker, http.MethodGet, path, nil)
}
