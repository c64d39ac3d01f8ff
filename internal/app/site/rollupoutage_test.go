package site

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
)

// rollupTracker starts a tracker that works on the rollup clicks.
func (f *podFleet) rollupTracker() podTracker {
	tracker := f.tracker("east")
	tracker.Config.Rollups = []config.Rollup{{Name: "clicks", Index: "campaign", Tiers: config.DefaultTiers()}}
	_, err := tracker.RecordRollups(f.t.Context())
	must(f.t, err)
	ctx, cancel := context.WithCancel(f.t.Context())
	var working sync.WaitGroup
	working.Go(func() { tracker.Rollup.NewWorker().Run(ctx, func(error) {}) })
	f.t.Cleanup(func() { cancel(); working.Wait() })
	f.awaitClicks(0)
	return tracker
}

func (f *podFleet) click() []events.Event {
	f.written++
	return []events.Event{{ID: fmt.Sprint("click", f.written), UserID: "u", Time: time.Now(), Type: "click", Version: 1, Attributes: events.StoredAttributes(`{"campaign":"clicked"}`)}}
}

// awaitClicks checks the first answer that claims to count all that has happened so far.
func (f *podFleet) awaitClicks(want int64) {
	f.t.Helper()
	asked := time.Now()
	var answer rollup.Answer
	f.await("a fresh rollup", func() bool {
		var err error
		answer, err = f.operator.Rollups().Buckets(f.t.Context(), "clicks", "clicked", rollup.Query{})
		return err == nil && answer.Until.After(asked)
	})
	var got int64
	for _, b := range answer.Buckets {
		got += b.Count
	}
	if got != want {
		f.t.Fatalf("a fresh rollup counts %d of %d events", got, want)
	}
}

func TestRollupsCountWhatWasWrittenWithoutMySQL(t *testing.T) {
	inPods(t, phase.Cassandra, []string{"east", "west"}, func(t *testing.T, f *podFleet) {
		running := f.rollupTracker()
		f.controlLost.Store(true)
		must(t, running.Repository.Write(t.Context(), f.click()))
		time.Sleep(2 * phase.LeaseTime)
		started := f.tracker("west")
		for _, tracker := range []podTracker{running, started} {
			must(t, tracker.Repository.Write(t.Context(), f.click()))
		}
		started.stop()
		if len(f.operator.Rollups().Problems(t.Context())) == 0 {
			t.Error("the rollups have no problem while their table is down")
		}
		f.controlLost.Store(false)
		f.awaitClicks(3)
		if problems := f.operator.Rollups().Problems(t.Context()); len(problems) > 0 {
			t.Errorf("the problems are %q", problems)
		}
	})
}

func TestRollupsCountWhatHintsDeliver(t *testing.T) {
	inPods(t, phase.Cassandra, []string{"east", "west"}, func(t *testing.T, f *podFleet) {
		east := f.rollupTracker()
		f.down.Store("west", true)
		f.await("the pod to be away", func() bool { return f.state().Pod("west").Stage == phase.Away })
		must(t, east.Repository.Write(t.Context(), f.click()))
		f.awaitClicks(1)

		hinted := east.Repository.Schema().Batch([]driver.Row{driver.NewRow(&f.click()[0])})
		for _, pod := range []string{"east", "west"} {
			must(t, f.files[pod].Put(t.Context(), hinted))
		}
		f.down.Delete("west")
		f.await("the problem", func() bool {
			return strings.Contains(fmt.Sprint(f.operator.Rollups().Problems(t.Context())), "pod west")
		})
		f.awaitClicks(2)
	})
}

func TestVerifyingRollupsObeysTheThrottle(t *testing.T) {
	inPods(t, phase.Cassandra, []string{"east", "west"}, func(t *testing.T, f *podFleet) {
		must(t, f.rollupTracker().Repository.Write(t.Context(), f.click()))
		f.throttle(job.Throttle{Paused: true})
		resume := time.AfterFunc(10*time.Second, func() { f.throttle(job.Throttle{}) })
		found, err := f.operator.VerifyRollups(t.Context(), f.operator.Worker(), false)
		if resume.Stop() || err != nil || found.Keys == 0 || found.Wrong > 0 {
			t.Errorf("during the pause, or wrongly: %+v, %v", found, err)
		}
	})
}
