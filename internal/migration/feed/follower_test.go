package feed

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

var (
	errKilled = errors.New("killed")
	noRight   = &driver.LogUnavailable{Reason: "no right", Fix: "GRANT"}
)

func (b *bench) expectRisingAsOf() {
	b.Helper()
	for i := 1; i < len(b.applied); i++ {
		if !b.applied[i].asOf.After(b.applied[i-1].asOf) {
			b.Fatalf("AsOf does not rise: %v", b.applied)
		}
	}
}

func (b *bench) storedDefinitions() int {
	b.Helper()
	cells, err := b.table.Slice(b.Context(), b.follower(nil).definitionsAddress(), "", 100)
	must(b, err)
	return len(cells)
}

func stoppedClock(context.Context) (time.Time, error) { return time.Unix(1000, 0), nil }

func TestResumesAfterAKillAtEachStep(t *testing.T) {
	for steps, wasKilled := int64(0), true; wasKilled; steps++ {
		simulate(t, func(b *bench) {
			successor := b.begun()
			b.log.commit("a")
			b.log.alter("v2")
			b.log.commit("b", "c")
			var taken atomic.Int64
			dying := b.follower(func(string) error {
				if taken.Add(1) > steps {
					return errKilled
				}
				return nil
			})
			dying.Now, successor.Now = stoppedClock, stoppedClock
			b.runFor(dying, 400*time.Millisecond)
			wasKilled = taken.Load() > steps

			b.log.commit("d")
			must(b, successor.Await(b.Context()))
			equal(b.T, "the changes", slices.Compact(b.names()), []string{"a", "b", "c", "d"})
			equal(b.T, "the count", b.progress().Changes, 4)
			equal(b.T, "the gaps", b.progress().GapCount, 1)
			equal(b.T, "the stored definitions", b.storedDefinitions(), 1)
			b.expectRisingAsOf()
		})
	}
}

func TestAFrozenFollowerCannotUndoItsSuccessor(t *testing.T) {
	for steps, froze := int64(0), true; froze; steps++ {
		simulate(t, func(b *bench) {
			successor := b.begun()
			successor.Now = stoppedClock
			b.log.commit("a")
			b.log.alter("v2")
			b.log.commit("b")
			var taken atomic.Int64
			thaw := make(chan struct{})
			frozen := b.follower(func(name string) error {
				isLease := strings.HasSuffix(name, family.WorkLeases.Name)
				if (isLease && taken.Load() > steps) || (!isLease && taken.Add(1) > steps) {
					<-thaw
				}
				return nil
			})
			stop := periodic.Start(b.Context(), periodic.Task{Do: frozen.Run, Interval: time.Hour})
			time.Sleep(400 * time.Millisecond)
			if froze = taken.Load() > steps; !froze {
				stop()
			}

			b.log.alter("v3")
			b.log.commit("c")
			must(b, successor.Await(b.Context()))
			reached, before := b.progress(), slices.Clone(b.applied)
			close(thaw)
			time.Sleep(2 * time.Second)
			stop()

			for _, late := range b.applied[len(before):] {
				again := slices.IndexFunc(before, func(a applied) bool { return a.name == late.name })
				if !late.asOf.Before(before[again].asOf) {
					b.Fatalf("frozen after %d steps, it applied %v after %v", steps, late, before)
				}
			}
			equal(b.T, "the offset", b.progress().Offset, reached.Offset)
			b.log.commit("d")
			must(b, successor.Await(b.Context())) // which needs the definitions
			equal(b.T, "the stored definitions", b.storedDefinitions(), 1)
		})
	}
}

func TestAsOfIsTakenAfterTheBarrier(t *testing.T) {
	simulate(t, func(b *bench) {
		b.begun()
		b.log.commit("a")
		var visible time.Time
		must(b, b.follower(func(name string) error {
			if name == "before barrier" {
				time.Sleep(3 * time.Second)
				visible = time.Now()
			}
			return nil
		}).Await(b.Context()))
		if b.applied[0].asOf.Before(visible) {
			b.Fatalf("AsOf is %s, and the change showed at %s", b.applied[0].asOf, visible)
		}
	})
}

func TestApplyIsToldHowOldItsChangesMayBe(t *testing.T) {
	simulate(t, func(b *bench) {
		f := b.begun()
		b.runFor(f, time.Second)
		caughtUp := b.progress().CaughtUp
		time.Sleep(time.Hour)
		b.log.commit("a")
		var told time.Time
		f.Apply = func(ctx context.Context, _ Progress, _ *Batch) error { told = CommittedAfter(ctx); return nil }
		must(b, f.Await(b.Context()))
		equal(b.T, "the time", told, caughtUp)
	})
}

