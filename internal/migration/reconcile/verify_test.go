package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

var repair, prune = reconcile.VerifyOptions{Repair: true}, reconcile.VerifyOptions{Repair: true, Prune: true}

// verify expects a verdict and its findings.
func (s *site) verify(options reconcile.VerifyOptions, want string, findings ...string) reconcile.Verdict {
	s.t.Helper()
	var found []string
	options.Found = func(f reconcile.Finding) error {
		text := fmt.Sprintf("%s %s in %s %v", f.ID, f.Kind, f.Store, f.Places)
		if f.NeedsPrune != (f.ID == "stranger" && !options.Prune) || f.Repaired != (want == reconcile.Equal) {
			text += fmt.Sprintf(", repaired %t, needs prune %t", f.Repaired, f.NeedsPrune)
		}
		found = append(found, text)
		return nil
	}
	verdict, err := s.Verify(s.ctx, options)
	slices.Sort(found)
	if err != nil || verdict.Verdict != want || !slices.Equal(found, findings) {
		s.t.Fatalf("%s with %q; want %s with %q: %v", verdict.Verdict, found, want, findings, err)
	}
	return verdict
}

// altered returns a write that replaces the event's content and keeps its key.
func altered(event events.Event) driver.Batch {
	batch := repotest.Batch(event)
	batch.Entries[0].Type = "tampered"
	return batch
}

func TestDamageIsFoundAndRepaired(t *testing.T) {
	stranger := repotest.Event("u", "stranger", time.Hour, `{"campaign":"c"}`)
	const everywhere = "[campaign=c click=0 history]"
	for name, c := range map[string]struct {
		// damage is given the history, e0 first, and may change it to what readers should see.
		damage  func(*site, []events.Event) error
		finding string
	}{
		"a missing event": {func(s *site, list []events.Event) error {
			return s.cassandra.Delete(s.ctx, repotest.Batch(list[0]).Entries)
		}, "e0 missing in cassandra " + everywhere},
		"a missing lookup": {func(s *site, list []events.Event) error {
			return s.cassandra.Delete(s.ctx, repotest.Batch(list[0]).Entries[2:])
		}, "e0 missing in cassandra [campaign=c]"},
		"a missing lookup in the source": {func(s *site, list []events.Event) error {
			return s.mysql.Delete(s.ctx, repotest.Batch(list[0]).Entries[2:])
		}, "e0 missing in mysql [campaign=c]"},
		"an altered event": {func(s *site, list []events.Event) error {
			return s.cassandra.Put(s.ctx, altered(list[0]))
		}, "e0 altered in cassandra [history]"},
		"an altered event in the source": {func(s *site, list []events.Event) error {
			return s.mysql.Put(s.ctx, altered(list[0]))
		}, "e0 altered in mysql [history]"},
		"an extra event": {func(s *site, _ []events.Event) error {
			return s.cassandra.Put(s.ctx, repotest.Batch(stranger))
		}, "stranger extra in cassandra [campaign=c history]"},
		"an orphaned lookup": {func(s *site, _ []events.Event) error {
			return s.cassandra.Put(s.ctx, driver.Batch{Entries: repotest.Batch(repotest.Event("u", "orphan", 0, `{"campaign":"c"}`)).Entries[1:]})
		}, "orphan extra in cassandra [campaign=c]"},
		"a misplaced lookup": {func(s *site, list []events.Event) error {
			return s.cassandra.Put(s.ctx, driver.Batch{Entries: []driver.Entry{{Partition: driver.Lookup("campaign", "other"), Row: new(driver.NewRow(&list[0]))}}})
		}, "e0 extra in cassandra [campaign=other]"},
		"a stale correction": {func(s *site, list []events.Event) error {
			list[0] = repotest.Version(2, repotest.Event("u", "e0", time.Minute, `{"campaign":"c"}`))
			return errors.Join(s.mysql.Put(s.ctx, repotest.Batch(list[0])), s.cassandra.Put(s.ctx, repotest.Batch(list[0])))
		}, "e0 stale in cassandra [history]"},
	} {
		t.Run(name, func(t *testing.T) {
			onSite(t, func(t *testing.T, s *site) {
				list := s.seed(20)
				s.backfill(composite.New)
				s.verify(reconcile.VerifyOptions{}, reconcile.Equal)
				must(t, c.damage(s, list))
				s.verify(reconcile.VerifyOptions{}, reconcile.Differs, c.finding)
				if name == "an extra event" {
					s.verify(repair, reconcile.Differs, c.finding)
					if err := s.move(phase.At(phase.SomeReads)); !refusedBy(err, phase.GateVerify) {
						t.Errorf("the gate: %v", err)
					}
					s.verify(prune, reconcile.Equal, c.finding)
				} else {
					s.verify(repair, reconcile.Equal, c.finding)
				}
				s.verify(reconcile.VerifyOptions{}, reconcile.Equal)
				for _, store := range []*store{s.mysql, s.cassandra} {
					s.expect(store, "", "u", list...)
					s.expect(store, "campaign", "c", list...)
					s.expect(store, "campaign", "other")
				}
				must(t, s.move(phase.At(phase.SomeReads)))
			})
		})
	}
}

func TestADelayedWriteIsNoFindingAndADroppedOneIsOne(t *testing.T) {
	for _, dated := range []time.Duration{-time.Hour, time.Second} { // before the run, and during it
		onSite(t, func(t *testing.T, s *site) {
			s.seed(20)
			s.backfill(composite.New)
			s.tracker("a")
			event := func(id string) driver.Batch {
				return repotest.Batch(repotest.Event("u", id, time.Since(repotest.Base.Add(-dated)), `{"campaign":"c"}`))
			}
			delayed, dropped := event("delayed"), event("dropped")
			must(t, errors.Join(s.mysql.Put(s.ctx, delayed), s.mysql.Put(s.ctx, dropped)))
			// The write lands only after every scan has missed it.
			var landing *time.Timer
			s.Report = func(p job.Progress) {
				if p.SpansDone < p.Spans && landing != nil {
					landing.Stop()
				} else if p.SpansDone == p.Spans {
					landing = time.AfterFunc(2*time.Second, func() { _ = s.cassandra.Put(s.ctx, delayed) })
				}
			}
			s.verify(reconcile.VerifyOptions{}, reconcile.Differs, "dropped missing in cassandra [campaign=c history]")
		})
	}
}

func TestVerificationResumesAfterCancel(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		list := s.seed(seededRows)
		s.backfill(composite.New)
		must(t, s.cassandra.Delete(s.ctx, repotest.Batch(list[0]).Entries))
		for range 3 {
			ctx, cancel := context.WithTimeout(s.ctx, 5*pageTime+pageTime/2)
			verdict, err := s.Verify(ctx, reconcile.VerifyOptions{})
			cancel()
			if err == nil || verdict.Verdict != reconcile.Unverified {
				t.Fatalf("%+v: %v", verdict, err)
			}
		}
		if verdict := s.verify(reconcile.VerifyOptions{}, reconcile.Differs, "e0 missing in cassandra [campaign=c click=0 history]"); verdict.Checked != seededRows {
			t.Errorf("%+v", verdict)
		}
	})
}
