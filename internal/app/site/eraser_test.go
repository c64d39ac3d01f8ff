package site

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/erasure/eraser"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// entriesByUser counts all that an unfiltered store holds.
func entriesByUser(t *testing.T, store driver.Store) map[string]int {
	t.Helper()
	counts := map[string]int{}
	spans, err := store.Split(t.Context(), 1)
	must(t, err)
	for _, span := range spans {
		must(t, driver.EachPage(t.Context(), store, span, func(entries []driver.Entry) error {
			for _, entry := range entries {
				counts[entry.Key.UserID]++
			}
			return nil
		}))
	}
	return counts
}

func (f *podFleet) expectOnly(user string, entries int) {
	f.t.Helper()
	for name, store := range map[string]driver.Store{"mysql": f.mysql, "east": f.files["east"], "west": f.files["west"]} {
		if counts := entriesByUser(f.t, store); len(counts) != 1 || counts[user] != entries {
			f.t.Fatalf("%s holds %.200v, want only %d entries of %s", name, fmt.Sprint(counts), entries, user)
		}
	}
}

func (f *podFleet) expectNoIDs(id string) {
	f.t.Helper()
	for _, table := range []driver.Table{f.mysql.Table(), f.files["east"].Table()} {
		if cells, err := table.Slice(f.t.Context(), family.ErasureUsers.Row(id), "", 1); err != nil || len(cells) > 0 {
			f.t.Fatalf("%d chunks of ids are left, %v", len(cells), err)
		}
	}
}

func (f *podFleet) awaitReceipt(id, what string, holds func(eraser.Receipt) bool) (receipt eraser.Receipt) {
	f.t.Helper()
	f.await(what, func() bool {
		var err error
		receipt, err = f.operator.Eraser().Get(f.t.Context(), id)
		must(f.t, err)
		return holds(receipt)
	})
	return receipt
}

func isDone(r eraser.Receipt) bool { return r.Stage == eraser.Done }

func eventOf(user string, n int) events.Event {
	event := repotest.Event(user, fmt.Sprint("e", n), 0, `{"campaign":"c"}`)
	event.Time = time.Now().Add(time.Duration(n) * time.Hour).UTC().Truncate(time.Second)
	return event
}

func TestAPodThatIsDownOwesAnErasure(t *testing.T) {
	inPods(t, phase.SomeReads, []string{"east", "west"}, func(t *testing.T, f *podFleet) {
		east := f.tracker("east")
		f.write(east, eventOf("gone", -1), eventOf("gone", 1), eventOf("stays", -1))
		orphan := eventOf("gone", -2)
		dropped := driver.Entry{Partition: driver.Lookup("dropped", "x"), Row: new(driver.NewRow(&orphan))}
		must(t, f.files["west"].Put(t.Context(), driver.Batch{Entries: []driver.Entry{dropped}}))
		f.down.Store("west", true)
		f.awaitStage("west", phase.Away)

		receipt, err := east.Eraser().Submit(t.Context(), eraser.Request{Users: eraser.Users("gone")})
		must(t, err)
		f.awaitReceipt(receipt.ID, "the removal from the other stores", func(r eraser.Receipt) bool {
			return r.Places[0].Removed == 2 && r.Places[1].Removed == 2
		})
		time.Sleep(10 * time.Second)
		owed, err := east.Eraser().Summary(t.Context())
		if err != nil || owed.Owed != 1 || owed.Places[0] != "cassandra pod west" || owed.Problem == "" {
			t.Fatalf("got %+v, %v", owed, err)
		}
		f.down.Delete("west")
		if done := f.awaitReceipt(receipt.ID, "the end", isDone); done.Swept == 0 {
			t.Errorf("the sweep found nothing: %+v", done)
		}
		f.expectOnly("stays", 2)
		f.expectNoIDs(receipt.ID)
	})
}

func TestADisclosureHasHiddenRowsAndFailsWhileAPodIsDown(t *testing.T) {
	inPods(t, phase.SomeReads, []string{"east", "west"}, func(t *testing.T, f *podFleet) {
		east := f.tracker("east")
		f.write(east, eventOf("gone", -1), eventOf("stays", -1))
		east.stop()
		// The copy of a deleted row that is dated after the request.
		kept := vanished.Copy{Row: driver.NewRow(new(eventOf("gone", 5)))}
		worker := f.operator.Worker()
		must(t, worker.Vanished().Keep(t.Context(), worker.Kept, []vanished.Copy{kept}, 0))
		e := f.operator.Eraser()
		expect := func(want ...string) error {
			t.Helper()
			var got []string
			_, err := e.Disclose(t.Context(), "gone", func(item eraser.Item) error {
				got = append(got, fmt.Sprint(item.Place, " ", item.Erased))
				return nil
			})
			if !slices.Equal(got, want) {
				t.Fatalf("got %q and %v, want %q", got, err, want)
			}
			return err
		}
		must(t, expect("mysql false", "cassandra pod east false", "cassandra pod west false", "kept rows false"))
		_, err := e.Disclose(t.Context(), "gone", func(eraser.Item) error { return io.ErrClosedPipe })
		if !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("a failed output gives %v", err)
		}

		_, err = e.Submit(t.Context(), eraser.Request{Users: eraser.Users("gone")})
		must(t, err)
		f.down.Store("west", true)
		mustSay(t, expect("mysql true", "cassandra pod east true", "kept rows true"), "search cassandra pod west")
		f.down.Delete("west")
		must(t, e.Finish(t.Context()))
		must(t, expect())
	})
}

