package binlog

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
)

func TestCaughtUpInALongBacklog(t *testing.T) {
	r := &reader{queue: make([]driver.LogBatch, 1)}
	at := func(n int) place { return place{Server: "a", File: "b.000001", Position: uint64(n)} }
	const samples = 10 * maxSamples
	for n := 1; n <= samples; n++ {
		r.note(sample{time.Unix(int64(n), 0), at(n)})
	}
	if len(r.samples) > maxSamples {
		t.Errorf("%d samples", len(r.samples))
	}
	times := map[time.Time]bool{}
	for n := 1; n <= samples; n++ {
		r.tryPush(driver.LogBatch{}, 0, at(n))
		batch, _, _ := r.take(true)
		if times[batch.CaughtUp] = true; batch.CaughtUp.IsZero() || batch.CaughtUp.Unix() > int64(n) {
			t.Fatalf("at %d it has caught up with %d", n, batch.CaughtUp.Unix())
		}
	}
	if len(times) < maxSamples/2 || !times[time.Unix(samples, 0)] {
		t.Errorf("it advanced %d times", len(times))
	}
}

// streamOf is from a server that sends events without bodies, and hangs up.
func streamOf(kinds ...replication.EventType) *stream {
	var sent []byte
	for i, kind := range kinds {
		event := make([]byte, headerBytes)
		event[4], event[9], event[13] = byte(kind), headerBytes, byte(headerBytes*(i+1))
		sent = append(append(sent, 1+headerBytes, 0, 0, 0, 0), event...)
	}
	near, far := net.Pipe()
	go func() { _, _ = far.Write(sent); _ = far.Close() }()
	return newStream(newPackets(near, new(patience)), false, nil)
}

// A server hangs up on a reader that takes long over one transaction. That one must not be read again and again.
func TestWhatPrecedesAFailureIsKept(t *testing.T) {
	s := streamOf(replication.ANONYMOUS_GTID_EVENT, replication.XID_EVENT, replication.ANONYMOUS_GTID_EVENT)
	r := &reader{queue: make([]driver.LogBatch, 1)}
	f := &follower{log: &Log{}, reader: r, catalog: newCatalog(nil, database{})}
	err := f.run(t.Context(), s)
	if _, isLost := asLost(err); err == nil || isLost || r.at.Position != 2*headerBytes {
		t.Errorf("at %+v: %v", r.at, err)
	}
}

// The definitions that a position holds must be those of its offset.
func TestNoPositionIsKeptWhoseTablesAreUnknown(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.MySQL(t)[0])
	f.check(f.log.source.Close())
	r := &reader{queue: make([]driver.LogBatch, 1)}
	follower := &follower{log: f.log, reader: r, catalog: newCatalog(f.log, database{})}
	follower.catalog.expected["t"], follower.opened.Position = "t", 4*headerBytes
	const begin, commit = replication.ANONYMOUS_GTID_EVENT, replication.XID_EVENT
	err := follower.run(t.Context(), streamOf(begin, commit, begin, commit))
	if at := string(r.last().Next.Offset); !strings.Contains(fmt.Sprint(err), "database is closed") || strings.HasPrefix(at, fmt.Sprint(":", 4*headerBytes)) {
		t.Errorf("at %s: %v", at, err)
	}
}

func TestPositionThatIsDamaged(t *testing.T) {
	onEach(t, func(f *fixture) {
		f.start()
		good := f.at
		for _, f.at = range []driver.LogPosition{{Offset: "nonsense", Tables: good.Tables}, {Offset: good.Offset, Tables: []byte(`{"version":2}`)}} {
			if err := f.fails(); !errors.Is(err, driver.ErrInvalid) {
				f.Error(err)
			}
		}
	})
}

func TestPositionsBeyond4GiB(t *testing.T) {
	f := &follower{cursor: place{Position: 1<<32 - 100}}
	for _, step := range []struct{ logged, want uint64 }{{0, 1<<32 - 100}, {1<<32 - 200, 1<<32 - 100}, {50, 1<<32 + 50}, {90, 1<<32 + 90}} {
		if f.move(&replication.EventHeader{LogPos: uint32(step.logged)}); f.cursor.Position != step.want {
			t.Errorf("after %d it is at %d", step.logged, f.cursor.Position)
		}
	}
}
