package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/repotest"
)

// model is the set of acknowledged events.
type model map[events.Event]bool

// answer is what readers should see of a user's history, or of a lookup.
func (m model) answer(index, value string, allVersions bool) []events.Event {
	all := slices.SortedFunc(maps.Keys(m), func(a, b events.Event) int { return b.Key().Compare(a.Key()) })
	return slices.DeleteFunc(slices.Clone(all), func(e events.Event) bool {
		field, _ := e.Field(index)
		if index == "" {
			field = e.UserID
		}
		replaces := func(other events.Event) bool {
			return other.UserID == e.UserID && other.ID == e.ID && other.Version > e.Version
		}
		return field != value || (!allVersions && (e.Retracted || slices.ContainsFunc(all, replaces)))
	})
}

var values = []string{"a", "B", "c"} // the users, and the values of each index

// history plays one random history on a site.
type history struct {
	*site
	*rand.Rand
	trackers []*repository.Repository
	model    model
	ids      int
	// waiting holds the events that have not been acknowledged, and tried those of them that may be partly stored.
	waiting, tried []events.Event
	goal           phase.Rung
	reached        map[string]bool
}

func (h *history) pick() string { return values[h.IntN(len(values))] }

func (h *history) event(user, id string, version int64) events.Event {
	attributes := []string{`{"click":%q,"campaign":%q}`, `{"click":%q,"other":%q}`}[h.IntN(2)]
	event := repotest.Version(version, repotest.Event(user, id, time.Duration(h.IntN(6))*time.Second, attributes, h.pick(), h.pick()))
	event.Retracted = version > 1 && h.IntN(4) == 0
	return event
}

// produce adds an event with up to two corrections. Each id belongs to up to two users.
func (h *history) produce() {
	h.ids++
	user, id := values[h.ids%len(values)], fmt.Sprint(h.ids/2)
	versions := []events.Event{h.event(user, id, 1), h.event(user, id, 2), h.event(user, id, 3)}[:1+h.IntN(3)]
	if h.IntN(4) == 0 {
		// A reused id: a correction replaces both events, provided that they came before it.
		twin := h.event(user, id, 1)
		twin.Time = twin.Time.Add(time.Minute)
		h.writeUntilAcknowledged([]events.Event{versions[0], twin})
	}
	h.waiting = append(h.waiting, versions...)
}

func (h *history) write(batch []events.Event) error {
	err := h.trackers[h.IntN(len(h.trackers))].Write(h.ctx, batch)
	for _, event := range batch {
		if err == nil {
			h.model[event] = true
		} else {
			h.tried = append(h.tried, event)
		}
	}
	return err
}

func (h *history) writeUntilAcknowledged(batch []events.Event) {
	if h.write(batch) != nil {
		h.heal()
		must(h.t, h.write(batch))
	}
}

// deliver writes some of the waiting events, in any order. Some come again later.
func (h *history) deliver() {
	h.produce()
	h.Shuffle(len(h.waiting), func(i, j int) { h.waiting[i], h.waiting[j] = h.waiting[j], h.waiting[i] })
	for range 2 {
		batch := h.waiting[:min(1+h.IntN(2), len(h.waiting))]
		_ = h.write(batch)
		if h.IntN(5) > 0 {
			h.waiting = h.waiting[len(batch):]
		}
	}
}

func (h *history) heal() {
	h.mysql.Set(repotest.Healthy)
	h.cassandra.Set(repotest.Healthy)
}

// traffic delivers events, while a store may be failing. It ends when every write that failed has been retried.
func (h *history) traffic() {
	faults := []repotest.Fault{repotest.Healthy, repotest.Down, repotest.Torn, repotest.Hung}
	[]*store{h.mysql, h.cassandra, h.cassandra}[h.IntN(3)].Set(faults[h.IntN(len(faults))])
	h.deliver()
	h.heal()
	h.deliver()
	must(h.t, h.write(h.tried))
	h.tried = nil
}

