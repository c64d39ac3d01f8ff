package status

import (
	"cmp"
	"context"
	"math"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/serving/advice"
	"github.com/crossfade/crossfade/repository/driver"
)

// followingTimeout is how long a server may take to say where its log stands.
const followingTimeout = 3 * time.Second

// Following says how the changes to the old tables are followed. The status, the console and the metrics all show it.
type Following struct {
	Followers []Follower `json:"followers"`
}

// FollowerState sums a follower up.
type FollowerState string

// The states of a follower.
const (
	Current     FollowerState = "current"     // it has caught up within feed.MaxLag
	Starting    FollowerState = "starting"    // it has no position, or has only just got one
	Behind      FollowerState = "behind"      // it is slow, or no process runs it
	Failing     FollowerState = "failing"     // its last attempt failed, and it is tried again
	Unavailable FollowerState = "unavailable" // a right or a setting is missing
)

// Follower is where one consumer stands in one server's binary log.
type Follower struct {
	Server string `json:"server"`
	// Consumer is what the changes are applied to: cassandra or rollups.
	Consumer string           `json:"consumer"`
	State    FollowerState    `json:"state"`
	Position driver.LogOffset `json:"position,omitempty"`
	// LagSeconds is how long ago the follower last had all that was committed. It is nil without a position.
	LagSeconds *float64 `json:"lag_seconds,omitempty"`
	Changes    int64    `json:"changes"`
	// Log is nil without a position, or if the server does not answer.
	Log  *Log  `json:"log,omitempty"`
	Gaps []Gap `json:"gaps"`
	// Reason and Next say why it is not current, and what to do.
	Reason string `json:"reason,omitempty"`
	Next   string `json:"next,omitempty"`
}

// Log is how much of a server's binary log lies on each side of a follower.
type Log struct {
	UnreadBytes   int64 `json:"unread_bytes"`
	RetainedBytes int64 `json:"retained_bytes"`
	// RetentionSeconds is zero, and LeftSeconds nil, if the server states no limit.
	RetentionSeconds float64 `json:"retention_seconds,omitempty"`
	// LeftSeconds is how long the server will at least keep what the follower has not read.
	LeftSeconds *float64 `json:"left_seconds,omitempty"`
}

// GapKind says how a gap came about.
type GapKind string

// The kinds of gap. Only Missed means that something went wrong.
const (
	First     GapKind = "first"
	Rewritten GapKind = "rewritten"
	Missed    GapKind = "missed"
)

// Gap is a stretch in which changes may have been missed.
type Gap struct {
	Kind GapKind `json:"kind"`
	// Table is empty for all tables of the server.
	Table  string    `json:"table,omitempty"`
	Reason string    `json:"reason"`
	Found  time.Time `json:"found"`
	Next   string    `json:"next"`
}

// ReadFollowing asks all servers at once, and waits only briefly for one that hangs.
func ReadFollowing(ctx context.Context, s *site.Site, state phase.State) Following {
	var wanted []feed.Follower
	if state.Rung != phase.MySQL && !state.Retired {
		wanted = s.Worker().Followers()
	}
	following := Following{Followers: make([]Follower, len(wanted))}
	var reads sync.WaitGroup
	for i, follower := range wanted {
		reads.Go(func() { following.Followers[i] = readFollower(ctx, follower) })
	}
	reads.Wait()
	return following
}

func readFollower(ctx context.Context, of feed.Follower) Follower {
	ctx, cancel := context.WithTimeout(ctx, followingTimeout)
	defer cancel()
	progress, err := of.Progress(ctx)
	if err != nil {
		progress = feed.Progress{Failure: "its position cannot be read: " + err.Error()}
	}
	f := newFollower(of.Server(), of.Consumer, progress, time.Now())
	if f.LagSeconds == nil {
		return f
	}
	if extent, err := of.Describe(ctx, progress.Offset); err == nil { // otherwise the follower fails too, and says why
		f.Log = newLog(extent, *f.LagSeconds)
	}
	return f
}

func newFollower(server, consumer string, p feed.Progress, now time.Time) Follower {
	f := Follower{Server: server, Consumer: consumer, Position: p.Offset, Changes: p.Changes, Gaps: []Gap{}}
	since := p.CaughtUp
	for _, gap := range p.Gaps {
		f.Gaps = append(f.Gaps, newGap(gap))
		since = cmp.Or(since, gap.Found) // one that has never caught up has been behind since it got its position
	}
	lag := max(now.Sub(since), 0)
	if !since.IsZero() {
		f.LagSeconds = new(lag.Round(time.Millisecond).Seconds())
	}
	switch {
	case p.Unavailable != nil:
		f.State, f.Reason, f.Next = Unavailable, p.Unavailable.Reason, p.Unavailable.Fix
	case p.Failure != "":
		f.State, f.Reason, f.Next = Failing, advice.Add(p.Failure), "mend that; the follower tries again by itself"
	case p.KeepsUp():
		f.State = Current
	case p.CaughtUp.IsZero() && (since.IsZero() || lag <= feed.MaxLag):
		f.State, f.Reason, f.Next = Starting, "it has not read the log yet", "keep a tracker running, or `migrator backfill --follow`"
	case now.Sub(p.LastChange) <= feed.MaxLag:
		f.State, f.Reason, f.Next = Behind, "it is working off a backlog", "wait; if the lag keeps growing, look for a slow store"
	default:
		f.State, f.Reason, f.Next = Behind, "it is not applying changes", "make sure that a tracker or `migrator backfill --follow` runs, and that the server answers"
	}
	return f
}

func newGap(gap feed.Gap) Gap {
	g := Gap{Kind: Missed, Table: gap.Table, Reason: gap.Reason, Found: gap.Found, Next: "`verifier run --repair` closes it"}
	switch {
	case gap.First:
		g.Kind, g.Next = First, "the next clean verification closes it"
	case gap.Rewritten:
		g.Kind, g.Next = Rewritten, "it closes by itself, once the table has been copied and checked again"
	}
	return g
}

// newLog counts on a server removing a file only when its last entry is older than the retention.
func newLog(extent driver.LogExtent, lagSeconds float64) *Log {
	log := &Log{UnreadBytes: extent.UnreadBytes, RetainedBytes: extent.RetainedBytes, RetentionSeconds: extent.Retention.Seconds()}
	if extent.Retention > 0 {
		log.LeftSeconds = new(max(math.Floor(log.RetentionSeconds-lagSeconds), 0))
	}
	return log
}
