package alert

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
)

var start = time.Date(2027, 3, 1, 0, 0, 0, 0, time.UTC)

func hour(n int) time.Time { return start.Add(time.Duration(n) * time.Hour) }

var must = testenv.Must

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(Alert{})); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func load(t testing.TB, alerts string) *config.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "c.yaml")
	must(t, os.WriteFile(path, []byte("indexes: [{name: campaign}]\nrollups: [{name: spend, index: campaign, value: cost}]\nalerts:\n"+alerts), 0o600))
	c, err := config.Load(path)
	must(t, err)
	return c
}

func newTable(t testing.TB) driver.Table {
	t.Helper()
	store, err := embedded.Open(filepath.Join(t.TempDir(), "db"))
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return store.Table()
}

// site is a rollup with one event a bucket, a clock and a webhook, around which a test steps its workers by hand.
type site struct {
	t       testing.TB
	config  *config.Config
	control *control.Control
	now     time.Time
	series  map[string]map[time.Time]float64
	reads   atomic.Int64

	fleet          func() []Intake
	stalled        string
	stale, late    time.Time // if set, how fresh the rollup is for all events, and for late ones
	keptFrom       time.Time
	wrong, lagging string // keys with a fault
	queued         bool

	mu       sync.Mutex
	log      strings.Builder
	answer   func(notice) int // nil accepts
	received []notice
}

func newSite(t testing.TB, alerts string) *site {
	s := &site{t: t, control: control.New(newTable(t), nil, "test"), now: start, series: map[string]map[time.Time]float64{}, queued: true}
	s.fleet = func() []Intake { return []Intake{{Instance: "a", Clock: s.now}} }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var n notice
		if body, _ := io.ReadAll(r.Body); json.Unmarshal(body, &n) != nil || r.Header.Get("Idempotency-Key") != n.ID {
			t.Errorf("the webhook got %s", body)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.answer != nil && s.answer(n) != http.StatusOK {
			w.WriteHeader(s.answer(n))
			return
		}
		s.received = append(s.received, n)
	}))
	t.Cleanup(server.Close)
	s.config = load(t, "  webhook: {url: '"+server.URL+"'}\n"+alerts)
	return s
}

func (s *site) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(line)
}

// put gives a series a value for each hour from the first on.
func (s *site) put(key string, first int, values ...float64) {
	if s.series[key] == nil {
		s.series[key] = map[time.Time]float64{}
	}
	for i, value := range values {
		s.series[key][hour(first+i)] = value
	}
}

func (s *site) List(context.Context) (rollup.List, error) {
	fresh := rollup.Freshness{Until: s.now, RecentUntil: s.now}
	if !s.late.IsZero() {
		fresh.Until = s.late
	} else if !s.stale.IsZero() {
		fresh.Until, fresh.RecentUntil = s.stale, s.stale
	}
	return rollup.List{Rollups: []rollup.Info{{Name: "spend", Built: true}}, Freshness: fresh}, nil
}

func (s *site) Keys(_ context.Context, _, cursor string, limit int) (page rollup.KeyPage, _ error) {
	for _, key := range slices.Sorted(maps.Keys(s.series)) {
		if len(page.Series) == limit {
			page.Next = page.Series[limit-1].Key
		} else if key > cursor {
			page.Series = append(page.Series, rollup.Series{Key: key, Last: slices.MaxFunc(slices.Collect(maps.Keys(s.series[key])), time.Time.Compare)})
		}
	}
	return page, nil
}

func (s *site) Buckets(_ context.Context, _, key string, q rollup.Query) (answer rollup.Answer, _ error) {
	s.reads.Add(1)
	switch key {
	case s.wrong:
		return answer, rollup.ErrFaulty
	case s.lagging:
		return rollup.Answer{Problem: "it lacks events"}, nil
	}
	if s.keptFrom.After(q.From) {
		q.From, answer.KeptFrom = s.keptFrom, s.keptFrom
	}
	for t := q.From; t.Before(q.To); t = t.Add(q.Step) {
		if value, ok := s.series[key][t]; ok {
			d := rollup.Decimal(strconv.FormatFloat(value, 'f', -1, 64))
			answer.Buckets = append(answer.Buckets, rollup.Bucket{Time: t, Count: 1, Sum: d, Min: d, Max: d, Avg: d})
		}
	}
	return answer, nil
}

func (s *site) service() *Service {
	service := NewService(s.config, s.control, s)
	service.now = func() time.Time { return s.now }
	return service
}

func (s *site) worker() *Worker {
	w, err := NewWorker(s.service(), Options{
		Fleet:  func(context.Context) ([]Intake, string, error) { return s.fleet(), s.stalled, nil },
		Queued: s.queued, Registry: prometheus.NewRegistry(), Log: slog.New(slog.NewTextHandler(s, nil)),
	})
	must(s.t, err)
	return w
}

// work does each of a worker's jobs once.
func work(ctx context.Context, w *Worker) error {
	err := w.observe(ctx)
	for _, watcher := range w.watchers {
		err = errors.Join(err, watcher.poll(ctx))
	}
	return errors.Join(err, w.notifier.deliver(ctx))
}

// at lets workers race for some seconds, from when the buckets before an hour are due. It returns their errors.
func (s *site) at(n int, workers ...*Worker) (err error) {
	s.now = hour(n).Add(time.Minute)
	for range 4 {
		errs := make([]error, len(workers))
		var racing sync.WaitGroup
		for i, w := range workers {
			racing.Go(func() { errs[i] = work(s.t.Context(), w) })
		}
		racing.Wait()
		err, s.now = errors.Join(err, errors.Join(errs...)), s.now.Add(probeTime)
	}
	return err
}

// run is at for each hour from one to another, where nothing may fail.
func (s *site) run(first, last int, workers ...*Worker) {
	s.t.Helper()
	for n := first; n <= last; n++ {
		must(s.t, s.at(n, workers...))
	}
}

func describe(a Alert) string {
	return a.Key + " " + a.State + " " + strconv.Itoa(int(a.Time.Sub(start).Hours()))
}

// told checks what the webhook has accepted since the last call, each as "key state hour".
func (s *site) told(want ...string) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	var got []string
	slices.SortStableFunc(s.received, func(a, b notice) int { return strings.Compare(a.Alert.Key, b.Alert.Key) })
	for _, n := range s.received {
		got = append(got, describe(n.Alert))
	}
	s.received = nil
	equal(s.t, "the notices", got, want)
}

func list(t testing.TB, s *Service, f Filter) List {
	t.Helper()
	f.Limit = maxListed
	all, err := s.List(t.Context(), f)
	must(t, err)
	return all
}
