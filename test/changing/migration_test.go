//go:build linux

package changing

import (
	"slices"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// The limits on time are lifted, as the machine may be busy with other tests.
const runToTheEnd = "migrator run --finish --steps 50,100 --soak 2s --max-p99 1m --max-latency 0"

func TestThereAndBackAndThereAgain(t *testing.T) {
	t.Parallel()
	config := rig.SharedStores(t)
	config.Rollups = []rig.Rollup{rig.Spend}
	shop := rig.NewShop(t, &config, *seed, *orders)
	shop.Start(*every)
	s := rig.NewSite(t, config)
	s.Run("migrator init")
	tracker := s.StartTracker("a")
	turn := 0
	audit := func(store string) {
		t.Helper()
		shop.Flow(30)
		turn++
		shop.AuditSome(tracker, store, turn)
	}
	// Readers keep the shadow reads busy, whose mismatches would stop the run.
	readUntil := func(run *rig.Process) {
		t.Helper()
		for !run.Ended() {
			audit("")
		}
		run.Wait().Exits(0).Says("now in cassandra\n")
	}
	audit("mysql")

	run := s.Start(runToTheEnd)
	s.AwaitStatus("both logs to be followed", func(status rig.Status) bool { return len(status.Following()) == 2 || run.Ended() })
	shop.Purge(true)
	unseen := shop.Deleted() // nothing can keep a row that went before it was followed
	shop.StartMonth()
	run.AwaitOutput("backfilled")
	shop.ArchiveMonth()
	run.AwaitOutput("now in cassandra-read")
	shop.Alter()
	readUntil(run)
	audit("cassandra")
	shop.StartMonth()
	audit("cassandra")

	s.Run("migrator backfill --reverse")
	s.Run("verifier run")
	s.Run("migrator phase mysql")
	audit("mysql")
	shop.StartMonth()
	audit("mysql")
	shop.ArchiveMonth() // with changes that no follower has read yet
	audit("mysql")

	readUntil(s.Start(runToTheEnd))
	audit("cassandra")
	s.Try("migrator retire").Exits(1).Says("stop the application")

	shop.Stop()
	testenv.Await(t, "the tables to count as quiet", func() bool {
		result := s.Try("migrator retire --quiet-for 2s")
		return !strings.Contains(result.Stderr, "--quiet-for is") && result.Exits(0).Code == 0
	})
	if slices.ContainsFunc(s.History(), func(change rig.Change) bool { return len(change.Override) > 0 }) {
		t.Errorf("a gate was overridden: %+v", s.History())
	}
	s.Edit(func(config *rig.Config) { config.MySQL = rig.MySQL{} })
	tracker = tracker.Restart()
	shop.Audit(tracker, "cassandra")
	shop.AuditRollup(tracker)
	kept := s.Run("verifier kept --json").Stdout
	for _, order := range shop.Deleted() {
		if !slices.Contains(unseen, order) && !strings.Contains(kept, `"`+order.ID+`"`) {
			t.Errorf("%s was deleted, and is not kept", order.ID)
		}
	}
	t.Logf("%d changes, of which %d were deletes", shop.Changes(), len(shop.Deleted()))
}
