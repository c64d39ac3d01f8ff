package composite_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/repository/repotest"
)

var must = testenv.Must

// rig is a composite store that shadows every read. It is its own Router and Ledger.
type rig struct {
	*composite.Store
	old, next *repotest.Faulty
	repo      *repository.Repository
	plan      atomic.Pointer[composite.Plan]
	shadows   shadowLog

	mu        sync.Mutex
	owed      []driver.Batch
	ledgerErr error
}

func newRig(t *testing.T, position phase.Position, edits ...func(*composite.Options)) *rig {
	open := func(name string) *repotest.Faulty {
		file, err := embedded.Open(filepath.Join(t.TempDir(), name))
		must(t, err)
		t.Cleanup(func() { _ = file.Close() })
		return &repotest.Faulty{Backend: file, Label: name}
	}
	r := &rig{old: open("old"), next: open("new")}
	r.moveTo(position)
	options := composite.Options{Old: r.old, New: r.next, Router: r, Ledger: r, Observer: &r.shadows, ShadowPercent: 100, Purged: purgedByID}
	for _, edit := range edits {
		edit(&options)
	}
	r.Store = composite.NewStore(options)
	t.Cleanup(r.Close)
	r.repo = repository.New(r, r.old.Table(), repotest.Schema)
	return r
}

func (r *rig) moveTo(position phase.Position) {
	complete := phase.Evidence{Backfilled: repotest.Base, Verified: repotest.Base}
	r.plan.Store(new(phase.State{Position: position, MySQL: complete, Cassandra: complete}.Plan("a")))
}

func (r *rig) Attempt(ctx context.Context, work func(context.Context, composite.Plan) error) error {
	return r.plan.Load().Attempt(ctx, work)
}

func (r *rig) Owe(_ context.Context, batch driver.Batch) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.owed = append(r.owed, batch)
	return r.ledgerErr
}

func reading(percent int) phase.Position {
	return phase.Position{Rung: phase.SomeReads, Percent: percent}
}

var click = repotest.Event("u", "e", 0, `{"click":1}`)

func (r *rig) history(t *testing.T, user string) repository.Page {
	t.Helper()
	page, err := r.repo.History(t.Context(), user, repository.Query{})
	must(t, err)
	return page
}

func TestConformanceAtEveryRung(t *testing.T) {
	positions := []phase.Position{reading(50)}
	for rung := range phase.Cassandra + 1 {
		positions = append(positions, phase.At(rung))
	}
	for _, position := range positions {
		t.Run(position.String(), func(t *testing.T) {
			r := newRig(t, position)
			repotest.RunRepository(t, r, r.old.Table())
			for side, store := range []*repotest.Faulty{r.old, r.next} {
				if written := store.Puts.Load() > 0; written != position.Rung.Writes(composite.Side(side)) {
					t.Errorf("the %s store had %d writes", store.Label, store.Puts.Load())
				}
			}
		})
	}
}

func TestDebtInsteadOfWaiting(t *testing.T) {
	for name, fault := range map[string]repotest.Fault{"down": repotest.Down, "hung": repotest.Hung, "torn": repotest.Torn} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, phase.At(phase.DualWrite))
				r.next.Set(fault)
				const writes, gap = 100, 100 * time.Millisecond
				start := time.Now()
				for range writes {
					must(t, r.Put(t.Context(), repotest.Batch(click)))
					time.Sleep(gap)
				}
				if waited := time.Since(start) - writes*gap; len(r.owed) != writes || waited > writes*gap/8 {
					t.Fatalf("%d debts, and the writes waited for %s", len(r.owed), waited)
				}
				r.next.Set(repotest.Healthy)
				time.Sleep(4 * time.Second)
				must(t, r.Put(t.Context(), repotest.Batch(click)))
				if len(r.owed) != writes {
					t.Error("a healthy store is still skipped")
				}
			})
		})
	}
}

