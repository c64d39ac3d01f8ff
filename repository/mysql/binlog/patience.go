package binlog

import (
	"sync/atomic"
	"time"
)

const (
	// leastPatience replaces a connection that hangs well before its follower stops counting as keeping up.
	leastPatience = 8 * heartbeatPeriod
	maxDoublings  = 5
)

// patience is how long a server may say nothing. A server is also silent while it searches its files for a GTID, so each
// silence doubles that time, until a connection is under way again.
type patience struct{ doublings atomic.Int32 }

func (p *patience) limit() time.Duration { return leastPatience << p.doublings.Load() }

func (p *patience) grow() { p.doublings.Store(min(p.doublings.Load()+1, maxDoublings)) }

func (p *patience) reset() { p.doublings.Store(0) }
