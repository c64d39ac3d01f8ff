//go:build linux

package intake

import (
	"database/sql"
	"fmt"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"
	"github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/internal/testenv"
)

// stallMySQL makes every write of an event wait, until resume is called. The control state stays writable.
func (s *site) stallMySQL() (waiting func() bool, resume func()) {
	ctx := s.T.Context()
	var conns []*sql.Conn
	for _, server := range s.Config.MySQL.Servers {
		db, err := sql.Open("mysql", server.DSN)
		must(s.T, err)
		conn, err := db.Conn(ctx)
		must(s.T, err)
		s.T.Cleanup(func() {
			conn.Close()
			db.Close()
		})
		_, err = conn.ExecContext(ctx, "LOCK TABLES crossfade_events READ")
		must(s.T, err)
		conns = append(conns, conn)
	}
	waiting = func() (found bool) {
		const waiters = "SELECT COUNT(*) > 0 FROM information_schema.processlist WHERE db = DATABASE() AND state LIKE 'Waiting for table%'"
		must(s.T, conns[0].QueryRowContext(ctx, waiters).Scan(&found))
		return found
	}
	return waiting, func() {
		for _, conn := range conns {
			_, err := conn.ExecContext(ctx, "UNLOCK TABLES")
			must(s.T, err)
		}
	}
}

// The records have no ids, so a redelivery that derived other ones would double them.
func TestJoinAndKillWhileAStoreStalls(t *testing.T) {
	t.Parallel()
	const count, users = 2000, 50
	s := startSite(t)
	s.consume(event("1", "before", moment, ""))
	before := s.end
	records := make([]string, count)
	for i := range records {
		records[i] = fmt.Sprintf(`{"user_id":"u-%d","time":%d,"campaign_id":3}`, i%users, moment.Add(-time.Duration(i)*time.Second).Unix())
	}

	waiting, resume := s.stallMySQL()
	s.produce(records...)
	testenv.Await(t, "a write to stall", waiting)
	s.StartTracker("b")
	testenv.Await(t, "the group to rebalance", func() bool { return s.groupHasSettledAt(2) })
	for _, tracker := range s.Trackers() {
		tracker.Kill()
	}
	if committed := s.committed(); committed > before {
		t.Fatalf("the offset went from %d to %d while MySQL took no write", before, committed)
	}
	resume()

	s.StartTracker("a")
	s.awaitCommit()
	s.holdsInAll(1 + count)
}

func (s *site) groupHasSettledAt(members int) bool {
	response, err := s.kafka.DescribeGroups(s.T.Context(), &kafka.DescribeGroupsRequest{GroupIDs: []string{s.Config.Kafka.Group}})
	must(s.T, err)
	return response.Groups[0].GroupState == "Stable" && len(response.Groups[0].Members) == members
}
