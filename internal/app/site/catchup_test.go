package site

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/repository/driver"
)

func (f *podFleet) throttle(throttle job.Throttle) {
	_, err := job.UpdateThrottle(f.t.Context(), f.operator.Control.Table(), func(stored *job.Throttle) { *stored = throttle })
	must(f.t, err)
}

// returnWest loses that pod and brings it back, and stops the trackers with its catch-up paused.
func (f *podFleet) returnWest() {
	east := f.tracker("east")
	f.down.Store("west", true)
	f.awaitStage("west", phase.Away)
	f.throttle(job.Throttle{Paused: true})
	f.down.Clear()
	f.awaitStage("west", phase.CatchingUp)
	east.stop()
}

func TestAResumedCatchUpCoversWhatWasWrittenMeanwhile(t *testing.T) {
	for _, rung := range []phase.Rung{phase.DualWrite, phase.Cassandra} {
		inPods(t, rung, twoPods, func(t *testing.T, f *podFleet) {
			f.returnWest()
			f.throttle(job.Throttle{})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			interrupted := f.operator.Worker()
			interrupted.Report = func(p job.Progress) {
				if p.SpansDone == p.Spans {
					cancel()
				}
			}
			if _, err := interrupted.CatchUp(ctx); !errors.Is(err, context.Canceled) {
				t.Fatal(err)
			}
			missed := f.event()
			f.cut.Store("west", true)
			must(t, f.operator.WithSession(t.Context(), "import", nil, func(ctx context.Context, s *Session) error {
				return s.Repository.Write(ctx, []events.Event{missed})
			}))
			f.cut.Clear()

			f.tracker("east")
			f.awaitStage("west", phase.Serving)
			f.expect(f.files["west"], missed)
		})
	}
}

func TestATrackerThatHelpsACatchUpDoesNotRestartIt(t *testing.T) {
	inPods(t, phase.Cassandra, twoPods, func(t *testing.T, f *podFleet) {
		f.returnWest()
		f.tracker("east")
		time.Sleep(20 * time.Second)
		joined := time.Now()
		time.AfterFunc(10*time.Second, func() { f.throttle(job.Throttle{}) })
		verdict, err := f.operator.Worker().CatchUp(t.Context())
		if err != nil || !verdict.AsOf.Before(joined) || len(verdict.Earlier) > 0 {
			t.Errorf("%+v: %v", verdict, err)
		}
	})
}

func TestAPodThatReturnsDoesNotBringBackAHiddenRow(t *testing.T) {
	inPods(t, phase.Cassandra, twoPods, func(t *testing.T, f *podFleet) {
		f.returnWest()
		worker := f.operator.Worker()
		deleted, purged := driver.NewForeignRow(new(f.event())), driver.NewForeignRow(new(f.event()))
		must(t, f.files["west"].Put(t.Context(), f.operator.Schema(f.state()).Batch([]driver.Row{deleted, purged})))
		must(t, worker.Vanished().Keep(t.Context(), worker.Kept, []vanished.Copy{{Row: deleted, Hidden: time.Now()}}, 0))
		f.throttle(job.Throttle{})
		if verdict, err := worker.CatchUp(t.Context()); err != nil || f.state().Pod("west").Stage != phase.Serving {
			t.Fatalf("%+v: %v", verdict, err)
		}
		for _, pod := range twoPods {
			f.expect(f.files[pod], purged.Event())
		}
	})
}

func TestAPodThatReturnsGetsARowThatWasHiddenAndCameBack(t *testing.T) {
	inPods(t, phase.Cassandra, twoPods, func(t *testing.T, f *podFleet) {
		f.returnWest()
		worker := f.operator.Worker()
		row := driver.NewForeignRow(new(f.event()))
		must(t, worker.Vanished().Keep(t.Context(), worker.Kept, []vanished.Copy{{Row: row, Hidden: time.Now()}}, 0))
		must(t, f.files["east"].Put(t.Context(), f.operator.Schema(f.state()).Batch([]driver.Row{row})))
		f.throttle(job.Throttle{})
		if verdict, err := worker.CatchUp(t.Context()); err != nil || f.state().Pod("west").Stage != phase.Serving {
			t.Fatalf("%+v: %v", verdict, err)
		}
		for _, pod := range twoPods {
			f.expect(f.files[pod], row.Event())
		}
	})
}
