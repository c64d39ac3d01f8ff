package site

import (
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

func TestCorrectionsHoldWithoutMySQLAndOnTheWayBack(t *testing.T) {
	inPods(t, phase.BothWrite, []string{"east"}, func(t *testing.T, f *podFleet) {
		retraction := func(event events.Event) events.Event {
			event.Version, event.Retracted = 2, true
			return event
		}
		resent := func(event events.Event) events.Event {
			event.Time = f.event().Time
			return event
		}
		before, during, kept := f.event(), f.event(), f.event()
		a := f.tracker("east")
		f.write(a, before, retraction(before), during, kept)
		a.stop()
		must(t, f.move(phase.Cassandra))

		a = f.tracker("east")
		f.trackersCutOff.Store(true)
		time.Sleep(10 * time.Second)
		f.write(a, retraction(during))
		a.stop()
		a = f.tracker("east")
		f.write(a, resent(before), resent(during))
		f.expect(f.files["east"], kept)
		a.stop()

		f.trackersCutOff.Store(false)
		must(t, f.move(phase.AllReads))
		f.operator.mustComplete(t, composite.Old)
		must(t, f.move(phase.MySQL))
		f.write(f.tracker("east"), resent(before), resent(during))
		f.expect(f.mysql, kept)
	})
}

func TestACorrectionOnTheLastRungIsKnownToTrackersThatHaveMoved(t *testing.T) {
	inPods(t, phase.AllReads, []string{"east"}, func(t *testing.T, f *podFleet) {
		first, kept := f.event(), f.event()
		retraction := first
		retraction.Version, retraction.Retracted = 2, true
		f.write(f.tracker("east"), first, retraction, kept)

		cassandra := f.files["east"]
		moved := repository.New(cassandra, cassandra.Table(), driver.Schema{})
		first.Time = f.event().Time
		must(t, moved.Write(t.Context(), []events.Event{first}))
		f.expect(cassandra, kept)
	})
}
