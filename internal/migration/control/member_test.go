package control_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

func (s *site) expectLeases(want ...string) {
	s.t.Helper()
	reports, err := s.Reports(s.ctx)
	if got := (phase.State{Generation: -1}).Behind(reports); err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
		s.t.Fatalf("the leases are those of %v, not %v: %v", got, want, err)
	}
}

func TestALeaseIsRemovedOnlyAfterItsTrackerHasStopped(t *testing.T) {
	onSite(t, phase.MySQL, func(t *testing.T, s *site) {
		_, cutOff, leaving := s.start("a"), s.start("b"), s.start("c")
		leaving.stop()
		must(t, <-leaving.stopped)
		if err := <-leaving.slowAttempt(0); !errors.Is(err, phase.ErrNoLease) {
			t.Errorf("an attempt after leaving: %v", err)
		}
		cutOff.link.cut.Store(true)
		for start := time.Now(); cutOff.Ready() == nil; time.Sleep(10 * time.Millisecond) {
			s.expectLeases("a", "b")
			if time.Since(start) > phase.LeaseTime {
				t.Fatal("the tracker is still ready")
			}
		}
		if err := cutOff.Ready(); !errors.Is(err, phase.ErrNoLease) || !errors.Is(err, repotest.ErrInjected) {
			t.Errorf("the error hides its cause: %v", err)
		}
		time.Sleep(time.Second)
		s.expectLeases("a")

		cutOff.link.cut.Store(false)
		time.Sleep(time.Second)
		s.expectLeases("a", "b")
		must(t, cutOff.Ready())
	})
}

func TestNoAcknowledgementAcrossABrokenLease(t *testing.T) {
	for outage, want := range map[time.Duration]error{2 * time.Second: nil, 5 * time.Second: phase.ErrNoLease} {
		onSite(t, phase.MySQL, func(t *testing.T, s *site) {
			tr := s.start("a")
			result := tr.slowAttempt(8 * time.Second)
			tr.link.losesAnswers.Store(true)
			time.Sleep(outage)
			tr.link.losesAnswers.Store(false)
			if err := <-result; !errors.Is(err, want) {
				t.Errorf("after an outage of %s: %v", outage, err)
			}
			must(t, <-tr.slowAttempt(0))
		})
	}
}

func TestAMemberStops(t *testing.T) {
	replace := func(with func(first, current []byte) []byte) func(*site) {
		return func(s *site) {
			at := driver.Address{Family: "control"}
			first, err := s.home.Get(s.ctx, at, "state")
			must(s.t, err)
			s.change(func(*phase.State) {})
			time.Sleep(time.Second)
			current, err := s.home.Get(s.ctx, at, "state")
			must(s.t, err)
			_, err = s.home.Swap(s.ctx, at, "state", current, with(first, current), 0)
			must(s.t, err)
		}
	}
	edit := func(old, next string) func(*site) {
		return replace(func(_, current []byte) []byte { return bytes.Replace(current, []byte(old), []byte(next), 1) })
	}
	for name, c := range map[string]struct {
		cause func(*site)
		want  string
	}{
		"missing state":  {replace(func(_, _ []byte) []byte { return nil }), control.ErrNoState.Error()},
		"older state":    {replace(func(first, _ []byte) []byte { return first }), "restored from a backup"},
		"another site":   {edit(`"site":"site"`, `"site":"other"`), "of site other"},
		"a newer format": {edit(`"format":1`, `"format":3`), driver.ErrNewerFormat.Error()},
		"a part that it lacks": {func(s *site) {
			s.change(func(state *phase.State) {
				state.Layout.Parts = append(state.Layout.Parts, phase.Part{Kind: phase.Index, Name: "campaign", Stage: phase.Required})
			})
		}, "lacks index campaign"},
	} {
		t.Run(name, func(t *testing.T) {
			onSite(t, phase.SomeReads, func(t *testing.T, s *site) {
				tr := s.start("a")
				c.cause(s)
				time.AfterFunc(time.Second, tr.stop)
				if err := <-tr.stopped; err == nil || !strings.Contains(err.Error(), c.want) || tr.Ready() == nil {
					t.Errorf("stopped by %v; ready: %v", err, tr.Ready())
				}
				s.expectLeases()
			})
		})
	}
}

func TestAWriteThatTheJournalMissedIsRecordedWhenItIsRepeated(t *testing.T) {
	onSite(t, phase.DualWrite, func(t *testing.T, s *site) {
		must(t, s.OpenJournal(s.ctx, s.state(), "verification", "plan"))
		tr := s.start("a")
		store, event := tr.Journaled(&rowCounter{}), repotest.Event("u", "e", 0, `{}`)
		tr.link.cut.Store(true)
		if err := store.Put(s.ctx, repotest.Batch(event)); !errors.Is(err, repotest.ErrInjected) {
			t.Fatalf("a write without the journal: %v", err)
		}
		tr.link.cut.Store(false)
		must(t, store.Put(s.ctx, repotest.Batch(event)))
		if written, _, err := s.ReadJournal(s.ctx, s.state(), "plan"); err != nil || !written.Contains(event.Time.UnixMicro()) {
			t.Errorf("the journal holds %v: %v", written, err)
		}
	})
}
