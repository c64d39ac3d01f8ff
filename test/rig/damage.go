//go:build linux

package rig

import (
	"testing"

	"github.com/gocql/gocql"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/cassandra"
	"github.com/crossfade/crossfade/repository/driver"
)

// Connect returns a session of the test's own, which is closed after the test.
func (c Cassandra) Connect(t testing.TB) *gocql.Session {
	t.Helper()
	cluster := gocql.NewCluster(c.Hosts...)
	cluster.ProtoVersion = 4 // or the driver spends a connection on finding out
	cluster.Timeout, cluster.ConnectTimeout = testenv.Timeout, testenv.Timeout
	session, err := cluster.CreateSession()
	must(t, err)
	t.Cleanup(session.Close)
	return session
}

// DropKeyspace drops the keyspace behind the site's back.
func (c Cassandra) DropKeyspace(t testing.TB) {
	t.Helper()
	must(t, c.Connect(t).Query("DROP KEYSPACE IF EXISTS "+c.Keyspace).Exec())
}

// LoseNewest removes the newest row of a user's history from Cassandra, behind the site's back.
func (c Cassandra) LoseNewest(t testing.TB, user string) {
	t.Helper()
	store, err := cassandra.Open(cassandra.Options{Hosts: c.Hosts, Keyspace: c.Keyspace})
	must(t, err)
	defer store.Close()
	history := driver.History(user)
	slice, err := store.Read(t.Context(), history, driver.Everything(1))
	must(t, err)
	if len(slice.Rows) == 0 {
		t.Fatalf("Cassandra has no event of %s to lose", user)
	}
	must(t, store.Delete(t.Context(), []driver.Entry{{Partition: history, Row: &slice.Rows[0]}}))
}