func TestAnOpenErasureOutlivesRetirement(t *testing.T) {
	inPods(t, phase.AllReads, []string{"east", "west"}, func(t *testing.T, f *podFleet) {
		east := f.tracker("east")
		f.write(east, eventOf("gone", -1), eventOf("stays", -1))
		must(t, f.move(phase.Cassandra))
		east.stop()
		e := f.operator.Eraser()
		receipt, err := e.Submit(t.Context(), eraser.Request{Users: eraser.Users("gone")})
		must(t, err)
		must(t, f.operator.Control.Retire(t.Context(), control.Change{}))
		must(t, e.Finish(t.Context()))
		f.awaitReceipt(receipt.ID, "the end", isDone)
		f.expectOnly("stays", 2)
		f.expectNoIDs(receipt.ID)
	})
}

func TestAPauseHoldsUpTheRemovalButNotTheAnswer(t *testing.T) {
	inPods(t, phase.AllReads, []string{"east", "west"}, func(t *testing.T, f *podFleet) {
		east := f.tracker("east")
		f.write(east, eventOf("gone", -1))
		_, err := job.UpdateThrottle(t.Context(), f.operator.Control.Table(), func(t *job.Throttle) { t.Paused = true })
		must(t, err)
		e := f.operator.Eraser()
		receipt, err := e.Submit(t.Context(), eraser.Request{Users: eraser.Users("gone")})
		must(t, err)
		time.Sleep(5 * time.Second)
		if receipt, err = e.Follow(t.Context(), receipt.ID, time.Minute); err != nil || receipt.Stage != eraser.Hidden || !strings.Contains(receipt.Problem, "paused") {
			t.Fatalf("got %+v, %v", receipt, err)
		}
		f.expectOnly("gone", 2)
	})
}

func TestALongListIsOneThrottledErasureInParts(t *testing.T) {
	inPods(t, phase.AllReads, []string{"east", "west"}, func(t *testing.T, f *podFleet) {
		const rate, stores = 500, 3
		users := make([]string, 2500) // three chunks
		for i := range users {
			users[i] = fmt.Sprintf("%0500d", i)
		}
		_, err := job.UpdateThrottle(t.Context(), f.operator.Control.Table(), func(t *job.Throttle) { t.Rate = rate })
		must(t, err)
		e := f.operator.Eraser()
		var parts []int
		e.Holders = append(e.Holders, erasure.Unsearchable{Noun: "parts", Remove: func(_ context.Context, _ *erasure.List, some []string) (int64, error) {
			parts = append(parts, len(some))
			return 0, nil
		}})
		receipt, err := e.Submit(t.Context(), eraser.Request{Users: eraser.Users(users...)})
		must(t, err)
		must(t, e.Finish(t.Context()))
		done := f.awaitReceipt(receipt.ID, "the end", isDone)
		least := time.Duration(len(users)*stores/rate-2) * time.Second // of the bubble's clock
		if hiding, removing := done.Hidden.Sub(done.Requested), done.Removed.Sub(done.Hidden); hiding < least || removing < least {
			t.Errorf("hiding took %v and removing %v, want %v or more each", hiding, removing, least)
		}
		if !slices.Equal(parts, []int{1000, 1000, 500, 0}) {
			t.Errorf("a holder got the users in the parts %v", parts)
		}
	})
}

// mortal is the control table of a process that dies at one of its writes, which may or may not have happened.
type mortal struct {
	driver.Table
	writesLeft *atomic.Int64
	applyLast  bool
	kill       func()
}

func (m mortal) write(do func() error) error {
	left := m.writesLeft.Add(-1)
	if left > 0 {
		return do()
	}
	if left == 0 && m.applyLast {
		_ = do()
	}
	m.kill()
	return repotest.ErrInjected
}

func (m mortal) Set(ctx context.Context, at driver.Address, cells []driver.Cell, ttl time.Duration) error {
	return m.write(func() error { return m.Table.Set(ctx, at, cells, ttl) })
}

func (m mortal) Remove(ctx context.Context, at driver.Address, fields ...string) error {
	return m.write(func() error { return m.Table.Remove(ctx, at, fields...) })
}

func (m mortal) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (swapped bool, _ error) {
	err := m.write(func() (err error) {
		swapped, err = m.Table.Swap(ctx, at, field, old, next, ttl)
		return err
	})
	return swapped && err == nil, err
}