func TestGaps(t *testing.T) {
	simulate(t, func(b *bench) {
		f := b.follower(nil)
		covered := func() (tables []string) {
			b.runFor(f, 2*time.Second)
			return slices.DeleteFunc([]string{"a", "b"}, func(table string) bool { return !b.progress().Covers(table) })
		}
		b.log.commit("before the start")
		equal(b.T, "covered at the start", covered(), []string{})
		equal(b.T, "the first gap", b.progress().GapOf("a").First, true)
		must(b, f.CloseGaps(b.Context(), 1, anyGap))
		b.log.event(driver.Dropped, "a")
		equal(b.T, "covered after a drop", covered(), []string{"a", "b"})

		since := b.progress().CaughtUp
		b.log.event(driver.Rewritten, "a")
		b.log.event(driver.Gap, "a")
		equal(b.T, "covered after a gap", covered(), []string{"b"})
		equal(b.T, "whether a copy is enough", b.progress().GapOf("a").Rewritten, false)

		began := b.progress().GapCount
		b.log.event(driver.Gap, "a")
		covered()
		must(b, f.CloseGaps(b.Context(), began, anyGap))
		equal(b.T, "the gaps left by work that began too early", len(b.progress().Gaps), 1)
		equal(b.T, "the start of the merged gap", b.progress().GapOf("a").Since, since)
		must(b, f.CloseGaps(b.Context(), began+1, func(gap Gap) bool { return gap.Rewritten }))
		equal(b.T, "covered after closing another kind", covered(), []string{"b"})
		must(b, f.CloseGaps(b.Context(), began+1, anyGap))

		b.log.unfollowable = map[string]string{"b": "it cascades"}
		equal(b.T, "covered while one is unfollowable", covered(), []string{"a"})
		b.log.unfollowable = nil
		equal(b.T, "covered afterwards", covered(), []string{"a"})
		equal(b.T, "the changes", b.names(), nil)

		time.Sleep(MaxLag + time.Second)
		equal(b.T, "covered with no follower", b.progress().Covers("a"), false)
	})
}

func TestALogThatBecomesAvailable(t *testing.T) {
	for name, failure := range map[string]func(*fakeLog) *error{
		"every call fails": func(l *fakeLog) *error { return &l.failure },
		"only Open fails":  func(l *fakeLog) *error { return &l.openFailure },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(b *bench) {
				f := b.follower(nil)
				for _, change := range []string{"a", "b"} { // the second time, it was available before
					*failure(b.log) = noRight
					b.log.commit("meanwhile")
					must(b, f.Await(b.Context()))
					equal(b.T, "the reason", b.progress().Unavailable, noRight)
					equal(b.T, "keeping up", b.progress().KeepsUp(), false)
					must(b, f.Run(b.Context()))

					*failure(b.log) = nil
					must(b, f.Begin(b.Context()))
					b.log.commit(change)
					must(b, f.Await(b.Context()))
					equal(b.T, "the last change", b.names()[len(b.names())-1], change)
					equal(b.T, "keeping up", b.progress().KeepsUp(), true)
				}
				equal(b.T, "the gaps", b.progress().GapCount, 1)
			})
		})
	}
}

func TestAwaitAcrossAGap(t *testing.T) {
	simulate(t, func(b *bench) {
		f := b.begun()
		b.log.commit("lost", "lost too")
		b.log.first = 1
		must(b, f.Await(b.Context()))
		equal(b.T, "the gap", b.progress().GapOf("a").Reason, "purged")

		b.log.commit("a", "b", "c")
		failover := func(name string) error { // to a server whose log is shorter than the offset that Await waits for
			if name == "after apply" {
				b.log.with(func() { b.log.logged, b.log.first = nil, 0 })
			}
			return nil
		}
		must(b, b.follower(failover).Await(b.Context()))
		equal(b.T, "the gaps", b.progress().GapCount, 3)
	})
}

func TestAwaitLeavesTheWorkToARunningFollower(t *testing.T) {
	simulate(t, func(b *bench) {
		f := b.begun()
		defer periodic.Start(b.Context(), f.Task(nil))()
		time.Sleep(time.Second)
		const backlog = 3
		for range backlog {
			b.log.commit("a")
		}
		waiting := f
		waiting.Apply = func(context.Context, Progress, *Batch) error { b.Error("two followers ran"); return nil }
		asked := time.Now()
		must(b, waiting.Await(b.Context()))
		equal(b.T, "the changes", len(b.names()), backlog)
		equal(b.T, "caught up", b.progress().CaughtUp.Before(asked), false)
	})
}

func TestAwaitOutlastsABacklogButNotAFailingFollower(t *testing.T) {
	simulate(t, func(b *bench) {
		f := b.begun()
		b.log.commit("a", "b", "c")
		f.Apply = func(ctx context.Context, _ Progress, _ *Batch) error { return periodic.Sleep(ctx, stallTimeout*2/3) }
		must(b, f.Await(b.Context()))

		b.log.commit("d")
		f.Apply = func(context.Context, Progress, *Batch) error { return errors.New("the disk is full") }
		if err := f.Await(b.Context()); err == nil || !strings.Contains(err.Error(), "the disk is full") {
			b.Fatalf("Await gave %v", err)
		}
		equal(b.T, "the offset", b.progress().Offset, "3")

		unwanted := time.Now().Add(time.Second)
		f.Wanted = func(context.Context) (bool, error) { return time.Now().Before(unwanted), nil }
		must(b, f.Await(b.Context()))
	})
}
