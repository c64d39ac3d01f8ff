//go:build linux

package rig

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/testenv"
)

const (
	tick         = 100 * time.Millisecond // a batch is sent, and each tracker is read, this often
	maxSkipped   = 3                      // ticks in a row
	batchSize    = 2
	correctEvery = 3 // batches
	pageSize     = 100
	maxReading   = 2 // reads under way on a tracker that is not frozen
)

// Traffic is a producer that never pauses and a reader that polls throughout.
//
// An event is acknowledged by a 200 or, on a site with Kafka, once the group has committed an offset past it.
// The reader fails the test if an answer misses such an event, or shows one twice or wrongly. A 503 is no answer.
type Traffic struct {
	site             *Site
	topic            *topic // nil without Kafka
	life             context.Context
	untilStopped     context.Context // the producer's
	stopProducing    context.CancelFunc
	producing, other sync.WaitGroup
	sending          atomic.Int64 // batches that have not been taken yet
	awaited          atomic.Bool  // Flow is waiting, so no tick is left out
	built            []string     // the indexes that must answer; "" stands for histories

	mu      sync.Mutex
	indexes []string
	reads   []goodRead
}

// StartTraffic starts the producer and the reader. They use whichever trackers are running.
func (s *Site) StartTraffic() *Traffic {
	s.T.Helper()
	t := s.StartProducer()
	t.other.Go(func() { t.every(t.life, t.poll) })
	return t
}

// StartProducer starts traffic without the reader, for a site whose trackers may see each other's writes late.
func (s *Site) StartProducer() *Traffic {
	s.T.Helper()
	life, end := context.WithCancel(s.life)
	producing, stopProducing := context.WithCancel(life)
	t := &Traffic{site: s, life: life, untilStopped: producing, stopProducing: stopProducing, built: []string{""}}
	for _, index := range s.Config.Indexes {
		t.built = append(t.built, index.Name)
	}
	t.indexes = slices.Clone(t.built)
	if len(s.Config.Kafka.Brokers) > 0 {
		t.topic = openTopic(s.T, s.Config.Kafka, s.Ledger)
		t.other.Go(func() { t.every(life, func(int) { t.topic.acknowledgeCommitted(life) }) })
	}
	t.producing.Go(func() { t.every(producing, t.produce) })
	// This is registered last so that it runs first. A later request would open the topic's connections again.
	s.T.Cleanup(func() {
		end()
		t.producing.Wait()
		t.other.Wait()
	})
	return t
}

// every works once a tick until ctx ends.
//
// Under the race detector it leaves out ticks while the machine is overloaded. Otherwise the traffic of several tests
// would take the CPU that their commands need, and every delay would add events for the next command to go through.
func (t *Traffic) every(ctx context.Context, work func(round int)) {
	ticks := time.Tick(tick)
	for round, skipped := 0, 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if raceDetector() && skipped < maxSkipped && !t.awaited.Load() && overloaded() {
			skipped++
			continue
		}
		work(round)
		round++
		skipped = 0
	}
}

// overloaded reports whether more than two threads for each core are ready to run.
func overloaded() bool {
	text, _ := os.ReadFile("/proc/loadavg") // without it, the machine counts as idle
	var average float64
	var ready int
	_, _ = fmt.Sscanf(string(text), "%f %f %f %d/", &average, &average, &average, &ready)
	return ready > 2*runtime.NumCPU()
}

// produce does not wait for its batch, so that a stalled tracker or store holds up no later one.
func (t *Traffic) produce(round int) {
	var batch []Event
	for range batchSize {
		batch = append(batch, t.site.Ledger.New("", time.Now()))
	}
	if round%correctEvery == 0 {
		if correction, ok := t.site.Ledger.Correct(); ok {
			batch = append(batch, correction)
		}
	}
	t.Send(batch...)
}

// Send repeats a batch in the background until it is taken.
func (t *Traffic) Send(batch ...Event) {
	t.sending.Add(1)
	t.other.Go(func() {
		defer t.sending.Add(-1)
		for pause := tick; !t.send(batch); pause = min(2*pause, time.Second) {
			if periodic.Sleep(t.life, pause) != nil {
				return
			}
		}
	})
}