func TestProcessesThatKeepDyingFinishAnErasure(t *testing.T) {
	inPods(t, phase.AllReads, []string{"east", "west"}, func(t *testing.T, f *podFleet) {
		users := make([]string, 1100) // two chunks
		written := []events.Event{eventOf("stays", -1)}
		for i := range users {
			if users[i] = fmt.Sprintf("%0500d", i); i%100 == 0 {
				written = append(written, eventOf(users[i], -1), eventOf(users[i], 1000))
			}
		}
		east := f.tracker("east")
		f.write(east, written...)
		east.stop()

		random := rand.New(rand.NewPCG(1, 2))
		var receipts []eraser.Receipt
		for life := int64(1); len(receipts) == 0 || !isDone(receipts[0]); life++ {
			ctx, kill := context.WithCancel(t.Context())
			s, left := f.process("east"), new(atomic.Int64)
			left.Store(life)
			s.tables[0] = mortal{s.tables[0], left, random.IntN(2) == 0, kill}
			_, err := s.Open(ctx)
			must(t, err)
			if len(receipts) == 0 {
				_, _ = s.Eraser().Submit(ctx, eraser.Request{Users: eraser.Users(append(users, users[0])...)})
			} else {
				_ = s.Eraser().Finish(ctx)
			}
			kill()
			time.Sleep(10 * time.Second) // its leases run out
			synctest.Wait()
			receipts, _, err = f.operator.Eraser().List(t.Context(), "", 100)
			if err != nil || len(receipts) > 1 || life > 100 {
				t.Fatalf("after %d lives: %+v, %v", life, receipts, err)
			}
		}
		must(t, f.operator.Eraser().Finish(t.Context()))
		done := receipts[0]
		if done.Users != 1100 || done.NotFound != 1089 || done.Places[0].Found != 22 || done.Places[0].Removed != 22 {
			t.Errorf("got %+v", done)
		}
		f.expectOnly("stays", 2)
		f.expectNoIDs(done.ID)
		if open, err := f.mysql.Table().Slice(t.Context(), family.OpenErasures.Row(""), "", 1); err != nil || len(open) > 0 {
			t.Errorf("%d requests are left, %v", len(open), err)
		}
	})
}

// beforeScan calls a function before each scan of a store.
type beforeScan struct {
	driver.Store
	do func()
}

func (s beforeScan) Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	s.do()
	return s.Store.Scan(ctx, span, cursor)
}

func TestASweepSparesTheEventsOfAUserWhoIsUnsuppressedMeanwhile(t *testing.T) {
	inPods(t, phase.AllReads, []string{"east", "west"}, func(t *testing.T, f *podFleet) {
		e := f.operator.Eraser()
		_, err := e.Submit(t.Context(), eraser.Request{Users: eraser.Users("back"), Suppress: true})
		must(t, err)
		must(t, e.Advance(t.Context()))
		scanning, resume := make(chan struct{}), make(chan struct{})
		began := sync.OnceFunc(func() { close(scanning) })
		e.Stores = func(state phase.State) []eraser.Store {
			stores := f.operator.erasableStores(state)
			stores[0].Store = beforeScan{stores[0].Store, func() { began(); <-resume }}
			return stores
		}
		swept := make(chan error)
		go func() { swept <- e.Finish(t.Context()) }()

		<-scanning
		must(t, f.operator.Eraser().Unsuppress(t.Context(), "back", "", ""))
		must(t, f.operator.WithSession(t.Context(), "test", nil, func(ctx context.Context, s *Session) error {
			return s.Write(ctx, []events.Event{eventOf("back", 1)})
		}))
		close(resume)
		must(t, <-swept)
		f.expectOnly("back", 2)
	})
}

func TestAProcessWithoutKafkaLeavesAnErasureToTheTrackersThatHaveIt(t *testing.T) {
	inPods(t, phase.AllReads, []string{"east", "west"}, func(t *testing.T, f *podFleet) {
		east := f.tracker("east")
		consumes := func() control.Activity { return control.Activity{Kafka: true} }
		var id string
		west := f.process("west")
		_, err := west.Open(t.Context())
		must(t, err)
		must(t, west.WithSession(t.Context(), control.RoleServe, consumes, func(ctx context.Context, _ *Session) error {
			e := east.Eraser()
			receipt, err := e.Submit(ctx, eraser.Request{Users: eraser.Users("gone")})
			must(t, err)
			id = receipt.ID
			time.Sleep(10 * time.Second)
			if receipt, err = e.Get(ctx, id); err != nil || receipt.Stage != eraser.Hidden {
				t.Errorf("nobody has looked at the dead letters, and the erasure is %s: %v", receipt.Stage, err)
			}
			mustSay(t, e.Finish(ctx), "no kafka section")
			_, err = e.Disclose(ctx, "gone", func(eraser.Item) error { return nil })
			mustSay(t, err, "no kafka section")
			return nil
		}))
		f.awaitReceipt(id, "the end, once the site has no Kafka", isDone)
	})
}
