package reconcile_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// dated returns events of one user, a microsecond apart.
func dated(user string, count int, from time.Time) []events.Event {
	list := make([]events.Event, count)
	for i := range list {
		list[i] = repotest.Event(user, fmt.Sprint(user, i), 0, `{}`)
		list[i].Time = from.Add(time.Duration(i) * time.Microsecond).UTC()
	}
	return list
}

// interrupt runs a verification until its first scan has ended, and stops it before the verdict.
func (s *site) interrupt() {
	s.t.Helper()
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	worker := *s.Worker
	worker.Report = func(p job.Progress) {
		if p.SpansDone == p.Spans {
			cancel()
		}
	}
	if verdict, err := worker.Verify(ctx, reconcile.VerifyOptions{}); !errors.Is(err, context.Canceled) {
		s.t.Fatalf("%+v: %v", verdict, err)
	}
}

// scanWhole gives the worker stores that scan a table in one span of large pages.
func (s *site) scanWhole() {
	s.Stores = [2]driver.Store{s.mysql.file, s.cassandra.file}
	s.Own = s.mysql.file
}

func (s *site) lose(store *store, list ...events.Event) {
	must(s.t, store.Delete(s.ctx, repotest.Batch(list...).Entries))
}

func (s *site) expectMissing(want int64) reconcile.Verdict {
	s.t.Helper()
	verdict, err := s.Verify(s.ctx, reconcile.VerifyOptions{})
	if err != nil || verdict.Verdict != reconcile.Differs || verdict.Missing != want {
		s.t.Fatalf("%+v, want %d missing: %v", verdict, want, err)
	}
	return verdict
}

func (s *site) expectAfresh(verdict reconcile.Verdict, why string) {
	s.t.Helper()
	if len(verdict.Earlier) != 1 || verdict.Earlier[0].Resumed || !strings.Contains(verdict.String(), why) {
		s.t.Errorf("%+v, want a new start since %s", verdict, why)
	}
}

func TestAResumedRunCoversWhatWasWrittenMeanwhile(t *testing.T) {
	for name, ahead := range map[string]time.Duration{"now": 0, "years ago": -30_000 * time.Hour, "soon": 40 * time.Second, "next year": 9000 * time.Hour} {
		t.Run(name, func(t *testing.T) {
			onSite(t, func(t *testing.T, s *site) {
				s.seed(60)
				s.backfill(composite.New)
				tracker := s.tracker("a")
				began := time.Now()
				s.interrupt()
				wholeRun := s.mysql.pages.Load() + s.cassandra.pages.Load()
				list := dated("new", 3, time.Now().Add(ahead))
				must(t, tracker.Write(s.ctx, list))
				s.lose(s.cassandra, list[0])
				s.lose(s.mysql, list[1])

				verdict, err := s.Verify(s.ctx, reconcile.VerifyOptions{})
				if err != nil || verdict.Verdict != reconcile.Differs || verdict.Missing != 1 || verdict.Extra != 1 {
					t.Fatalf("%+v: %v", verdict, err)
				}
				if pages := s.mysql.pages.Load() + s.cassandra.pages.Load() - wholeRun; pages > wholeRun/4 {
					t.Errorf("it scanned %d pages after %d", pages, wholeRun)
				}
				history, err := s.Control.History(s.ctx)
				must(t, err)
				said := fmt.Sprintf("resumed the verification that began at %s: took its scan of 360 entries, and checked the 2 events", began.UTC().Format(time.RFC3339))
				if evidence := history[len(history)-1].Evidence; !strings.Contains(evidence[0], said) || verdict.AsOf.Sub(began).Abs() > time.Second {
					t.Errorf("as of %s: %s", verdict.AsOf, evidence)
				}
				jobs, err := reconcile.Unfinished(s.ctx, s.Control, s.state())
				journals, _ := s.mysql.Table().Slice(s.ctx, driver.Address{Family: "journal"}, "", 10)
				if err != nil || len(jobs)+len(journals) > 0 {
					t.Errorf("left open: %v, %s: %v", jobs, journals, err)
				}
			})
		})
	}
}

func TestAFreshRunCoversEventsThatAreDatedWithinIt(t *testing.T) {
	for _, count := range []int{700, 5200} { // read one by one, and fingerprinted
		onSite(t, func(t *testing.T, s *site) {
			s.seed(5)
			s.backfill(composite.New)
			s.scanWhole()
			list := dated("ahead", count, time.Now().Add(time.Second))
			must(t, s.tracker("a").Write(s.ctx, list))
			s.lose(s.cassandra, list[0], list[count-1])
			s.throttle(job.Throttle{Paused: true})
			time.AfterFunc(5*time.Second, func() { s.throttle(job.Throttle{}) })
			if verdict := s.expectMissing(2); verdict.Checked != int64(count+5) || !verdict.AsOf.Before(list[0].Time) {
				t.Errorf("%+v", verdict)
			}
		})
	}
}

