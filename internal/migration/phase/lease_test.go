package phase_test

import (
	"errors"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
)

func TestOnlyAnUnbrokenLeaseAcknowledges(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		renewalStart, renewalEnd, attemptEnd time.Duration
		want                                 error
	}{
		"renewed in time":                   {3 * s, 3 * s, 6 * s, nil},
		"it ends before others remove it":   {0, 0, phase.LeaseTime - time.Millisecond, phase.ErrNoLease},
		"it counts from a renewal's start":  {s, 3 * s, 5 * s, phase.ErrNoLease},
		"a renewal that ended after it did": {3 * s, 5 * s, 5 * s, phase.ErrNoLease},
	} {
		var leaseState phase.LeaseState
		first := leaseState.Renew(fresh(), origin, origin)
		ticket, err := leaseState.Begin(origin)
		if err := errors.Join(first, err, leaseState.Renew(fresh(), origin.Add(c.renewalStart), origin.Add(c.renewalEnd))); err != nil {
			t.Fatal(err)
		}
		if err := leaseState.End(ticket, origin.Add(c.attemptEnd)); !errors.Is(err, c.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
