//go:build linux

// Package e2e runs the three commands as an operator would, on real servers and under traffic. Throughout each test a
// reader checks every answer against a ledger of what was acknowledged.
package e2e

import (
	"flag"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "100") // takeTurn sets the limit
	rig.Main(m)
}

var turns = make(chan struct{}, max(runtime.GOMAXPROCS(0)-1, 1))

// takeTurn is t.Parallel with one test for each core. One core is left to the longest test, which thus starts first.
func takeTurn(t *testing.T) {
	t.Parallel()
	turns <- struct{}{}
	t.Cleanup(func() { <-turns })
}

const day = 24 * time.Hour

// fleet is a site with two trackers, under traffic.
type fleet struct {
	*rig.Site
	*rig.Traffic
}

// archived is the number of events that a fleet starts with: one from the middle of each day before.
const archived = 200

func startFleet(t *testing.T, config rig.Config) fleet {
	t.Helper()
	site := rig.NewSite(t, config)
	site.Run("migrator init")
	archive := make([]rig.Event, archived)
	for i := range archive {
		archive[i] = site.Ledger.New("", time.Now().Add(-time.Duration(i)*day-day/2))
	}
	site.Import(archive...)
	site.Ledger.Seal()
	site.StartTracker("a")
	site.StartTracker("b")
	f := fleet{site, site.StartTraffic()}
	f.flowsFrom("mysql")
	return f
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// standsAt checks the phase, and the command that status names next once the debt of any slow moment is paid.
func (f fleet) standsAt(phase string, percent int, next string) rig.Status {
	f.T.Helper()
	status := f.AwaitStatus("the debt to be paid", func(s rig.Status) bool { return s.Debt == 0 })
	if status.Phase != phase || status.Percent != percent || status.Next != next {
		f.T.Fatalf("the status is %+v, want %s %d%% with the next command %q", status, phase, percent, next)
	}
	return status
}

// flowsFrom checks that events are acknowledged and read, and that only one store answers.
func (f fleet) flowsFrom(store string) {
	f.T.Helper()
	equal(f.T, "the stores that answer", f.Flow(), []string{store})
}

// flowsFromCassandra is flowsFrom for cassandra-read 100%, where a slow moment sends reads back to MySQL.
func (f fleet) flowsFromCassandra() {
	f.T.Helper()
	testenv.Await(f.T, "every read to come from Cassandra", func() bool { return slices.Equal(f.Flow(), []string{"cassandra"}) })
}

// completeCassandra gathers the evidence that reads need.
func (f fleet) completeCassandra() {
	f.T.Helper()
	f.Backfill("")
	f.Verify()
}

// changes returns the entries of the history whose action starts with a text.
func (f fleet) changes(action string) []rig.Change {
	f.T.Helper()
	return slices.DeleteFunc(f.History(), func(c rig.Change) bool { return !strings.HasPrefix(c.Action, action) })
}

func (f fleet) lastMove() rig.Change {
	f.T.Helper()
	moves := f.changes("moved")
	return moves[len(moves)-1]
}

// awaitStepDown waits for the trackers to take the fleet to dual-write by themselves.
func (f fleet) awaitStepDown() {
	f.T.Helper()
	f.AwaitStatus("the automatic step-down", func(s rig.Status) bool { return s.Phase == "dual-write" })
	if move := f.lastMove(); !strings.HasPrefix(move.Reason, "automatic") {
		f.T.Fatalf("the history does not call the step-down automatic: %+v", move)
	}
}
