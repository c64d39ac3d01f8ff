package rollup

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

type slowStore struct {
	driver.ReadWriter
	delay time.Duration
}

func (s *slowStore) Put(context.Context, driver.Batch) error {
	time.Sleep(s.delay)
	return nil
}

func TestRollupsGiveWayWhileWritesAreSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &slowStore{}
		meter := &LoadMeter{ReadWriter: store}
		for _, store.delay = range []time.Duration{slowWrite / 2, 2 * slowWrite} {
			must(t, meter.Put(t.Context(), driver.Batch{}))
			if meter.Busy() != (store.delay > slowWrite) {
				t.Errorf("busy is %t after a write of %s", meter.Busy(), store.delay)
			}
		}
		time.Sleep(slowFor)
		if meter.Busy() {
			t.Error("still busy")
		}
	})
}
