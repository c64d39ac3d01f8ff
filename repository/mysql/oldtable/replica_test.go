package oldtable

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/internal/testenv"
)

// ownServer is a server that a test may reconfigure and restart.
type ownServer struct {
	*fixture
	port int
	do   func(command string)
}

func startOwnServer(t *testing.T, name string) ownServer {
	own := testenv.StartMySQL(t, name)
	s := ownServer{port: own.Port, do: own.Do}
	s.fixture = &fixture{TB: t, dsn: fmt.Sprintf("root@tcp(127.0.0.1:%d)/mysql", s.port)}
	s.app = s.open(func(*mysqldriver.Config) {})
	s.exec("CREATE DATABASE IF NOT EXISTS old")
	s.app = s.open(func(c *mysqldriver.Config) {
		c.DBName, c.MultiStatements, c.Params["wait_timeout"] = "old", true, "600"
	})
	s.reader = s.app
	return s
}

func TestReplicaAndRestartOnMariaDB(t *testing.T) {
	testenv.MariaDB(t)
	if _, err := exec.LookPath("mariadb-install-db"); err != nil {
		testenv.Missing(t, "mariadb-install-db")
	}
	testReplicaAndRestart(t, "mariadb")
}

func TestReplicaAndRestartOnMySQL57(t *testing.T) {
	testenv.MySQL57(t)
	testReplicaAndRestart(t, "mysql57")
}

func testReplicaAndRestart(t *testing.T, server string) {
	t.Parallel()
	primary, replica := startOwnServer(t, server), startOwnServer(t, server)
	f := primary.fixture
	table := must[*Table](f)(New(Options{Server: "east", Primary: primary.app, Replica: replica.app, Mapping: Mapping{Name: "t", UserID: "u", Time: "at"}}))
	_, err := table.ReplicaLag(t.Context())
	f.refuses(err, "replicates from 0 sources")

	f.exec("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, " + anyRow + "); INSERT INTO t (id) VALUES (1)")
	replica.exec(fmt.Sprintf("CHANGE MASTER TO MASTER_HOST='127.0.0.1', MASTER_PORT=%d, MASTER_USER='root'; START SLAVE", primary.port))
	awaitLag := func(least time.Duration) {
		testenv.AwaitNoError(t, func() error {
			lag, err := table.ReplicaLag(t.Context())
			if err == nil && lag < least {
				return fmt.Errorf("the lag is only %v", lag)
			}
			return err
		})
	}
	awaitLag(0)
	m := f.mark(table)
	f.distinct(table, f.scan(table, 1), 1)

	// A lock on the replica holds the second row back.
	holder := replica.begin("SELECT * FROM t FOR UPDATE")
	f.exec("INSERT INTO t (id) VALUES (2)")
	f.distinct(table, f.scan(table, 1), 1)
	if !f.changed(table, m) || len(f.tail(table, m)) != 2 {
		t.Error("the tail is not on the primary")
	}
	short, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
	defer cancel()
	if _, err := table.Mark(short); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Mark did not wait for the replica: %v", err)
	}
	awaitLag(time.Second)
	f.check(holder.Rollback())
	f.mark(table)
	f.distinct(table, f.scan(table, 1), 2)

	replica.exec("STOP SLAVE")
	_, lagErr := table.ReplicaLag(t.Context())
	_, markErr := table.Mark(t.Context())
	if got := fmt.Sprint(lagErr, markErr); strings.Count(got, "replication has stopped") != 2 {
		t.Error(got)
	}

	// Each restart forgets UPDATE_TIME, so only the second restart itself shows that something may have happened.
	table = f.table(Mapping{})
	restart := func() { primary.do("stop"); primary.do("start") }
	restart()
	m = f.mark(table)
	if f.changed(table, m) {
		t.Error("changed with no write")
	}
	f.exec("DO SLEEP(2)")
	restart()
	if !f.changed(table, m) {
		t.Error("unchanged after a restart")
	}
}
