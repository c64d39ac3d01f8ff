package ingest

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/frequent"
)

const (
	sampleEvery = 32 // events, on average
	hotCounters = 64 // so a user is noticed from about one event in 64
	hotPeriod   = 30 * time.Second
	minSamples  = 8 // fewer may be chance
	maxHotUsers = 5
)

// HotUser is a user who sent many of the events of the last minute or so. The figures are estimates from a sample.
type HotUser struct {
	UserID string  `json:"user_id"`
	Events int64   `json:"events"`
	Share  float64 `json:"share"` // of all events, from 0 to 1
}

// hotUsers finds the most frequent users of this period and the one before, in constant memory.
type hotUsers struct {
	mu                sync.Mutex
	skip              int // events until the next sample
	started           time.Time
	current, previous tally
}

// tally is the samples of one period.
type tally struct {
	samples int64
	counts  frequent.Counts[string]
}

func (t *tally) add(user string) {
	t.samples++
	t.counts.Add(user, hotCounters)
}

func (h *hotUsers) sample(batch []events.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.rotate()
	// A random stride cannot fall in step with a pattern in the traffic.
	for ; h.skip < len(batch); h.skip += 1 + rand.IntN(2*sampleEvery-1) {
		h.current.add(strings.Clone(batch[h.skip].UserID)) // the id may share its memory with a large event
	}
	h.skip -= len(batch)
}

func (h *hotUsers) rotate() {
	age := time.Since(h.started)
	if age < hotPeriod {
		return
	}
	h.previous, h.current, h.started = h.current, tally{counts: map[string]int64{}}, time.Now()
	if age >= 2*hotPeriod {
		h.previous = tally{}
	}
}

func (h *hotUsers) top() []HotUser {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.rotate()
	counts := maps.Clone(h.current.counts)
	for user, count := range h.previous.counts {
		counts[user] += count
	}
	var hot []HotUser
	for user, count := range counts {
		if count >= minSamples {
			hot = append(hot, HotUser{user, count * sampleEvery, float64(count) / float64(h.current.samples+h.previous.samples)})
		}
	}
	slices.SortFunc(hot, func(a, b HotUser) int {
		return cmp.Or(cmp.Compare(b.Events, a.Events), cmp.Compare(a.UserID, b.UserID))
	})
	return hot[:min(len(hot), maxHotUsers)]
}
