package mysql

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// brokenServer hangs up on every caller, or else never answers.
func brokenServer(t *testing.T, name string, hangsUp bool) Server {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	if hangsUp {
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				conn.Close()
			}
		}()
	}
	return Server{Name: name, DSN: "app:hunter2@tcp(" + listener.Addr().String() + ")/db"}
}

// lockLookups makes every write to the server wait halfway, until the returned connection ends its transaction.
func lockLookups(t *testing.T, server Server) *sql.Conn {
	conn, err := open(t, server).servers[0].db.Conn(t.Context())
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	for _, text := range []string{"SET wait_timeout = 600", "BEGIN", "SELECT 1 FROM crossfade_lookups FOR UPDATE"} {
		_, err = conn.ExecContext(t.Context(), text)
		must(t, err)
	}
	return conn
}

func TestASlowServerIsWaitedForWhenTheOthersAreDead(t *testing.T) {
	t.Parallel()
	east, _ := newServers(t)
	s, lock := open(t, east, brokenServer(t, "west", true)), lockLookups(t, east)
	var put errgroup.Group
	put.Go(func() error { return s.Put(t.Context(), repotest.Batch(clicks(40, 40)...)) })
	testenv.AwaitNoError(t, func() error {
		if s.servers[0].failedAt.Load() == nil {
			return errors.New("the Put has not lost attemptTimeout")
		}
		return nil
	})
	_, err := lock.ExecContext(t.Context(), "ROLLBACK")
	must(t, errors.Join(err, put.Wait()))
	if n := count(t, s.servers[0], "crossfade_events"); n != 40 {
		t.Errorf("%d of 40 rows were written", n)
	}
}

func TestRowsGoToTheNextServer(t *testing.T) {
	t.Parallel()
	for name, breakWest := range map[string]func(*testing.T, Server) Server{
		"dead":   func(t *testing.T, _ Server) Server { return brokenServer(t, "west", true) },
		"silent": func(t *testing.T, _ Server) Server { return brokenServer(t, "west", false) },
		"read-only": func(t *testing.T, west Server) Server {
			var version string
			must(t, open(t, west).servers[0].db.QueryRowContext(t.Context(), "SELECT VERSION()").Scan(&version))
			if strings.Contains(version, "MariaDB") {
				return Server{Name: "west", DSN: west.DSN + "?tx_read_only=1"}
			}
			return Server{Name: "west", DSN: west.DSN + "?transaction_read_only=1"}
		},
		"stuck in the middle of a transaction": func(t *testing.T, west Server) Server {
			lockLookups(t, west)
			return west
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			east, west := newServers(t)
			s := open(t, east, breakWest(t, west))
			must(t, s.Put(t.Context(), repotest.Batch(clicks(40, 40)...)))
			if got := idsIn(t, open(t, east), campaign, 100); len(got) != 40 {
				t.Errorf("the live server has %d of 40 events", len(got))
			}
			if n := count(t, open(t, west).servers[0], "crossfade_events"); n > 0 {
				t.Errorf("%d rows were committed without their lookups", n)
			}
			if s.servers[1].failedAt.Load() == nil {
				t.Error("the failure is not remembered")
			}
		})
	}
}

func TestFailuresNameTheServer(t *testing.T) {
	east, _ := newServers(t)
	dead, batch := brokenServer(t, "west", true), repotest.Batch(clicks(1, 1)...)
	s := open(t, east, dead)
	_, readErr := s.Read(t.Context(), campaign, driver.Everything(1))
	for _, err := range []error{readErr, s.Delete(t.Context(), batch.Entries), s.Init(t.Context()), open(t, dead).Put(t.Context(), batch)} {
		if err == nil || !strings.Contains(err.Error(), "mysql server west") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("with a dead server: %v", err)
		}
	}

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := open(t, brokenServer(t, "west", false)).Put(ctx, batch); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with a silent server: %v", err)
	}
}

func TestAddingAServer(t *testing.T) {
	east, west := newServers(t)
	list := clicks(300, 20)
	must(t, open(t, east).Put(t.Context(), repotest.Batch(list[:100]...)))

	s := open(t, east, west)
	s.WriteTo([]string{"north"})
	if s.Put(t.Context(), repotest.Batch(list...)) == nil {
		t.Fatal("a Put succeeded with no server to write to")
	}
	s.WriteTo([]string{"east"})
	must(t, s.Put(t.Context(), repotest.Batch(list[100:200]...)))
	if n := count(t, s.servers[1], "crossfade_events"); n > 0 {
		t.Fatalf("the new server took %d rows too early", n)
	}
	s.WriteTo([]string{"west"})
	must(t, s.Put(t.Context(), repotest.Batch(list[150:]...))) // some of them a second time

	var want []string
	for _, event := range slices.Backward(list) {
		want = append(want, event.ID)
	}
	if got := idsIn(t, s, campaign, 7); !slices.Equal(got, want) {
		t.Errorf("the lookup holds %q", got)
	}
	if got := idsIn(t, s, driver.History("u3"), 2); len(got) != 15 {
		t.Errorf("a history that lies on both servers is %q", got)
	}
	must(t, s.Delete(t.Context(), repotest.Batch(list...).Entries))
	for _, server := range s.servers {
		if n := count(t, server, "crossfade_events") + count(t, server, "crossfade_lookups"); n > 0 {
			t.Errorf("Delete left %d entries on %s", n, server.name)
		}
	}
}

func TestANewServerTakesItsShareOfUsersAndMovesNoOthers(t *testing.T) {
	const dsn = "app@tcp(unused.invalid)/db"
	servers := open(t, Server{Name: "a", DSN: dsn}, Server{Name: "b", DSN: dsn}, Server{Name: "c", DSN: dsn}).servers
	moved := 0
	for _, event := range clicks(3000, 3000) {
		if home := homeOf(event.UserID, servers); home == servers[2] {
			moved++
		} else if home != homeOf(event.UserID, servers[:2]) {
			t.Fatalf("%s moved between the old servers", event.UserID)
		}
	}
	if moved < 900 || moved > 1100 {
		t.Errorf("the third server takes %d of 3000 users", moved)
	}
}

func TestOverlappingPutsAllSucceed(t *testing.T) {
	east, _ := newServers(t)
	s, list := open(t, east), clicks(2600, 50)
	var group errgroup.Group
	for i := range 4 {
		group.Go(func() error { return s.Put(t.Context(), repotest.Batch(list[i*200:i*200+2000]...)) })
	}
	must(t, group.Wait())
	if rows, lookups := count(t, s.servers[0], "crossfade_events"), count(t, s.servers[0], "crossfade_lookups"); rows != 2600 || lookups != 5200 {
		t.Errorf("%d rows and %d lookup entries", rows, lookups)
	}
}
