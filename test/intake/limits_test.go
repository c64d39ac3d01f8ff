//go:build linux

package intake

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// The limits as docs/limits.md states them.
const (
	maxID, maxType, maxAttributes, maxDepth, maxRecord = 512, 255, 960_000, 64, 6 << 20
	maxBody, maxEventsPerPost                          = 16 << 20, 50_000
)

func TestLimits(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	var url string
	testenv.Await(t, "the tracker's address", func() bool {
		for _, tracker := range rig.Object[struct {
			Trackers []struct{ Address string } `json:"trackers"`
		}](s.Run("migrator status --json")).Trackers {
			url = "http://" + tracker.Address + "/v1/events"
		}
		return strings.Contains(url, "127.0.0.1")
	})
	s.batchesPastTheLimit(url)
	s.holdsInAll(s.largestEvents(url) + s.eventsPastALimit(url))
}

// post checks the status of a POST, and that its answer has each text.
func (s *site) post(url, encoding, body string, code int, texts ...string) {
	s.T.Helper()
	request, err := http.NewRequestWithContext(s.T.Context(), http.MethodPost, url, strings.NewReader(body))
	must(s.T, err)
	request.Header.Set("Content-Encoding", encoding)
	request.Header.Set("Expect", "100-continue") // or an early refusal could reset the connection before it is read
	response, err := http.DefaultClient.Do(request)
	must(s.T, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(s.T, err)
	for _, text := range texts {
		if response.StatusCode != code || !strings.Contains(string(answer), text) {
			s.T.Errorf("a POST of %.60q got %d %.300s, want %d and %q", body, response.StatusCode, answer, code, text)
		}
	}
}

// nested returns a member that takes the attributes to a depth.
func nested(depth int) string {
	return `"deep":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1)
}

// filled pads members until their object has a size. The text is random, so compression does not hide that size.
func filled(members string, size int) string {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	random := rand.New(rand.NewPCG(1, 2))
	text := make([]byte, size-len(`{,"text":""}`)-len(members))
	for i := range text {
		text[i] = letters[random.IntN(len(letters))]
	}
	return members + `,"text":"` + string(text) + `"`
}

// largestEvents sends, by each way in, an event that is at every limit at once.
func (s *site) largestEvents(url string) int {
	attributes := filled(`"campaign_id":4,"click_id":"largest",`+nested(maxDepth), maxAttributes)
	ways := map[string]func(record string){
		"k": func(record string) { s.produce(record) },
		"p": func(record string) { s.post(url, "", record, http.StatusAccepted, `"accepted":1`) },
		"i": func(record string) {
			s.WriteFile("largest.jsonl", []byte("{"+strings.Repeat(" ", maxRecord-len(record))+record[1:]+"\n"))
			s.Run("tracker import largest.jsonl")
		},
	}
	for way, send := range ways {
		user := strings.Repeat(way, maxID)
		largest := strings.Replace(event(user, user, moment, attributes), `"type":"event"`, `"type":"`+strings.Repeat("t", maxType)+`"`, 1)
		send(largest)
		s.bothHold(user, largest)
	}
	return len(ways)
}

// eventsPastALimit sends each by each way in, and a good event behind them.
func (s *site) eventsPastALimit(url string) int {
	with := func(members string) string {
		return fmt.Sprintf(`{"user_id":"over","time":%d,%s}`, moment.Unix(), members)
	}
	padding := strings.Repeat(" ", maxRecord+1-len(with(`"a":1`)))
	cases := []struct{ record, reason string }{
		{with(`"id":"` + strings.Repeat("x", maxID+1) + `"`), "512"},
		{event("1", strings.Repeat("x", maxID+1), moment, ""), "512"},
		{with(`"type":"` + strings.Repeat("x", maxType+1) + `"`), "255"},
		{with(filled(`"a":1`, maxAttributes+1)), "960000"},
		{with(nested(maxDepth + 1)), "64"},
		{with(nested(400_000)), "64"},
		{with(padding + `"a":1`), "6291456"},
		{event("1", "over", moment.AddDate(8000, 0, 0), ""), "time"},
	}
	var records []string
	for _, c := range cases {
		records = append(records, c.record)
		s.post(url, "", c.record, http.StatusBadRequest, c.reason)
	}
	byFile, byKafka, byPost := event("3", "within", moment, ""), event("2", "within", moment, ""), event("1", "within", moment, "")
	lines := strings.Join(records, "\n") + "\n"
	s.post(url, "", lines+byPost, http.StatusAccepted, `"accepted":1`, fmt.Sprintf(`"index":%d`, len(cases)-1))

	s.WriteFile("over.jsonl", []byte(lines+byFile))
	complaints := strings.Split(s.Try("tracker import over.jsonl").Exits(1).Says(fmt.Sprintf("1 accepted, %d rejected", len(cases))).Stderr, "\n")

	first := s.consume(append(records, byKafka)...)
	letters := s.letters()
	for i, c := range cases {
		letters[first+int64(i)].refused(s.T, c.record, c.reason)
		if !strings.Contains(complaints[i], fmt.Sprintf("line %d:", i+1)) || !strings.Contains(complaints[i], c.reason) {
			s.T.Errorf("import said %q of line %d, want %q", complaints[i], i+1, c.reason)
		}
	}
	s.bothHold("within", byFile, byKafka, byPost)
	return 3
}

// batchesPastTheLimit sends valid events, of which none may be stored.
func (s *site) batchesPastTheLimit(url string) {
	const small = `{"user_id":"batch"}` + "\n"
	s.post(url, "", strings.Repeat(small, maxEventsPerPost+1), http.StatusRequestEntityTooLarge, "50000")
	large := small + strings.Repeat("\n", maxBody+1-len(small))
	s.post(url, "", large, http.StatusRequestEntityTooLarge, "16 MiB")

	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err := io.WriteString(packer, large)
	must(s.T, err)
	must(s.T, packer.Close())
	s.post(url, "gzip", packed.String(), http.StatusRequestEntityTooLarge, "16 MiB")
}