// operate takes the next step on the way to the goal, or now and then moves somewhere else.
func (h *history) operate(random *rand.Rand) error {
	state := h.state()
	if state.Rung == h.goal {
		h.goal = phase.Cassandra - h.goal
	}
	next, side := phase.At(state.Rung+1), composite.New
	if h.goal == phase.MySQL {
		next = phase.At(state.Rung - 1)
	}
	if random.IntN(8) == 0 {
		next = phase.At(phase.Rung(random.IntN(int(phase.Cassandra))))
	}
	if next.Rung == phase.SomeReads {
		next.Percent = 1 + random.IntN(100)
	}
	if next.Rung < state.Rung {
		side = composite.Old
	}
	var refusal *phase.Refusal
	if err := h.move(next); !errors.As(err, &refusal) {
		h.reached[fmt.Sprintf("rung %d on the way to %d", next.Rung, h.goal)] = true
		return err
	}
	var err error
	switch gate := refusal.Blockers[0].Gate; {
	case !state.Rung.Writes(side):
	case gate == phase.GateBackfill:
		_, err = h.Backfill(h.ctx, side, false)
	case gate == phase.GateDebt:
		h.reached["debt"] = true
		_, err = h.PayDebt(h.ctx, state)
	case gate == phase.GateVerify:
		// No repair: it would hide what a write or a backfill had lost.
		_, err = h.Verify(h.ctx, reconcile.VerifyOptions{})
	default:
		return refusal
	}
	var incomplete *job.Incomplete
	if errors.As(err, &incomplete) || errors.Is(err, repotest.ErrInjected) || errors.Is(err, context.DeadlineExceeded) {
		return nil // a store failed, so the gate stays shut and the job is run again
	}
	return err
}

func (h *history) check() {
	time.Sleep(15 * time.Second) // for corrections that came out of order, and a sweep that hung
	repo := h.trackers[h.IntN(len(h.trackers))]
	for _, index := range []string{"", "click", "campaign"} {
		for _, value := range values {
			query := repository.Query{Limit: 1 + h.IntN(30), AllVersions: h.IntN(4) == 0}
			if got, want := repotest.Pages(h.t, repo, index, value, query), h.model.answer(index, value, query.AllVersions); !slices.Equal(got, want) {
				h.t.Fatalf("in %s, index %q, value %q, %+v:\n got %v\nwant %v", h.state().Position, index, value, query, got, want)
			}
		}
	}
}

func TestRandomHistoriesMatchAPlainModel(t *testing.T) {
	reached := map[string]bool{}
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			onSite(t, func(t *testing.T, s *site) {
				h := &history{site: s, Rand: rand.New(rand.NewPCG(seed, 0)), model: model{}, reached: reached}
				h.trackers = []*repository.Repository{s.tracker("a"), s.tracker("b")}
				operator := rand.New(rand.NewPCG(seed, 1))
				for range 20 {
					wait := inBackground(func() error { return h.operate(operator) })
					time.Sleep(time.Duration(h.IntN(4000)) * time.Millisecond)
					h.traffic()
					must(t, wait())
					h.check()
				}
				// With nothing in flight, the stores agree without a repair.
				if state := s.state(); state.Rung == phase.Cassandra || (state.MySQL.IsBackfilled() && state.Cassandra.IsBackfilled()) {
					s.verify(reconcile.VerifyOptions{}, reconcile.Equal)
					reached["a last verification"] = true
				}
			})
		})
	}
	wanted := []string{"debt", "a last verification"}
	for rung := range phase.Cassandra {
		wanted = append(wanted, fmt.Sprintf("rung %d on the way to 5", rung+1), fmt.Sprintf("rung %d on the way to 0", rung))
	}
	for _, what := range wanted {
		if !reached[what] {
			t.Errorf("no history reached %s", what)
		}
	}
}