func (t *Traffic) send(batch []Event) (done bool) {
	if t.topic != nil {
		return t.topic.send(t.life, batch) == nil
	}
	trackers := t.site.Trackers()
	if len(trackers) == 0 {
		return false
	}
	tracker := trackers[rand.IntN(len(trackers))]
	response := tracker.request(t.life, http.MethodPost, "/v1/events", JSONLines(batch...))
	if response.Code == http.StatusOK {
		t.site.Ledger.Acknowledge(batch...)
	} else if !tracker.unavailable(response) && t.life.Err() == nil {
		t.site.T.Errorf("%s tracker %s answered a POST with %s", clock(), tracker.Name, response)
	}
	return response.Code == http.StatusOK
}

// Flow waits until new events have been acknowledged, and each tracker that is not frozen has then answered for every
// kind of list that the site began with. It returns the names of the stores that answered, sorted.
func (t *Traffic) Flow() []string {
	t.site.T.Helper()
	t.awaited.Store(true)
	defer t.awaited.Store(false)
	ledger := t.site.Ledger
	goal := ledger.Mark() + 5*batchSize
	testenv.Await(t.site.T, "new events to be acknowledged", func() bool { return ledger.Mark() >= goal })
	stores := map[string]bool{}
	for _, tracker := range t.site.Trackers() {
		testenv.Await(t.site.T, "tracker "+tracker.Name+" to answer reads", func() bool {
			t.mu.Lock()
			defer t.mu.Unlock()
			waiting := slices.Clone(t.built)
			for _, read := range t.reads {
				if read.tracker == tracker && read.began >= goal {
					waiting = slices.DeleteFunc(waiting, func(index string) bool { return index == read.list.Index })
					for _, store := range read.stores {
						stores[store] = true
					}
				}
			}
			return len(waiting) == 0 || tracker.frozen.Load()
		})
	}
	return slices.Sorted(maps.Keys(stores))
}

// Settle waits until all that has been sent so far is acknowledged. None of it is corrected afterwards.
func (t *Traffic) Settle() {
	t.site.T.Helper()
	testenv.Await(t.site.T, "all that was sent to be acknowledged", t.site.Ledger.Seal())
}

// Audit reads every history and every value of each index, of click_id only ten, and then an export.
// All must agree with the ledger.
func (t *Traffic) Audit() {
	t.site.T.Helper()
	t.AuditThrough(t.site.Trackers(), "tracker export")
}

// AuditThrough is Audit by these trackers and this command.
func (t *Traffic) AuditThrough(trackers []*Tracker, exportLine string) {
	t.site.T.Helper()
	lists := map[List]bool{}
	events := t.site.Ledger.originals(math.MaxInt)
	for i, event := range events {
		for _, index := range t.watched() {
			if index != "click_id" || i%(1+len(events)/10) == 0 {
				lists[event.List(index)] = true
			}
		}
	}
	for list := range lists {
		testenv.Await(t.site.T, "an answer to "+list.Path(), func() bool { return t.read(trackers[rand.IntN(len(trackers))], list) })
	}
	began := t.site.Ledger.Mark()
	export := t.site.Try(exportLine)
	if err := t.site.Ledger.Judge(everything, began, withoutOrders(Lines[Event](export))); err != nil || export.Code != 0 {
		t.site.T.Fatalf("the export exited with %d and has %v\n%s", export.Code, err, export.Stderr)
	}
}

// StopProducing stops the producer, and waits for its last acknowledgement.
func (t *Traffic) StopProducing() {
	t.site.T.Helper()
	t.stopProducing()
	t.producing.Wait()
	t.Settle()
	testenv.Await(t.site.T, "what was sent again to be stored", func() bool { return t.sending.Load() == 0 && (t.topic == nil || t.topic.drained()) })
}

// Finish stops the producer, audits the site and stops the trackers.
func (t *Traffic) Finish() {
	t.site.T.Helper()
	t.StopProducing()
	testenv.Await(t.site.T, "an audit that needs no excuse for a replaced version", func() bool {
		before := t.site.Ledger.Lag()
		t.Audit()
		return t.site.Ledger.Lag() == before
	})
	for _, tracker := range t.site.Trackers() {
		tracker.Stop()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.site.T.Logf("%d versions acknowledged, %d whole lists checked", t.site.Ledger.Acknowledged(), len(t.reads))
}