func TestAWriteFailsUnlessItIsSafe(t *testing.T) {
	for name, c := range map[string]struct {
		rung      phase.Rung
		old, next repotest.Fault
		ledgerErr error
	}{
		"no debt for rows that MySQL lacks": {phase.DualWrite, repotest.Down, repotest.Down, nil},
		"the debt cannot be recorded":       {phase.DualWrite, repotest.Healthy, repotest.Down, repotest.ErrInjected},
		"Cassandra is needed":               {phase.BothWrite, repotest.Healthy, repotest.Down, nil},
		"MySQL is needed":                   {phase.AllReads, repotest.Down, repotest.Healthy, nil},
	} {
		r := newRig(t, phase.At(c.rung))
		r.old.Set(c.old)
		r.next.Set(c.next)
		r.ledgerErr = c.ledgerErr
		if err := r.Put(t.Context(), repotest.Batch(click)); !errors.Is(err, repotest.ErrInjected) || (c.ledgerErr == nil && len(r.owed) > 0) {
			t.Errorf("%s: %d debts: %v", name, len(r.owed), err)
		}
	}
}

func TestFallback(t *testing.T) {
	for name, fault := range map[string]repotest.Fault{"down": repotest.Down, "hung": repotest.Hung} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, reading(100))
				must(t, r.Put(t.Context(), repotest.Batch(click)))
				r.next.Set(fault)
				start := time.Now()
				for range 10 {
					if page := r.history(t, "u"); page.Store != "old" || len(page.Events) != 1 || time.Since(start) > time.Second {
						t.Fatalf("after %s: %+v", time.Since(start), page)
					}
				}
				r.next.Set(repotest.Healthy)
				time.Sleep(4 * time.Second)
				if page := r.history(t, "u"); page.Store != "new" {
					t.Errorf("reads did not return: %+v", page)
				}
			})
		})
	}
}

func TestNoFallbackToAStoreThatMayBeIncomplete(t *testing.T) {
	r := newRig(t, phase.At(phase.AllReads))
	r.next.Set(repotest.Down)
	if page, err := r.repo.History(t.Context(), "u", repository.Query{}); !errors.Is(err, repotest.ErrInjected) {
		t.Errorf("%+v: %v", page, err)
	}
}

func TestARisingPercentageOnlyAddsUsers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, reading(0))
		var moved [1000]bool
		for _, percent := range []int{0, 10, 50, 100} {
			r.moveTo(reading(percent))
			count := 0
			for user, before := range moved {
				moved[user] = r.history(t, fmt.Sprint("u", user)).Store == "new"
				if moved[user] {
					count++
				} else if before {
					t.Fatalf("user %d went back at %d%%", user, percent)
				}
			}
			if slack := min(percent, 100-percent, 5) * 10; count < percent*10-slack || count > percent*10+slack {
				t.Errorf("%d of 1,000 users at %d%%", count, percent)
			}
		}
	})
}

func TestPagingSurvivesAChangeOfStore(t *testing.T) {
	r := newRig(t, phase.At(phase.BothWrite))
	var want, got []events.Event
	for i := range 6 {
		want = append(want, repotest.Event("u", fmt.Sprint(9-i), 0, `{}`))
	}
	must(t, r.repo.Write(t.Context(), want))
	var stores []string
	query := repository.Query{Limit: 2}
	for _, rung := range []phase.Rung{phase.BothWrite, phase.Cassandra, phase.MySQL} {
		r.moveTo(phase.At(rung))
		page, err := r.repo.History(t.Context(), "u", query)
		must(t, err)
		got, stores, query.Cursor = append(got, page.Events...), append(stores, page.Store), page.Next
	}
	if !slices.Equal(got, want) || query.Cursor != "" || !slices.Equal(stores, []string{"old", "new", "old"}) {
		t.Errorf("%v from %v, next %q", got, stores, query.Cursor)
	}
}
