package mysql

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
)

func TestTableDoesNotWaitBehindReads(t *testing.T) {
	east, _ := newServers(t)
	s := open(t, east)
	idsIn(t, s, driver.History("u"), 1) // the first call checks the tables
	locker, err := open(t, east).servers[0].db.Conn(t.Context())
	must(t, err)
	defer locker.Close()
	_, err = locker.ExecContext(t.Context(), "LOCK TABLES crossfade_events WRITE")
	must(t, err)

	reading, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	for range 3 * storeConnections {
		readers.Go(func() { _, _ = s.Read(reading, driver.History("u"), driver.Everything(1)) })
	}
	pool := s.servers[0].db
	testenv.AwaitNoError(t, func() error {
		if used := pool.Stats().InUse; used < maxConnections {
			return fmt.Errorf("reads use %d connections", used)
		}
		return nil
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err = s.Table().Get(ctx, driver.Address{Family: "leases", Key: "all"}, "a")
	if waits := pool.Stats().WaitCount; err != nil || waits > 0 {
		t.Errorf("error %v, after %d waits for a connection", err, waits)
	}
}
