//go:build linux

package oldtables

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// relay passes connections on to a server. While it hangs, it drops all that is sent either way.
type relay struct{ hangs atomic.Bool }

type relayed struct {
	*relay
	to io.Writer
}

func (r relayed) Write(p []byte) (int, error) {
	if r.hangs.Load() {
		return len(p), nil
	}
	return r.to.Write(p)
}

func (r *relay) start(t *testing.T, server string) (address string) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	var running sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	pass := func(from, to net.Conn) {
		_, _ = io.Copy(relayed{r, to}, from)
		to.Close()
	}
	running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if back, err := new(net.Dialer).DialContext(t.Context(), "tcp", server); err != nil {
				client.Close()
			} else {
				running.Go(func() { pass(client, back) })
				running.Go(func() { pass(back, client) })
			}
		}
	})
	return listener.Addr().String()
}

func TestFollowersAreShownWhileAServerHangs(t *testing.T) {
	t.Parallel()
	config := rig.SharedStores(t)
	config.Rollups = []rig.Rollup{{Name: "clicks", Index: "campaign_id"}}
	var toWest relay
	west := openDatabase(t, config.MySQL.Servers[1].DSN)
	west.dsn.Addr = toWest.start(t, west.dsn.Addr)
	config.MySQL.Servers[1].DSN = west.dsn.FormatDSN()
	s := siteOn(t, config)
	s.east.addClicks(10)
	west.addClicks(10)
	s.mapTables(clicksMapping)
	s.Run("migrator init")
	tracker := s.StartTracker("a")
	says := func(text string) {
		t.Helper()
		testenv.Await(t, "the status to say "+text, func() bool { return strings.Contains(s.Try("migrator status").Stdout, text) })
	}
	says("west for rollups: current")
	if shown := s.Run("migrator status").Stdout; strings.Contains(shown, "west:") {
		t.Errorf("Cassandra's follower is shown in the phase mysql:\n%s", shown)
	}

	s.move("dual-write")
	s.backfill("")
	s.Verify()
	west.exec("DELETE FROM clicks WHERE id <= 2")
	says(" 2 changes applied")
	s.Run("migrator status").Says("east: current", "west: current", "unread", "complete as of")

	toWest.hangs.Store(true)
	testenv.Await(t, "the metrics to withdraw the verdict", func() bool {
		return strings.Contains(string(tracker.Get("/metrics").Body), "crossfade_old_tables_uncovered 1")
	})
	status := s.Start("migrator status")
	if overview := tracker.Get("/v1/console/overview"); overview.Code != http.StatusOK {
		t.Errorf("the console's overview: %s", overview)
	}
	status.Wait().Says("east: current", "may lack changes to old tables", "a MySQL server did not answer")
	toWest.hangs.Store(false)
}

// withoutLogRights gives the site an account that has rights only to its databases.
func (s site) withoutLogRights() {
	user := testenv.Name()
	for i, d := range []database{s.east, s.west} {
		account := d.dsn.Clone()
		account.User, account.Passwd = user, ""
		d.exec(fmt.Sprintf("CREATE USER IF NOT EXISTS %[1]s; GRANT ALL ON %s.* TO %[1]s", user, account.DBName))
		s.T.Cleanup(func() {
			_, err := d.Exec("DROP USER IF EXISTS " + user) //nolint:noctx // the test's context has ended
			must(s.T, err)
		})
		s.Config.MySQL.Servers[i].DSN = account.FormatDSN()
	}
}

func TestTheStatusSaysEachCauseAndRemedyOnce(t *testing.T) {
	s := newSite(t)
	s.Config.Rollups = []rig.Rollup{{Name: "clicks", Index: "campaign_id"}}
	s.withoutLogRights()
	s.east.addClicks(10)
	s.west.addClicks(10)
	s.dualWrite(clicksMapping)
	s.backfill("")
	s.Verify()
	s.Run("tracker rollup clicks 100")
	saysOnce := func() {
		t.Helper()
		shown := s.Run("migrator status").Stdout
		if strings.Count(shown, "the account lacks") != 1 || strings.Count(shown, "GRANT") != 1 || strings.Contains(shown, "for rollups") {
			t.Errorf("the status is:\n%s", shown)
		}
	}
	saysOnce()

	s.Run("migrator throttle --pause") // so that the rollups' refresh stays due
	s.east.exec("DELETE FROM clicks WHERE id = 1")
	s.west.exec("DELETE FROM clicks WHERE id = 1")
	s.Run("tracker rollup clicks 100")
	saysOnce()
}

func TestACommandThatReadsNoticesOutdatedCopies(t *testing.T) {
	s := newSiteWithoutLog(t)
	s.east.addClicks(10)
	s.dualWrite(onEast(clicksMapping))
	s.backfill("")
	s.Verify()
	s.move("cassandra-read --percent 100")
	s.east.exec("UPDATE clicks SET device = 'refunded' WHERE id = 1") // and no tracker takes reads back
	s.Run("tracker user v1").Says("refunded")

	s.move("cassandra --override tables --reason test")
	for _, command := range []string{"tracker user v1", "tracker export"} {
		s.Run(command).Says("Cassandra may lack changes", "east/clicks")
	}
}

func TestAServerThatHangsDoesNotHideAnotherOnesChanges(t *testing.T) {
	s := newSiteWithoutLog(t)
	var toWest relay
	relayed := s.west.dsn.Clone()
	relayed.Addr = toWest.start(t, relayed.Addr)
	s.Config.MySQL.Servers[1].DSN = relayed.FormatDSN()
	s.east.addClicks(10)
	s.west.addClicks(10)
	s.dualWrite(clicksMapping)
	s.backfill("")
	s.Verify()
	s.move("cassandra-read --percent 100")
	tracker := s.StartTracker("a")
	defer tracker.Stop()
	defer toWest.hangs.Store(false)

	toWest.hangs.Store(true)
	s.east.exec("UPDATE clicks SET device = 'refunded' WHERE id = 1")
	testenv.Await(t, "reads to go back to MySQL", func() bool { return s.historyHas("east/clicks changed") })
}
