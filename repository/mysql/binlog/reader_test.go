package binlog

import (
	"errors"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"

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
