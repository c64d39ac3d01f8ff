package control_test

import (
	"errors"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestALeaseThatCannotBeRemovedCountsAndSaysWhy(t *testing.T) {
	onSite(t, phase.DualWrite, func(t *testing.T, s *site) {
		s.start("dead").link.cut.Store(true)
		way := &link{Table: s.home}
		observer := control.New(way, nil, "observer")
		look := func() []control.Lease {
			leases, err := observer.Leases(s.ctx)
			must(t, err)
			return leases
		}
		look()
		time.Sleep(2 * phase.LeaseTime)
		way.cut.Store(true) // which spares Slice
		if leases := look(); len(leases) != 1 || !errors.Is(leases[0].Stuck, repotest.ErrInjected) {
			t.Fatalf("the leases are %+v", leases)
		}
		way.cut.Store(false)
		if leases := look(); len(leases) != 0 {
			t.Fatalf("the leases are %+v", leases)
		}
	})
}
