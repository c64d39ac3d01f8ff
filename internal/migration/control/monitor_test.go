package control_test

import (
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestAStoreIsDownOnlyWhileItKeepsFailing(t *testing.T) {
	for outcomes, down := range map[string]bool{"x": false, "xx": false, "xxxxx": true, "xx.xx": false, "xxxxx.": false} {
		synctest.Test(t, func(t *testing.T) {
			monitor := control.NewMonitor()
			for _, outcome := range outcomes {
				monitor.Wrote(composite.New, 0, map[rune]error{'x': repotest.ErrInjected}[outcome])
				monitor.Read(composite.New, 0, nil)
				time.Sleep(time.Second)
			}
			if health := monitor.Health(); (health.Cassandra.Failure != "") != down || health.MySQL != (control.StoreHealth{}) {
				t.Errorf("%s: %+v", outcomes, health)
			}
		})
	}
}

func TestLatencyIsThatOfTheInterval(t *testing.T) {
	monitor := control.NewMonitor()
	for range 100_000 {
		monitor.Read(composite.New, 500*time.Microsecond, nil)
	}
	monitor.Read(composite.Old, 150*time.Millisecond, nil)
	monitor.TakeP99(composite.Old)
	monitor.TakeP99(composite.New)
	monitor.Read(composite.New, time.Millisecond, nil)
	monitor.Read(composite.New, 150*time.Millisecond, nil) // in the bucket from 128 to 256 ms
	monitor.Wrote(composite.Old, time.Minute, nil)         // beyond the last bucket

	if reads, writes := monitor.TakeP99(composite.New); math.Round(reads) != 253 || writes != 0 {
		t.Errorf("Cassandra has %v and %v", reads, writes)
	}
	if reads, writes := monitor.TakeP99(composite.Old); reads != 0 || math.Round(writes) != 16384 {
		t.Errorf("MySQL has %v and %v", reads, writes)
	}
}

func TestAMismatchCanBeOpened(t *testing.T) {
	onSite(t, phase.DualWrite, func(t *testing.T, s *site) {
		row := driver.NewRow(new(repotest.Event("u", "e", 0, `{"click":7}`)))
		for range 2 {
			must(t, s.SaveMismatch(s.ctx, &composite.Mismatch{Partition: driver.Lookup("click", "7"), Rows: [][2]*driver.Row{{&row, nil}}}))
		}
		kept, err := s.Mismatches(s.ctx)
		if err != nil || len(kept) != 1 || kept[0].Index != "click" {
			t.Fatalf("%+v: %v", kept, err)
		}
		if got := kept[0].Rows[0]; got.ID != "e" || !strings.Contains(got.MySQL, `"click":7`) || got.Cassandra != "" {
			t.Errorf("%+v", got)
		}
	})
}

func TestAChangedRowIsOneMismatch(t *testing.T) {
	onSite(t, phase.DualWrite, func(t *testing.T, s *site) {
		row := func(id, attributes string) *driver.Row {
			return new(driver.NewForeignRow(new(repotest.Event("u", id, 0, "%s", attributes))))
		}
		rows := [][2]*driver.Row{{row("a", `{"n":1,"status":"refunded"}`), nil}, {nil, row("b", `{}`)}, {nil, row("a", `{"n":1,"status":"paid"}`)}}
		must(t, s.SaveMismatch(s.ctx, &composite.Mismatch{Partition: driver.History("u"), Rows: rows}))
		kept, err := s.Mismatches(s.ctx)
		must(t, err)
		if got := kept[0].Rows; len(got) != 2 || !slices.Equal(got[0].Changed, []string{"status"}) || !strings.Contains(got[0].Cassandra, "paid") || got[1].Changed != nil {
			t.Errorf("%+v", got)
		}
	})
}
