package site

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/repository/repotest"
)

var onePod = []string{"east"}

// alter changes an event's content in a store's history, behind the site's back.
func (f *podFleet) alter(store *embedded.Store, event events.Event) {
	row := driver.NewRow(&event)
	row.Type = "altered"
	must(f.t, store.Put(f.t.Context(), driver.Batch{Entries: []driver.Entry{{Partition: driver.History(event.UserID), Row: &row}}}))
}

func (f *podFleet) verifyTo(want string, options reconcile.VerifyOptions) {
	f.t.Helper()
	if verdict, err := f.operator.Worker().Verify(f.t.Context(), options); err != nil || verdict.Verdict != want {
		f.t.Fatalf("the verdict is %+v, not %s: %v", verdict, want, err)
	}
}

func (f *podFleet) lastAction() string {
	changes, err := f.operator.Control.History(f.t.Context())
	must(f.t, err)
	return changes[len(changes)-1].Action
}

func (f *podFleet) readsFrom(tr podTracker, store string, want ...events.Event) {
	f.t.Helper()
	page, err := tr.Repository.History(f.t.Context(), "u", repository.Query{})
	if err != nil || page.Store != store || !slices.Equal(page.Events, want) {
		f.t.Fatalf("read %+v, not %v from %s: %v", page, want, store, err)
	}
}

func TestDamageInMySQLWithdrawsItsCompleteness(t *testing.T) {
	inPods(t, phase.SomeReads, onePod, func(t *testing.T, f *podFleet) {
		tr, event := f.tracker("east"), f.event()
		f.write(tr, event)
		f.alter(f.mysql, event)
		f.verifyTo(reconcile.Differs, reconcile.VerifyOptions{})
		if state := f.state(); state.MySQL.Complete() || !state.MySQL.Differs || !state.Cassandra.Complete() {
			t.Fatalf("MySQL is %+v, and Cassandra %+v", state.MySQL, state.Cassandra)
		}
		if action := f.lastAction(); action != "verified MySQL: differs; verified Cassandra: equal" {
			t.Errorf("the history says %q", action)
		}
		if refusal, ok := errors.AsType[*phase.Refusal](f.move(phase.DualWrite)); !ok || !refusal.Only(phase.GateVerify) {
			t.Fatalf("the way back: %v", refusal)
		}
		f.verifyTo(reconcile.Equal, reconcile.VerifyOptions{Repair: true})
		must(t, f.move(phase.MySQL))
		f.expect(f.mysql, event)
	})
}

func TestDamageInMySQLDoesNotHoldUpAStepDown(t *testing.T) {
	inPods(t, phase.SomeReads, onePod, func(t *testing.T, f *podFleet) {
		tr, event := f.tracker("east"), f.event()
		f.write(tr, event)
		f.alter(f.mysql, event)
		f.verifyTo(reconcile.Differs, reconcile.VerifyOptions{})
		f.down.Store("east", true)
		f.await("the step-down", func() bool { return f.state().Rung == phase.DualWrite })
	})
}

func TestAReadNeverServesAnAlteredRow(t *testing.T) {
	inPods(t, phase.DualWrite, onePod, func(t *testing.T, f *podFleet) {
		tr, event := f.tracker("east"), f.event()
		f.write(tr, event)
		f.alter(f.mysql, event)
		f.readsFrom(tr, "embedded", event)
		f.await("MySQL to lose its completeness", func() bool { return f.state().MySQL.Damaged })
	})
}