func TestARunStartsAfreshIfResumingIsUnsafeOrCostsMore(t *testing.T) {
	unrecorded := func(s *site) {
		must(s.t, s.mysql.Put(s.ctx, repotest.Batch(dated("new", 1, time.Now())...)))
	}
	for name, c := range map[string]struct {
		meanwhile func(*site)
		why       string
	}{
		"many events": {func(s *site) {
			list := dated("new", 5001, time.Now())
			must(s.t, s.tracker("a").Write(s.ctx, list))
			s.lose(s.cassandra, list[5000])
		}, "a new scan costs less"},
		"a plan with no journal": {func(s *site) {
			must(s.t, s.Control.CloseJournals(s.ctx, "verification", func(string) bool { return true }))
			unrecorded(s)
		}, "an earlier release"},
		"a tracker that keeps none": {func(s *site) {
			lease := control.Lease{Report: phase.Report{Instance: "old", Generation: s.state().Generation, Parts: s.config.Keys()}}
			_, err := document.New[control.Lease](s.mysql.Table(), driver.Address{Family: "leases"}, "old").Swap(s.ctx, lease)
			must(s.t, err)
			unrecorded(s)
		}, "an earlier release"},
	} {
		t.Run(name, func(t *testing.T) {
			onSite(t, func(t *testing.T, s *site) {
				s.seed(5)
				s.backfill(composite.New)
				s.scanWhole()
				s.interrupt()
				c.meanwhile(s)
				s.expectAfresh(s.expectMissing(1), c.why)
			})
		})
	}
}

func TestInCassandraARunStartsAfreshAndTheOtherWorkersFollow(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.seed(60)
		s.backfill(composite.New)
		s.verify(reconcile.VerifyOptions{}, reconcile.Equal)
		must(t, s.move(phase.At(phase.Cassandra)))
		waitForFirst := inBackground(func() error {
			_, err := s.worker(s.mysql.Table()).Verify(s.ctx, reconcile.VerifyOptions{})
			return err
		})
		time.Sleep(3 * pageTime)
		s.expectAfresh(s.verify(reconcile.VerifyOptions{}, reconcile.Equal), "in this phase")
		must(t, waitForFirst())
	})
}

func TestWorkersThatJoinUnderLiveTrafficEachCoverTheirOwnStart(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.seed(60)
		s.backfill(composite.New)
		tracker := s.tracker("a")
		traffic, stop := context.WithCancel(s.ctx)
		waitForTraffic := inBackground(func() (err error) {
			for i := 0; err == nil && periodic.Sleep(traffic, 2*time.Second) == nil; i++ {
				err = tracker.Write(s.ctx, dated(fmt.Sprint("live", i), 1, time.Now()))
			}
			return err
		})
		var waits []func() error
		for i := range int64(4) {
			list := dated(fmt.Sprint("a", i), 1, time.Now().AddDate(-1, 0, int(i)))
			must(t, tracker.Write(s.ctx, list))
			s.lose(s.cassandra, list...)
			waits = append(waits, inBackground(func() error {
				verdict, err := s.worker(s.mysql.Table()).Verify(s.ctx, reconcile.VerifyOptions{})
				if err == nil && (verdict.Missing <= i || verdict.Extra > 0) {
					err = fmt.Errorf("worker %d: %+v", i, verdict)
				}
				return err
			}))
			time.Sleep(4 * pageTime)
		}
		for _, wait := range waits {
			must(t, wait())
		}
		stop()
		must(t, waitForTraffic())
	})
}

func TestARunResumesPastAChangedOldTableOnlyIfThatIsFollowed(t *testing.T) {
	for _, followed := range []bool{true, false} {
		onSite(t, func(t *testing.T, s *site) {
			table := s.addOldTable(5)
			table.appendOnly = true
			s.backfill(composite.New)
			if followed {
				ctx, cancel := context.WithTimeout(s.ctx, 3*time.Second)
				defer cancel()
				_, err := s.Follow(ctx, func(reconcile.Followed, error) {})
				must(t, err)
			}
			s.interrupt()
			table.rows = append(table.rows, driver.NewForeignRow(new(repotest.Event("u", "added", -time.Hour, `{}`))))
			if verdict := s.expectMissing(1); verdict.Earlier[0].Resumed != followed {
				t.Errorf("%+v", verdict)
			}
		})
	}
}

func TestASketchOfALaterReleaseIsRefused(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.seed(1)
		s.interrupt()
		plan, err := document.Load[struct{ ID string }](s.ctx, s.mysql.Table(), driver.Address{Family: "jobs"}, "verification")
		if !errors.Is(err, driver.ErrNewerFormat) { // as release 0.1.0 reads it
			t.Fatalf("the open plan %v is in the first format: %v", plan.Value, err)
		}
		stored, err := s.mysql.Table().Get(s.ctx, driver.Address{Family: "jobs"}, "verification")
		must(t, err)
		var open struct{ Value struct{ ID string } }
		must(t, json.Unmarshal(stored, &open))
		sketches := driver.Address{Family: "sketches", Key: open.Value.ID}
		cells, err := s.mysql.Table().Slice(s.ctx, sketches, "", 1)
		must(t, err)
		cells[0].Value[0] = 99
		must(t, s.mysql.Table().Set(s.ctx, sketches, cells, 0))
		if _, err := s.Verify(s.ctx, reconcile.VerifyOptions{}); !errors.Is(err, driver.ErrNewerFormat) {
			t.Error(err)
		}
	})
}
