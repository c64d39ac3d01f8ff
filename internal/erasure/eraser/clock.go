package eraser

import (
	"context"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
)

// maxSkew is how far this machine's clock may be from that of the server which holds the control state.
const maxSkew = 5 * time.Minute

// checkedNow returns the time up to which an erasure may reach. That cannot be undone: by a clock that is ahead it would
// drop the users' future events, and by one that is behind it would let a replay bring theirs back. So two clocks must agree.
func checkedNow(ctx context.Context, table driver.Table) (time.Time, error) {
	before := time.Now()
	clock, hasServer := table.(driver.Clock)
	if !hasServer {
		return before, nil
	}
	ctx, cancel := context.WithTimeout(ctx, control.AttemptTimeout)
	defer cancel()
	server, err := clock.Now(ctx)
	if err != nil {
		return time.Time{}, err
	}
	local := before.Add(time.Since(before))
	if server.Before(before.Add(-maxSkew)) || server.After(local.Add(maxSkew)) {
		return time.Time{}, phase.Refuse(phase.GateConfig, "correct the clock that is wrong",
			"an erasure covers all events up to the present, but this machine's clock says %s and the control server's %s",
			local.UTC().Format(time.RFC3339), server.UTC().Format(time.RFC3339))
	}
	return local, nil
}