func TestDamageInTheOnlyStoreWithdrawsItsCompleteness(t *testing.T) {
	inPods(t, phase.Cassandra, onePod, func(t *testing.T, f *podFleet) {
		tr, event := f.tracker("east"), f.event()
		f.write(tr, event)
		f.alter(f.files["east"], event)
		f.verifyTo(reconcile.Differs, reconcile.VerifyOptions{})
		if evidence := f.state().Cassandra; evidence.Complete() || !evidence.Differs {
			t.Fatalf("Cassandra is %+v", evidence)
		}
		f.write(tr, event) // no intact copy is left, so its producer sends it again
		f.verifyTo(reconcile.Equal, reconcile.VerifyOptions{})
		if evidence := f.state().Cassandra; !evidence.Complete() || evidence.Differs {
			t.Fatalf("after the repair, Cassandra is %+v", evidence)
		}
	})
}

func TestAShadowMismatchTakesReadsBack(t *testing.T) {
	for _, rung := range []phase.Rung{phase.SomeReads, phase.AllReads} {
		inPods(t, rung, onePod, func(t *testing.T, f *podFleet) {
			f.shadowPercent = 100
			tr, event := f.tracker("east"), f.event()
			f.write(tr, event)
			must(t, f.files["east"].Delete(t.Context(), repotest.Batch(event).Entries))
			f.readsFrom(tr, "cassandra")
			f.await("reads to go back", func() bool { return tr.Member.State().Plan("east").ReadPercent == 0 })
			f.readsFrom(tr, "embedded", event)
			if state := f.state(); state.Cassandra.Complete() || !state.MySQL.Complete() {
				t.Fatalf("MySQL is %+v, and Cassandra %+v", state.MySQL, state.Cassandra)
			}
			f.verifyTo(reconcile.Equal, reconcile.VerifyOptions{Repair: true})
			time.Sleep(time.Minute)
			f.readsFrom(tr, "cassandra", event)
		})
	}
}

func TestAnIdleTrackerNoticesALostStore(t *testing.T) {
	inPods(t, phase.Cassandra, onePod, func(t *testing.T, f *podFleet) {
		tr := f.tracker("east")
		f.down.Store("east", true)
		f.await("a failure", func() bool {
			return strings.Contains(tr.Monitor.Health().Cassandra.Failure, repotest.ErrInjected.Error())
		})
		f.down.Delete("east")
		f.await("its end", func() bool { return tr.Monitor.Health().Cassandra.Failure == "" })
	})
}

func TestARepairOfPodsRestoresCompletenessInCassandra(t *testing.T) {
	inPods(t, phase.Cassandra, []string{"east", "west"}, func(t *testing.T, f *podFleet) {
		tr, event := f.tracker("east"), f.event()
		f.write(tr, event)
		f.alter(f.files["east"], event)
		f.readDamage(tr, composite.New)
		f.verifyTo(reconcile.Equal, reconcile.VerifyOptions{Repair: true})
		if evidence := f.state().Cassandra; !evidence.Complete() || evidence.Differs {
			t.Fatalf("after the repair, Cassandra is %+v", evidence)
		}
	})
}

// readDamage returns once a read has cost a store its completeness.
func (f *podFleet) readDamage(tr podTracker, side composite.Side) {
	f.t.Helper()
	if _, err := tr.Repository.History(f.t.Context(), "u", repository.Query{}); err == nil {
		f.t.Fatal("a read served an altered row")
	}
	f.await("the store to lose its completeness", func() bool { return new(f.state()).Evidence(side).Damaged })
}

func TestMySQLCanBeRepairedWhileCassandraIsUnused(t *testing.T) {
	for _, names := range [][]string{onePod, {"east", "west"}} {
		inPods(t, phase.MySQL, names, func(t *testing.T, f *podFleet) {
			tr, event := f.tracker("east"), f.event()
			f.write(tr, event)
			f.alter(f.mysql, event)
			f.readDamage(tr, composite.Old)
			f.write(tr, event)
			f.verifyTo(reconcile.Equal, reconcile.VerifyOptions{Repair: true})
			if state := f.state(); !state.MySQL.Complete() || len(state.UnverifiedPods()) != len(state.Pods) {
				t.Fatalf("MySQL is %+v, and the pods are %+v", state.MySQL, state.Pods)
			}
		})
	}
}
