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
		s, store := newSite(t), &slowStore{}
		marked := &Marked{ReadWriter: store, Marker: &Marker{Table: s.Table, Generation: s.announced.Load}}
		for _, store.delay = range []time.Duration{slowWrite / 2, 2 * slowWrite} {
			must(t, marked.Put(t.Context(), driver.Batch{}))
			if marked.Busy() != (store.delay > slowWrite) {
				t.Errorf("busy is %t after a write of %s", marked.Busy(), store.delay)
			}
		}
		if time.Sleep(slowFor); marked.Busy() {
			t.Error("still busy")
		}
	})
}
