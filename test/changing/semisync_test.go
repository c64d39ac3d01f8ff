//go:build linux

package changing

import (
	"database/sql"
	"fmt"
	"sync"
	"testing"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/test/rig"
)

// With no replica to acknowledge it, a commit is in the log for 3 s before a SELECT sees it.
func TestACommitThatSemiSynchronousReplicationHolds(t *testing.T) {
	t.Parallel()
	config := rig.SharedStores(t)
	config.Rollups = []rig.Rollup{rig.Spend}
	address := fmt.Sprintf("root@tcp(127.0.0.1:%d)/", testenv.StartMySQL(t, "mysql2").Port)
	config.MySQL.Servers[1].DSN = address + "shop" // not the control server, whose own commits would wait too
	admin, err := sql.Open("mysql", address+"?multiStatements=true")
	must(t, err)
	defer admin.Close()
	_, err = admin.ExecContext(t.Context(), "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'; SET GLOBAL rpl_semi_sync_source_timeout = 3000")
	must(t, err)
	shop := rig.NewShop(t, &config, *seed, 10)
	duringHeldRefund := func(work func()) {
		t.Helper()
		// The server stops waiting after a timeout, until it is enabled again.
		_, err := admin.ExecContext(t.Context(), "SET GLOBAL rpl_semi_sync_source_enabled = OFF; SET GLOBAL rpl_semi_sync_source_enabled = ON")
		must(t, err)
		var refund sync.WaitGroup
		defer refund.Wait()
		refund.Go(shop.Refund)
		testenv.Await(t, "the commit to be held", func() bool {
			var name string
			var waiting int
			must(t, admin.QueryRowContext(t.Context(), "SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync_source_wait_sessions'").Scan(&name, &waiting))
			return waiting > 0
		})
		work()
	}
	commands := rig.NewSite(t, config)
	commands.Run("migrator init")

	t.Log("a rollup's first build, and then its follower")
	var tracker *rig.Tracker
	duringHeldRefund(func() { tracker = commands.StartTracker("a") })
	shop.AuditRollup(tracker)
	commands.Run("migrator throttle --pause") // so that no refresh can help
	duringHeldRefund(func() {})
	shop.AuditRollup(tracker)
	tracker.Stop()
	commands.Run("migrator throttle --resume")

	t.Log("the first backfill, whose follower starts after the refund's place in the log")
	commands.Run("migrator phase dual-write")
	s := openInProcess(t, config, shop)
	backfill := func() {
		_, err := s.Worker().Backfill(t.Context(), composite.New, true)
		must(t, err)
	}
	duringHeldRefund(backfill)
	must(t, s.differences())

	t.Log("a follower that gets the refund, while a backfill still reads the paid order")
	defer periodic.Start(t.Context(), s.Worker().LogTasks(nil)...)()
	must(t, s.Worker().AwaitFollowers(t.Context()))
	duringHeldRefund(func() {
		must(t, s.Worker().AwaitFollowers(t.Context()))
		backfill()
	})
	must(t, s.differences())
}
